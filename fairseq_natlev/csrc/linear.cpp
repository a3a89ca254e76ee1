#include <cmath>
#include <cstring>

#include "kernels.h"
#include "simd.h"

namespace natlev {
namespace {

// Seven-bit weights, so that two products with unsigned bytes cannot overflow 16 bits.
constexpr float kWeightRange = 63;
constexpr int kInputZero = 128;

void normalise(const float* x, int width, const float* gain, const float* shift, float epsilon,
               float* y) {
  Vector sum = {}, squares = {};
  for (int k = 0; k < width; k += 8) sum += load_some(x + k, width - k, 0);
  const float mean = sum_of(sum) / width;
  for (int k = 0; k < width; k += 8) {
    const Vector centred = load_some(x + k, width - k, mean) - mean;
    squares += centred * centred;
  }
  const float scale = 1 / std::sqrt(sum_of(squares) / width + epsilon);
  for (int k = 0; k < width; ++k) y[k] = (x[k] - mean) * scale * gain[k] + shift[k];
}

float largest_magnitude(const float* x, int width) {
  Vector largest = repeat(1e-20f);
  for (int k = 0; k < width; k += 8) {
    largest =
        _mm256_max_ps(largest, _mm256_andnot_ps(repeat(-0.f), load_some(x + k, width - k, 0)));
  }
  return max_of(largest);
}

// Writes round_up(width, 8) bytes, and returns the value of one step.
float quantise(const float* x, int width, std::uint8_t* bytes) {
  const float step = largest_magnitude(x, width) / 127, steps_per_unit = 1 / step;
  for (int k = 0; k < width; k += 8) {
    const Vector steps = load_some(x + k, width - k, 0) * steps_per_unit + float{kInputZero};
    const __m256i whole = _mm256_cvtps_epi32(steps);
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storeu_si64(bytes + k, _mm_packus_epi16(halves, halves));
  }
  return step;
}

// Adds four products of bytes to each sum. Both ways are exact, so they agree.
template <bool Vnni>
inline __v8si add_products(__v8si sums, __m256i inputs, __m256i weights) {
  if constexpr (Vnni) {
    // As an intrinsic it would need AVX-512 switched on for all the code around it.
    asm("vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
    return sums;
  }
  const __m256i pairs = _mm256_maddubs_epi16(inputs, weights);
  return sums + __v8si(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

// Like multiply_tile, for bytes in groups of four.
template <int Rows, bool Vnni, typename Finish>
inline void multiply_byte_tile(const std::uint8_t* a, int a_stride, const __m256i* b, int groups,
                               const Finish& finish, Ahead next) {
  __v8si low[Rows] = {}, high[Rows] = {};
  for (int group = 0; group < groups; ++group, b += 2) {
    next.fetch();
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      std::int32_t four;
      std::memcpy(&four, a + row * a_stride + 4 * group, 4);
      const __m256i factors = _mm256_set1_epi32(four);
      low[row] = add_products<Vnni>(low[row], factors, b[0]);
      high[row] = add_products<Vnni>(high[row], factors, b[1]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) finish(row, __m256i(low[row]), __m256i(high[row]));
}

// Where one panel's sums go, and what is added on the way. These structures are passed by value,
// or the compiler would read them again after every store.
struct Output {
  float* y;
  const float *residual, *bias;
  std::int64_t stride;
  int columns;
  bool relu;

  void write(int row, int half, Vector sums) const {
    const std::int64_t place = row * stride + half;
    const int count = columns - half;
    if (count <= 0) return;
    sums += load(bias + half);
    if (relu) sums = _mm256_max_ps(Vector{}, sums);
    if (residual) sums += load_some(residual + place, count, 0);
    store_some(y + place, count, sums);
  }
};

struct ByteRows {
  const std::uint8_t* bytes;
  const float* steps;
  int stride;
};

struct BytePanel {
  const __m256i* weights;
  int groups;
  const float* scales;
  const std::int32_t* offsets;
};

// A tile's share of the next panel. With few rows, weights would else arrive slower than they are
// used.
Ahead next_panel(const void* panel, int lines, int first_row, int tile_rows, int rows) {
  constexpr int kLine = 64;
  const auto start = reinterpret_cast<std::uintptr_t>(panel);
  return {start + kLine * lines + kLine * lines * first_row / rows,
          (kLine * tile_rows + rows - 1) / rows};
}

[[gnu::flatten]] void multiply_panel(const float* x, int rows, int inputs, const float* weights,
                                     const Output output) {
  for_each_tile<kTileRows>(rows, [&](int first, auto size) {
    multiply_tile<size()>(
        x + first * inputs, inputs, weights, kPanel, inputs,
        [&](int row, Vector low, Vector high) {
          output.write(first + row, 0, low);
          output.write(first + row, 8, high);
        },
        next_panel(weights, inputs, first, size(), rows));
  });
}

template <bool Vnni>
[[gnu::flatten]] void multiply_byte_panel(const ByteRows x, int rows, const BytePanel panel,
                                          const Output output) {
  const auto write = [&](int row, int half, __m256i sums) {
    const auto* offsets = reinterpret_cast<const __m256i*>(panel.offsets + half);
    const Vector centred = _mm256_cvtepi32_ps(_mm256_sub_epi32(sums, _mm256_loadu_si256(offsets)));
    output.write(row, half, centred * load(panel.scales + half) * x.steps[row]);
  };
  // Without VNNI the products need registers of their own.
  constexpr int kRows = Vnni ? kTileRows : 4;
  for_each_tile<kRows>(rows, [&](int first, auto size) {
    multiply_byte_tile<size(), Vnni>(
        x.bytes + first * x.stride, x.stride, panel.weights, panel.groups,
        [&](int row, __m256i low, __m256i high) {
          write(first + row, 0, low);
          write(first + row, 8, high);
        },
        next_panel(panel.weights, panel.groups, first, size(), rows));
  });
}

}  // namespace

bool has_vnni() {
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl");
}

PackedLinear::PackedLinear(const float* weight, const float* bias, int outputs, int inputs,
                           const float* gain, const float* shift, float epsilon, bool int8,
                           bool vnni)
    : outputs_(outputs),
      inputs_(inputs),
      panels_(round_up(outputs, kPanel) / kPanel),
      lines_per_panel_(int8 ? round_up(inputs, 4) / 4 : inputs),
      epsilon_(epsilon),
      int8_(int8),
      vnni_(vnni),
      lines_(std::size_t(panels_) * lines_per_panel_),
      bias_(panels_ * kPanel),
      scales_(bias_.size()),
      offsets_(bias_.size()) {
  if (bias) std::copy_n(bias, outputs, bias_.begin());
  if (gain) gain_.assign(gain, gain + inputs), shift_.assign(shift, shift + inputs);
  for (int output = 0; output < outputs; ++output, weight += inputs) {
    Line* panel = &lines_[std::size_t(output / kPanel) * lines_per_panel_];
    if (!int8) {
      for (int k = 0; k < inputs; ++k) panel[k].values[output % kPanel] = weight[k];
      continue;
    }
    scales_[output] = largest_magnitude(weight, inputs) / kWeightRange;
    for (int k = 0; k < inputs; ++k) {
      const std::int8_t steps = std::lrint(weight[k] / scales_[output]);
      std::memcpy(reinterpret_cast<char*>(&panel[k / 4].values[output % kPanel]) + k % 4, &steps,
                  1);
      offsets_[output] += kInputZero * steps;
    }
  }
}

void PackedLinear::apply_block(const float* x, int rows, int first_panel, int last_panel, bool relu,
                               const float* residual, float* y) const {
  thread_local std::vector<float> normalised, step_sizes;
  thread_local std::vector<std::uint8_t> quantised;
  const int inputs = inputs_, byte_stride = round_up(inputs, 8);
  if (!gain_.empty()) {
    normalised.resize(std::max<std::size_t>(normalised.size(), rows * inputs));
    for (int row = 0; row < rows; ++row) {
      normalise(x + row * inputs, inputs, gain_.data(), shift_.data(), epsilon_,
                &normalised[row * inputs]);
    }
    x = normalised.data();
  }
  if (int8_) {
    quantised.resize(std::max<std::size_t>(quantised.size(), rows * byte_stride));
    step_sizes.resize(rows);
    for (int row = 0; row < rows; ++row) {
      step_sizes[row] = quantise(x + row * inputs, inputs, &quantised[row * byte_stride]);
    }
  }

  for (int panel = first_panel; panel < last_panel; ++panel) {
    const int column = panel * kPanel;
    const float* weights = lines_[std::size_t(panel) * lines_per_panel_].values;
    const Output output{y + column,        residual ? residual + column : nullptr,
                        &bias_[column],    outputs_,
                        outputs_ - column, relu};
    if (!int8_) {
      multiply_panel(x, rows, inputs, weights, output);
      continue;
    }
    const auto multiply = vnni_ ? multiply_byte_panel<true> : multiply_byte_panel<false>;
    multiply({quantised.data(), step_sizes.data(), byte_stride}, rows,
             {reinterpret_cast<const __m256i*>(weights), lines_per_panel_, &scales_[column],
              &offsets_[column]},
             output);
  }
}

void PackedLinear::apply(const float* x, std::int64_t rows, bool relu, const float* residual,
                         float* y, int threads) const {
  if (rows == 0) return;
  if (rows * outputs_ * inputs_ < (1 << 18)) threads = 1;
  // A block's inputs stay in the second-level cache while the weights stream past.
  const int block_rows = inputs_ <= 512 ? 96 : 48;
  const std::int64_t blocks = (rows + block_rows - 1) / block_rows;
  // With few blocks, the threads divide the outputs instead.
  const int parts = blocks >= 4 * threads ? 1 : std::min(threads, panels_);
  share_out(blocks * parts, threads, [&](std::int64_t task) {
    const std::int64_t block = task % blocks, part = task / blocks, first = block * block_rows;
    apply_block(x + first * inputs_, std::min<std::int64_t>(block_rows, rows - first),
                panels_ * part / parts, panels_ * (part + 1) / parts, relu,
                residual ? residual + first * outputs_ : nullptr, y + first * outputs_);
  });
}

}  // namespace natlev

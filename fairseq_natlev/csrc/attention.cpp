#include "attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "parallel.h"
#include "vectors.h"

#define INLINE [[gnu::always_inline]] inline

namespace natlev {
namespace {

// The sums of a block of this size fill the registers.
constexpr int kBlockRows = 4, kBlockColumns = 2 * kLanes;

using Bfloat16 = std::uint16_t;

INLINE float widened(float value) { return value; }

INLINE float widened(Bfloat16 value) {
  const std::uint32_t bits = std::uint32_t{value} << 16;
  float result;
  std::memcpy(&result, &bits, sizeof result);
  return result;
}

INLINE void narrow(float value, float& result) { result = value; }

INLINE void narrow(float value, Bfloat16& result) {
  std::uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  result = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;  // to the nearest, and ties to even
}

INLINE int rounded_up(int count) {
  return (count + kBlockColumns - 1) / kBlockColumns * kBlockColumns;
}

// One head's part of a sequence, in floats. Both sides have room for whole blocks. What lies there
// is stale, and never reaches a result.
struct Matrix {
  std::vector<float> room;
  int rows = 0, columns = 0, stride = 0;

  INLINE void reshape(int new_rows, int new_columns) {
    rows = new_rows;
    columns = new_columns;
    stride = rounded_up(columns);
    const std::size_t size = std::size_t(rounded_up(rows)) * stride;
    if (room.size() < size) room.resize(size);
  }
  INLINE float* row(int index) { return room.data() + std::size_t(index) * stride; }
};

// Where one head of one sequence lies in a packed matrix.
template <typename Number>
struct Part {
  Number* data;
  std::int64_t stride;
  int rows, columns;

  INLINE Part(Rows all, std::int64_t first, std::int64_t count, int head, int width)
      : data(static_cast<Number*>(all.data) + first * all.stride + head * width),
        stride(all.stride),
        rows(count),
        columns(width) {}

  INLINE void read(Matrix& result) const {
    result.reshape(rows, columns);
    for (int i = 0; i < rows; ++i) {
      float* __restrict row = result.row(i);
      for (int j = 0; j < columns; ++j) row[j] = widened(data[i * stride + j]);
    }
  }
  INLINE void read_transposed(Matrix& result) const {
    result.reshape(columns, rows);
    for (int j = 0; j < columns; ++j) {
      float* __restrict row = result.row(j);
      for (int i = 0; i < rows; ++i) row[i] = widened(data[i * stride + j]);
    }
  }
  INLINE void add(Matrix& given) const {
    for (int i = 0; i < rows; ++i) {
      const float* __restrict row = given.row(i);
      Number* __restrict sums = data + i * stride;
      for (int j = 0; j < columns; ++j) narrow(widened(sums[j]) + row[j], sums[j]);
    }
  }
};

// result = left times right, or with `kTransposed`, left's transpose times right.
template <bool kTransposed>
INLINE void multiply(Matrix& left, Matrix& right, Matrix& result) {
  result.reshape(kTransposed ? left.columns : left.rows, right.columns);
  const std::size_t row_step = kTransposed ? 1 : left.stride;
  const std::size_t depth_step = kTransposed ? left.stride : 1;
  for (int i = 0; i < result.rows; i += kBlockRows) {
    for (int j = 0; j < result.columns; j += kBlockColumns) {
      Floats low[kBlockRows] = {}, high[kBlockRows] = {}, first, second;
      const float* factors = left.row(0) + i * row_step;
      for (int k = 0; k < right.rows; ++k, factors += depth_step) {
        std::memcpy(&first, right.row(k) + j, sizeof first);
        std::memcpy(&second, right.row(k) + j + kLanes, sizeof second);
#pragma GCC unroll 4
        for (int n = 0; n < kBlockRows; ++n) {
          low[n] += factors[n * row_step] * first;
          high[n] += factors[n * row_step] * second;
        }
      }
#pragma GCC unroll 4
      for (int n = 0; n < kBlockRows; ++n) {
        std::memcpy(result.row(i + n) + j, &low[n], sizeof first);
        std::memcpy(result.row(i + n) + j + kLanes, &high[n], sizeof first);
      }
    }
  }
}

// Scores have a row for each key and a column for each query, so that a softmax needs no sum
// across a vector.
INLINE void hide(Matrix& scores, Mask mask) {
  for (int key = 0; key < scores.rows; ++key) {
    if (mask == Mask::kEarlier) std::fill_n(scores.row(key), key, -INFINITY);
    // With no other key, a position keeps itself.
    if (mask == Mask::kOthers && scores.rows > 1) scores.row(key)[key] = -INFINITY;
  }
}

INLINE void softmax_of_columns(Matrix& scores, float scale) {
  for (int j = 0; j < scores.columns; j += kLanes) {
    Floats highest = Floats{} - INFINITY, total = {}, x;
    for (int key = 0; key < scores.rows; ++key) {
      std::memcpy(&x, scores.row(key) + j, sizeof x);
      highest = x > highest ? x : highest;
    }
    for (int key = 0; key < scores.rows; ++key) {
      std::memcpy(&x, scores.row(key) + j, sizeof x);
      x = (x - highest) * scale;
      const Integers is_negligible = x < -40;
      exponentiate(x);
      x = is_negligible ? Floats{} : x;
      total += x;
      std::memcpy(scores.row(key) + j, &x, sizeof x);
    }
    const Floats share = 1 / total;
    for (int key = 0; key < scores.rows; ++key) {
      std::memcpy(&x, scores.row(key) + j, sizeof x);
      x *= share;
      std::memcpy(scores.row(key) + j, &x, sizeof x);
    }
  }
}

// Turns the gradient of the weights into that of the scores.
INLINE void softmax_backward(Matrix& weights, Matrix& gradient, float scale) {
  for (int j = 0; j < weights.columns; j += kLanes) {
    Floats mean = {}, weight, x;
    for (int key = 0; key < weights.rows; ++key) {
      std::memcpy(&weight, weights.row(key) + j, sizeof x);
      std::memcpy(&x, gradient.row(key) + j, sizeof x);
      mean += weight * x;
    }
    for (int key = 0; key < weights.rows; ++key) {
      std::memcpy(&weight, weights.row(key) + j, sizeof x);
      std::memcpy(&x, gradient.row(key) + j, sizeof x);
      x = weight * (x - mean) * scale;
      std::memcpy(gradient.row(key) + j, &x, sizeof x);
    }
  }
}

// One head of one sequence at a time, in room that is used again.
template <typename Number>
struct Head {
  const Attention& all;
  const float scale = 1 / std::sqrt(float(all.head_width));
  Span span{};
  int head = 0;
  Matrix keys{}, weights{}, of_scores{}, factor{}, other{}, result{};

  INLINE Part<Number> at_queries(Rows rows) {
    return {rows, span.first_query, span.queries, head, all.head_width};
  }
  INLINE Part<Number> at_keys(Rows rows) {
    return {rows, span.first_key, span.keys, head, all.head_width};
  }

  INLINE void weigh() {
    at_keys(all.keys).read(keys);
    at_queries(all.queries).read_transposed(factor);
    multiply<false>(keys, factor, weights);
    hide(weights, all.mask);
    softmax_of_columns(weights, scale);
  }

  INLINE void forward(Rows mixed) {
    weigh();
    at_keys(all.values).read(factor);
    multiply<true>(weights, factor, result);
    at_queries(mixed).add(result);
  }

  // The weights are computed again, which is quicker than storing them.
  INLINE void backward(Rows of_mixed, const Rows* gradients) {
    weigh();
    at_queries(of_mixed).read(factor);
    multiply<false>(weights, factor, result);
    at_keys(gradients[2]).add(result);

    at_keys(all.values).read(other);
    at_queries(of_mixed).read_transposed(factor);
    multiply<false>(other, factor, of_scores);
    softmax_backward(weights, of_scores, scale);

    multiply<true>(of_scores, keys, result);
    at_queries(gradients[0]).add(result);
    at_queries(all.queries).read(factor);
    multiply<false>(of_scores, factor, result);
    at_keys(gradients[1]).add(result);
  }
};

template <typename Number>
INLINE void run_as(const Attention& all, int begin, int end, Rows mixed, const Rows* gradients) {
  Head<Number> work{all};
  for (std::int64_t n = 0; n < all.count; ++n) {
    work.span = all.spans[n];
    for (work.head = begin; work.head < end; ++work.head) {
      gradients ? work.backward(mixed, gradients) : work.forward(mixed);
    }
  }
}

FOR_EACH_CPU void run(const Attention& all, int begin, int end, Rows mixed, const Rows* gradients) {
  if (all.is_bfloat16) {
    run_as<Bfloat16>(all, begin, end, mixed, gradients);
  } else {
    run_as<float>(all, begin, end, mixed, gradients);
  }
}

// Each thread has its own heads, so no two add to one number.
void run_in_parallel(const Attention& all, Rows mixed, const Rows* gradients, int threads) {
  parallel_for(all.heads, threads,
               [&](int begin, int end) { run(all, begin, end, mixed, gradients); });
}

}  // namespace

void attend(const Attention& attention, Rows mixed, int threads) {
  run_in_parallel(attention, mixed, nullptr, threads);
}

void attend_backward(const Attention& attention, Rows of_mixed, Rows of_queries, Rows of_keys,
                     Rows of_values, int threads) {
  const Rows gradients[] = {of_queries, of_keys, of_values};
  run_in_parallel(attention, of_mixed, gradients, threads);
}

}  // namespace natlev

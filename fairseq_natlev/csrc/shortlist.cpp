#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <vector>

#include "search.h"
#include "vectors.h"

namespace {

// The classes and states that are multiplied together. Their sums fill the registers.
constexpr int kGroup = 6, kRows = 2 * kLanes;
// Most sentences have fewer slots, so each row of the table is fetched once.
constexpr int kRowsAtOnce = 4 * kRows;

// A row of floats is read where it lies. One of integers is turned into floats in `room`.
[[gnu::always_inline]] inline const float* row_of(const NatlevOutput& output, int32_t row,
                                                  float* room) {
  const int64_t start = int64_t{output.width} * row;
  if (output.row_steps) {
    const int8_t* bytes = static_cast<const int8_t*>(output.table) + start;
    const float step = output.row_steps[row];
    if (!output.residuals) {
      for (int k = 0; k < output.width; ++k) room[k] = bytes[k] * step;
      return room;
    }
    const uint8_t* more = output.residuals + start / 2;
    const int half = output.width / 2;
    const auto value = [step](int byte, int bits) {
      return (32 * byte + 2 * bits - 15) * (step / 32);
    };
    for (int k = 0; k < half; ++k) room[k] = value(bytes[k], more[k] & 15);
    for (int k = 0; k < half; ++k) room[half + k] = value(bytes[half + k], more[k] >> 4);
    return room;
  }
  if (!output.step) return static_cast<const float*>(output.table) + start;
  const int16_t* integers = static_cast<const int16_t*>(output.table) + start;
  const float step = output.step;
  for (int k = 0; k < output.width; ++k) room[k] = integers[k] * step;
  return room;
}

// Listed rows lie far apart in a table that no cache holds.
[[gnu::always_inline]] inline void prefetch_row(const NatlevOutput& output, int32_t row) {
  const int64_t size = output.width * (output.row_steps ? 1 : output.step ? 2 : 4);
  for (int at = 0; at < size; at += 64) {
    __builtin_prefetch(static_cast<const char*>(output.table) + size * row + at);
    if (output.residuals) __builtin_prefetch(output.residuals + (size * row + at) / 2);
  }
  if (output.row_steps) __builtin_prefetch(output.row_steps + row);
}

// Writes found[n][row]. `columns[k * kRows + row]` is a state's value k.
template <int kVectors>
[[gnu::always_inline]] inline void multiply_by(const float* columns, const float* const* weights,
                                               int width, float (*found)[kRows]) {
  Floats sums[kGroup][kVectors] = {}, column;
  for (int k = 0; k < width; ++k) {
#pragma GCC unroll 2
    for (int part = 0; part < kVectors; ++part) {
      __builtin_memcpy(&column, columns + k * kRows + part * kLanes, sizeof column);
#pragma GCC unroll 6
      for (int n = 0; n < kGroup; ++n) sums[n][part] += column * weights[n][k];
    }
  }
  for (int n = 0; n < kGroup; ++n) __builtin_memcpy(found[n], sums[n], sizeof sums[n]);
}

// Writes logits[row][n]. `columns` holds the states in blocks of kRows.
FOR_EACH_CPU void multiply(const float* columns, int rows, const NatlevOutput& output,
                           const int32_t* listed, int count, float* logits) {
  const int width = output.width;
  std::vector<float> room(kGroup * width);
  for (int first = 0; first < count; first += kGroup) {
    const float* weights[kGroup];
    for (int n = 0; n < kGroup; ++n) {
      prefetch_row(output, listed[std::min(first + kGroup + n, count - 1)]);
      weights[n] = row_of(output, listed[std::min(first + n, count - 1)], &room[n * width]);
    }
    for (int done = 0; done < rows; done += kRows) {
      float found[kGroup][kRows];
      const int block = std::min(kRows, rows - done);
      if (block > kLanes) {
        multiply_by<2>(columns + done * width, weights, width, found);
      } else {
        multiply_by<1>(columns + done * width, weights, width, found);
      }
      for (int n = 0; n < std::min(kGroup, count - first); ++n) {
        const float bias = output.bias ? output.bias[listed[first + n]] : 0;
        float* own = logits + done * count + first + n;
        for (int row = 0; row < block; ++row) own[row * count] = found[n][row] + bias;
      }
    }
  }
}

std::vector<int32_t> listed_for(const NatlevShortlist& list, const int32_t* source, int length) {
  std::vector<uint8_t> wanted(list.frequent, list.frequent + list.classes);
  for (const int32_t* token = source; token < source + length; ++token) {
    const int32_t* own = list.translations + int64_t{list.per_token} * *token;
    for (int n = 0; n < list.per_token; ++n) wanted[own[n]] = 1;
  }
  std::vector<int32_t> listed(list.classes);
  int count = 0;
  for (int32_t candidate = 0; candidate < list.classes; ++candidate) {
    listed[count] = candidate;
    count += wanted[candidate];
  }
  listed.resize(count);
  return listed;
}

constexpr int kScreenGroups = 1024, kBlock = 32;
constexpr size_t kRowsAhead = 4;

// The classes from `known` on whose estimate reaches the `count`-th best of the groups' highest.
FOR_EACH_CPU void screen(const float* rough, const float* bias, int classes, int known, int count,
                         std::vector<int32_t>& listed) {
  float highest[kScreenGroups], ranked[kScreenGroups];
  std::fill_n(highest, kScreenGroups, -INFINITY);
  for (int start = 0; start < classes; start += kScreenGroups) {
    const int size = std::min(kScreenGroups, classes - start);
    for (int n = 0; n < size; ++n) {
      const float estimate = rough[start + n] + (bias ? bias[start + n] : 0);
      highest[n] = estimate > highest[n] ? estimate : highest[n];
    }
  }
  std::copy_n(highest, kScreenGroups, ranked);
  float* last = ranked + std::min(count, kScreenGroups) - 1;
  std::nth_element(ranked, last, ranked + kScreenGroups, std::greater<>());
  const float least = *last;
  const auto is_listed = [=](int n) { return rough[n] + (bias ? bias[n] : 0) >= least; };
  for (int start = known; start < classes; start += kBlock) {
    const int end = std::min(start + kBlock, classes);
    int found = 0;  // with no branch, so that the compiler tests a block at once
    for (int n = start; n < end; ++n) found += is_listed(n);
    for (int n = start; found && n < end; ++n) {
      if (is_listed(n)) listed.push_back(n);
    }
  }
}

FOR_EACH_CPU float logit_of(const NatlevOutput& output, int32_t row, const float* state,
                            float* room) {
  const float* weights = row_of(output, row, room);
  constexpr int kSums = 4;  // one sum would wait for its own last addition
  Floats sums[kSums] = {}, ours, theirs;
  float total = output.bias ? output.bias[row] : 0;
  int k = 0;
  while (k + kSums * kLanes <= output.width) {
    for (int part = 0; part < kSums; ++part, k += kLanes) {
      __builtin_memcpy(&ours, state + k, sizeof ours);
      __builtin_memcpy(&theirs, weights + k, sizeof theirs);
      sums[part] += ours * theirs;
    }
  }
  for (; k < output.width; ++k) total += state[k] * weights[k];
  const Floats sum = sums[0] + sums[1] + sums[2] + sums[3];
  for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  return total;
}

}  // namespace

int32_t natlev_best_screened(const NatlevOutput* output, int32_t rows, int32_t classes,
                             int32_t count, int32_t known, float margin, const float* rough,
                             const float* first, const float* states, const int32_t* guesses,
                             int32_t* best, float* scores, float* guess_scores) {
  std::vector<int32_t> listed;
  std::vector<float> logits, room(output->width);
  for (int row = 0; row < rows; ++row, rough += classes, first += known, states += output->width) {
    const auto exact = [&](int32_t n) {
      return n < known ? first[n] : logit_of(*output, n, states, room.data());
    };
    listed.clear();
    for (int n = 0; n < known; ++n) listed.push_back(n);
    screen(rough, output->bias, classes, known, count, listed);
    logits.resize(listed.size());
    for (size_t n = 0; n < listed.size(); ++n) {
      if (n + kRowsAhead < listed.size()) prefetch_row(*output, listed[n + kRowsAhead]);
      logits[n] = exact(listed[n]);
    }
    const auto top = std::max_element(logits.begin(), logits.end());
    float total = 0;
    for (const float logit : logits) total += std::exp(logit - *top);
    best[row] = listed[top - logits.begin()];
    scores[row] = -std::log(total);
    guess_scores[row] = scores[row] + (exact(guesses[row]) - *top);
    if (scores[row] - guess_scores[row] > margin) return row + 1;
  }
  return rows;
}

void natlev_best_listed(const NatlevShortlist* list, const NatlevOutput* output, int32_t sentences,
                        const int32_t* lengths, const int32_t* source_lengths,
                        const int32_t* sources, const float* states, int32_t count,
                        float first_penalty, float margin, int32_t* best, float* scores) {
  const int width = output->width;
  std::vector<float> columns(width * kRowsAtOnce);
  for (int sentence = 0; sentence < sentences; sources += source_lengths[sentence++]) {
    const std::vector<int32_t> listed = listed_for(*list, sources, source_lengths[sentence]);
    const std::unique_ptr<float[]> logits(new float[kRowsAtOnce * listed.size()]);
    for (int done = 0; done < lengths[sentence]; done += kRowsAtOnce) {
      const int rows = std::min(kRowsAtOnce, lengths[sentence] - done);
      for (int row = 0; row < rows; ++row, states += width) {
        float* column = &columns[row / kRows * kRows * width + row % kRows];
        for (int k = 0; k < width; ++k) column[k * kRows] = states[k];
      }
      multiply(columns.data(), rows, *output, listed.data(), listed.size(), logits.get());
      natlev_best(logits.get(), rows, listed.size(), count, first_penalty, margin, nullptr, nullptr,
                  best, scores);
      for (int n = 0; n < rows * count; ++n, ++best, ++scores) *best = listed[*best];
    }
  }
}

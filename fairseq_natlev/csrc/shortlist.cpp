#include <algorithm>
#include <memory>
#include <vector>

#include "search.h"
#include "vectors.h"

namespace {

// The classes and states that are multiplied together. Their sums fill the registers.
constexpr int kGroup = 6, kRows = 2 * kLanes;

// Writes logits[row][n]. `columns[k * kRows + row]` is a state's value k.
// Each weight is read where it lies in the table, so that no shortlist is gathered first.
template <int kVectors>
[[gnu::always_inline]] inline void multiply_by(const float* columns, int rows, const float* table,
                                               int width, const int32_t* listed, int count,
                                               float* logits) {
  for (int first = 0; first < count; first += kGroup) {
    const float* weights[kGroup];
    for (int n = 0; n < kGroup; ++n) {
      weights[n] = table + int64_t{width} * listed[std::min(first + n, count - 1)];
    }
    Floats sums[kGroup][kVectors] = {}, column;
    for (int k = 0; k < width; ++k) {
#pragma GCC unroll 2
      for (int part = 0; part < kVectors; ++part) {
        __builtin_memcpy(&column, columns + k * kRows + part * kLanes, sizeof column);
#pragma GCC unroll 6
        for (int n = 0; n < kGroup; ++n) sums[n][part] += column * weights[n][k];
      }
    }
    float found[kGroup][kVectors * kLanes];
    __builtin_memcpy(found, sums, sizeof found);
    for (int n = 0; n < std::min(kGroup, count - first); ++n) {
      for (int row = 0; row < rows; ++row) logits[row * count + first + n] = found[n][row];
    }
  }
}

FOR_EACH_CPU void multiply(const float* columns, int rows, const float* table, int width,
                           const int32_t* listed, int count, float* logits) {
  if (rows > kLanes) return multiply_by<2>(columns, rows, table, width, listed, count, logits);
  multiply_by<1>(columns, rows, table, width, listed, count, logits);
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

}  // namespace

void natlev_best_listed(const NatlevShortlist* list, const float* table, const float* bias,
                        int32_t width, int32_t sentences, const int32_t* lengths,
                        const int32_t* source_lengths, const int32_t* sources, const float* states,
                        int32_t count, float first_penalty, float margin, int32_t* best,
                        float* scores) {
  std::vector<float> columns(width * kRows);
  for (int sentence = 0; sentence < sentences; sources += source_lengths[sentence++]) {
    const std::vector<int32_t> listed = listed_for(*list, sources, source_lengths[sentence]);
    const std::unique_ptr<float[]> logits(new float[kRows * listed.size()]);
    for (int done = 0; done < lengths[sentence]; done += kRows) {
      const int rows = std::min(kRows, lengths[sentence] - done);
      for (int row = 0; row < rows; ++row, states += width) {
        for (int k = 0; k < width; ++k) columns[k * kRows + row] = states[k];
      }
      multiply(columns.data(), rows, table, width, listed.data(), listed.size(), logits.get());
      for (int row = 0; bias && row < rows; ++row) {
        for (size_t n = 0; n < listed.size(); ++n)
          logits[row * listed.size() + n] += bias[listed[n]];
      }
      natlev_best(logits.get(), rows, listed.size(), count, first_penalty, margin, nullptr, nullptr,
                  best, scores);
      for (int n = 0; n < rows * count; ++n, ++best, ++scores) *best = listed[*best];
    }
  }
}

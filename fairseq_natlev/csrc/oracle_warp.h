// One pair labelled by the 32 lanes of a warp. `Warp` supplies the lanes' collective operations,
// so that the tests can run this very code on 32 CPU threads.
#pragma once

#include "lcs.h"

#ifdef __CUDACC__
#define NATLEV_LANE __device__ inline
#else
#define NATLEV_LANE inline
#endif

namespace natlev {

constexpr int kLanes = 32;
constexpr int kWordsPerLane = kMaxLength / kWordBits / kLanes;

// Zero, which no well-formed row has, if padding stands before a token.
template <typename Warp>
NATLEV_LANE int unpadded_length(Warp& warp, const std::int64_t* row, int width, std::int64_t pad) {
  int length = 0;
  bool has_hole = false;
  for (int start = 0; start < width; start += kLanes) {
    const int position = start + warp.lane();
    const unsigned tokens = warp.ballot(position < width && row[position] != pad);
    has_hole |= tokens != 0 && (length != start || (tokens & (tokens + 1)) != 0);
    length += warp.count_bits(tokens);
  }
  return has_hole ? 0 : length;
}

// Each lane compares two reference tokens with the row's token; two votes make a mask word.
template <typename Warp>
NATLEV_LANE void write_match_masks(Warp& warp, const Pair& pair, Word* table) {
  const int words = words_for(pair.columns);
  for (int word = 0; word < words; ++word) {
    const int low = bit_of(pair, word * kWordBits + warp.lane());  // bit_of is its own inverse
    const int high = low - kLanes;
    const std::int64_t low_token = low >= 0 ? pair.reference[low] : 0;
    const std::int64_t high_token = high >= 0 ? pair.reference[high] : 0;
    for (int row = 0; row < pair.rows; ++row) {
      const std::int64_t token = pair.hypothesis[row];
      const Word low_bits = warp.ballot(low >= 0 && low_token == token);
      const Word high_bits = warp.ballot(high >= 0 && high_token == token);
      if (warp.lane() == word / kWordsPerLane) {
        table[row * words + word] = low_bits | high_bits << kLanes;
      }
    }
  }
}

// Turns the masks into V in place. Lane k owns two words of every row and runs k rows behind
// lane 0, so the carry that it needs was made one step earlier by its left neighbour.
template <typename Warp>
NATLEV_LANE void sweep_wavefront(Warp& warp, const Pair& pair, Word* table) {
  const int words = words_for(pair.columns);
  const int busy_lanes = (words + kWordsPerLane - 1) / kWordsPerLane;
  Word state[kWordsPerLane];
  for (Word& word : state) word = ~Word{0};
  Word carry = 0;
  for (int step = 0; step < pair.rows + busy_lanes - 1; ++step) {
    carry = warp.from_left(carry);
    if (warp.lane() == 0) carry = 0;
    const int row = pair.rows - 1 - step + warp.lane();
    if (row < 0 || row >= pair.rows) continue;
    for (int own = 0; own < kWordsPerLane; ++own) {
      const int word = warp.lane() * kWordsPerLane + own;
      if (word >= words) break;
      Word& cell = table[row * words + word];
      cell = state[own] = advance(state[own], cell, carry);
    }
  }
}

template <typename Warp>
NATLEV_LANE void label_pair(Warp& warp, const Batch& batch, std::int64_t index, Word* table) {
  const int hypothesis_length = unpadded_length(
      warp, batch.hypothesis + index * batch.hypothesis_width, batch.hypothesis_width, batch.pad);
  const int reference_length = unpadded_length(
      warp, batch.reference + index * batch.reference_width, batch.reference_width, batch.pad);
  Pair pair;
  if (!open_pair(batch, index, hypothesis_length, reference_length, pair)) return;
  write_match_masks(warp, pair, table);
  sweep_wavefront(warp, pair, table);
  warp.sync();
  if (warp.lane() == 0) trace_back(pair, table);
  warp.sync();  // the next pair reuses the table
}

}  // namespace natlev

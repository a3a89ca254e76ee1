// The edit oracle's recurrence and traceback, shared by the CPU and CUDA back ends.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define NATLEV_SHARED __host__ __device__ inline
#else
#define NATLEV_SHARED inline
#endif

namespace natlev {

using Word = std::uint64_t;
constexpr int kWordBits = 64;
constexpr int kMaxLength = 4096;

NATLEV_SHARED int words_for(int bits) { return (bits + kWordBits - 1) / kWordBits; }

// Contiguous, right-padded rows. The three outputs must start as zeros.
struct Batch {
  const std::int64_t* hypothesis;  // [size, hypothesis_width]
  const std::int64_t* reference;   // [size, reference_width]
  bool* deleted;                   // [size, hypothesis_width]
  std::int64_t* placeholders;      // [size, hypothesis_width - 1]
  bool* inserted;                  // [size, reference_width]
  std::int64_t size;
  int hypothesis_width;
  int reference_width;
  std::int64_t pad;
};

// One pair without its <s> and </s>, which always stay.
struct Pair {
  const std::int64_t* hypothesis;
  const std::int64_t* reference;
  bool* deleted;
  std::int64_t* placeholders;
  bool* inserted;
  int rows;     // hypothesis tokens
  int columns;  // reference tokens
};

// Fills `pair` from a row of the batch, given where its two sides end. False if the sides do not
// share their first and last tokens.
NATLEV_SHARED bool open_pair(const Batch& batch, std::int64_t index, int hypothesis_length,
                             int reference_length, Pair& pair) {
  if (hypothesis_length < 2 || reference_length < 2) return false;
  const std::int64_t* hypothesis = batch.hypothesis + index * batch.hypothesis_width;
  const std::int64_t* reference = batch.reference + index * batch.reference_width;
  pair = {hypothesis + 1,
          reference + 1,
          batch.deleted + index * batch.hypothesis_width + 1,
          batch.placeholders + index * (batch.hypothesis_width - 1),
          batch.inserted + index * batch.reference_width + 1,
          hypothesis_length - 2,
          reference_length - 2};
  return hypothesis[0] == reference[0] &&
         hypothesis[hypothesis_length - 1] == reference[reference_length - 1];
}

// One word of V' = (V + (V & M)) | (V & ~M), the bit-vector recurrence for the longest common
// subsequence (Crochemore, Iliopoulos, Pinzon and Reid 2001). V starts as all ones.
NATLEV_SHARED Word advance(Word previous, Word matches, Word& carry) {
  const Word matched = previous & matches;
  const Word partial = previous + matched;
  const Word sum = partial + carry;
  carry = (partial < previous) + (sum < partial);
  return sum | (previous ^ matched);
}

// The table is filled from the ends of both sides, so that the traceback runs forwards and keeps
// the leftmost of equally good matches. Reference token j has this bit in every row.
NATLEV_SHARED int bit_of(const Pair& pair, int column) { return pair.columns - 1 - column; }

// Row i of `table` is V for hypothesis[i:]. A set bit means that its reference token can be
// skipped without shortening the common subsequence.
NATLEV_SHARED void trace_back(const Pair pair, const Word* table) {
  const int words = words_for(pair.columns);
  std::int64_t* gap = pair.placeholders;
  int row = 0, column = 0;
  while (row < pair.rows && column < pair.columns) {
    // Arithmetic instead of branches, which edits would make unpredictable.
    const unsigned bit = bit_of(pair, column);
    const bool keep = pair.hypothesis[row] == pair.reference[column];
    const bool can_skip = (table[row * words + bit / kWordBits] >> (bit % kWordBits)) & 1;
    const bool insert = !keep & can_skip;
    const bool remove = !keep & !can_skip;
    pair.inserted[column] = insert;
    pair.deleted[row] = remove;
    *gap += insert;
    gap += keep;
    row += !insert;
    column += !remove;
  }
  for (; row < pair.rows; ++row) pair.deleted[row] = true;
  *gap += pair.columns - column;
  for (; column < pair.columns; ++column) pair.inserted[column] = true;
}

}  // namespace natlev

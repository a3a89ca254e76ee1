#include <stdexcept>
#include <string>
#include <vector>

#include "oracle.h"
#include "parallel.h"

namespace natlev {
namespace {

// Below this many table words, starting a thread costs more than it saves.
constexpr std::int64_t kWordsPerThread = 1 << 15;

// For each distinct reference token, the bits of the columns that hold it.
class MatchMasks {
 public:
  explicit MatchMasks(int max_columns) : tokens_(max_columns + 1), slots_used_(max_columns + 1) {
    // A sparse table makes collisions, and so mispredicted branches, rare.
    while ((std::size_t{1} << slot_bits_) < 16 * tokens_.size()) ++slot_bits_;
    entry_at_.assign(std::size_t{1} << slot_bits_, 0);
  }

  void build(const Pair& pair) {
    for (int entry = 1; entry <= entries_; ++entry) entry_at_[slots_used_[entry]] = 0;
    words_ = words_for(pair.columns);
    masks_.assign((pair.columns + 1) * words_, 0);
    int entries = 0;
    for (int column = 0; column < pair.columns; ++column) {
      const std::size_t slot = find(pair.reference[column]);
      if (entry_at_[slot] == 0) {
        entry_at_[slot] = ++entries;
        tokens_[entries] = pair.reference[column];
        slots_used_[entries] = slot;
      }
      const unsigned bit = bit_of(pair, column);
      masks_[entry_at_[slot] * words_ + bit / kWordBits] |= Word{1} << (bit % kWordBits);
    }
    entries_ = entries;
  }

  // Entry 0 is all zeros and stands for every token that the reference lacks.
  const Word* of(std::int64_t token) const {
    return masks_.data() + entry_at_[find(token)] * words_;
  }

 private:
  std::size_t find(std::int64_t token) const {
    std::size_t slot = (static_cast<Word>(token) * 0x9E3779B97F4A7C15ull) >> (64 - slot_bits_);
    while ((entry_at_[slot] != 0) & (tokens_[entry_at_[slot]] != token)) {
      slot = (slot + 1) & (entry_at_.size() - 1);
    }
    return slot;
  }

  std::vector<std::int64_t> tokens_;
  std::vector<std::uint32_t> slots_used_;
  std::vector<std::uint16_t> entry_at_;
  std::vector<Word> masks_;
  int slot_bits_ = 1, entries_ = 0, words_ = 0;
};

// Zero, which no well-formed row has, if padding stands before a token.
int unpadded_length(const std::int64_t* row, int width, std::int64_t pad) {
  int length = width;
  while (length > 0 && row[length - 1] == pad) --length;
  return std::find(row, row + length, pad) == row + length ? length : 0;
}

void fill_table(const Pair& pair, const MatchMasks& masks, Word* table) {
  const int words = words_for(pair.columns);
  if (words == 1) {  // most sentences: V stays in a register
    Word state = ~Word{0};
    for (int row = pair.rows - 1; row >= 0; --row) {
      Word carry = 0;
      table[row] = state = advance(state, *masks.of(pair.hypothesis[row]), carry);
    }
    return;
  }
  std::fill_n(table + pair.rows * words, words, ~Word{0});
  for (int row = pair.rows - 1; row >= 0; --row) {
    const Word* matches = masks.of(pair.hypothesis[row]);
    Word* state = table + row * words;
    Word carry = 0;
    for (int word = 0; word < words; ++word) {
      state[word] = advance(state[words + word], matches[word], carry);
    }
  }
}

}  // namespace

void label_on_cpu(const Batch& batch, int threads) {
  const std::int64_t table_size = batch.hypothesis_width * words_for(batch.reference_width);
  const auto useful = std::min<std::int64_t>(threads, batch.size * table_size / kWordsPerThread);
  parallel_for(batch.size, useful, [&](std::int64_t begin, std::int64_t end) {
    MatchMasks masks(batch.reference_width);
    std::vector<Word> table(table_size);
    for (std::int64_t index = begin; index < end; ++index) {
      const auto length = [&](const std::int64_t* rows, int width) {
        return unpadded_length(rows + index * width, width, batch.pad);
      };
      Pair pair;
      if (!open_pair(batch, index, length(batch.hypothesis, batch.hypothesis_width),
                     length(batch.reference, batch.reference_width), pair)) {
        throw std::invalid_argument(
            "row " + std::to_string(index) +
            ": both sides must be <s> ... </s>, with any padding on the right");
      }
      masks.build(pair);
      fill_table(pair, masks, table.data());
      trace_back(pair, table.data());
    }
  });
}

}  // namespace natlev

#include <stdexcept>
#include <string>
#include <vector>

#include "oracle.h"
#include "parallel.h"

namespace natlev {
namespace {

// Below this many table words, starting a thread costs more than it saves.
constexpr std::int64_t kWordsPerThread = 1 << 15;
constexpr Word kOnes = ~Word{0};

// Outside it a mask is zero.
struct WordRange {
  std::int16_t lowest = kMaxLength / kWordBits, highest = 0;
};

// For each hypothesis token, the bits of the reference columns that hold it. Each loop does one
// small job, so that the processor can overlap its rounds.
class MatchMasks {
 public:
  MatchMasks(int max_rows, int max_columns)
      : slots_(max_columns),
        owners_(max_columns),
        numbers_(max_rows),
        tokens_(max_columns + 1),
        ranges_(max_columns + 1) {
    // A sparse table makes collisions, and so mispredicted branches, rare.
    while ((std::size_t{1} << slot_bits_) < 16 * tokens_.size()) ++slot_bits_;
    number_at_.assign(std::size_t{1} << slot_bits_, 0);
  }

  // A token's number is one more than its first column. Number 0 stands for every other token.
  void build(const Pair pair) {
    words_ = words_for(pair.columns);
    std::copy_n(pair.reference, pair.columns, tokens_.begin() + 1);
    for (int column = 0; column < pair.columns; ++column) {
      const std::uint32_t slot = slots_[column] = find(pair.reference[column]);
      if (number_at_[slot] == 0) number_at_[slot] = column + 1;
      owners_[column] = number_at_[slot];
    }
    for (int row = 0; row < pair.rows; ++row)
      numbers_[row] = number_at_[find(pair.hypothesis[row])];
    masks_.assign((pair.columns + 1) * words_, 0);
    for (int column = 0; column < pair.columns; ++column) {
      const unsigned bit = bit_of(pair, column);
      masks_[owners_[column] * words_ + bit / kWordBits] |= Word{1} << (bit % kWordBits);
      ranges_[column + 1].highest = ranges_[owners_[column]].lowest = bit / kWordBits;
      number_at_[slots_[column]] = 0;
    }
  }

  const Word* of_row(int row) const { return masks_.data() + numbers_[row] * words_; }
  WordRange range_of_row(int row) const { return ranges_[numbers_[row]]; }

 private:
  std::uint32_t find(std::int64_t token) const {
    std::uint32_t slot = (static_cast<Word>(token) * 0x9E3779B97F4A7C15ull) >> (64 - slot_bits_);
    // One test for "taken, by another token": a branch on "taken" alone would be unpredictable.
    while ((tokens_[number_at_[slot]] ^ token) & (-std::int64_t{number_at_[slot]} >> 63)) {
      slot = (slot + 1) & (number_at_.size() - 1);
    }
    return slot;
  }

  std::vector<std::uint32_t> slots_;
  std::vector<std::uint16_t> owners_, numbers_, number_at_;
  std::vector<std::int64_t> tokens_;
  std::vector<WordRange> ranges_;
  std::vector<Word> masks_;
  int slot_bits_ = 1, words_ = 0;
};

// Zero, which no well-formed row has, if padding stands before a token.
int unpadded_length(const std::int64_t* row, int width, std::int64_t pad) {
  int length = width;
  while (length > 0 && row[length - 1] == pad) --length;
  return std::find(row, row + length, pad) == row + length ? length : 0;
}

// Nearly all sentences have one word or two, and V stays in registers.
template <int kWords>
void fill_narrow_table(const Pair pair, const MatchMasks& masks, Word* table) {
  Word state[kWords];
  std::fill_n(state, kWords, kOnes);
  for (int row = pair.rows - 1; row >= 0; --row) {
    const Word* matches = masks.of_row(row);
    Word carry = 0;
    for (int word = 0; word < kWords; ++word) {
      table[row * kWords + word] = state[word] = advance(state[word], matches[word], carry);
    }
  }
}

// V changes only from a token's lowest match upwards, and a word of all ones only by a match of its
// own. So a rare token, as most are, costs a word or two however long the pair is.
void fill_table(const Pair pair, const MatchMasks& masks, Word* table) {
  const int words = words_for(pair.columns);
  if (words == 0) return;
  if (words == 1) return fill_narrow_table<1>(pair, masks, table);
  if (words == 2) return fill_narrow_table<2>(pair, masks, table);
  std::fill_n(table, (pair.rows + 1) * words, kOnes);
  int top = 0;  // the words above it are all ones
  for (int row = pair.rows - 1; row >= 0; --row) {
    const Word *matches = masks.of_row(row), *previous = table + (row + 1) * words;
    Word *state = table + row * words, carry = 0;
    const WordRange range = masks.range_of_row(row);
    top = std::max<int>(top, range.highest);
    const int lowest = std::min<int>(top, range.lowest);
    for (int word = 0; word < lowest; ++word) state[word] = previous[word];
    for (int word = lowest; word <= top; ++word) {
      state[word] = advance(previous[word], matches[word], carry);
    }
    while (top > 0 && state[top] == kOnes) --top;
  }
}

}  // namespace

void label_on_cpu(const Batch& batch, int threads) {
  const std::int64_t table_size = batch.hypothesis_width * words_for(batch.reference_width);
  const auto useful = std::min<std::int64_t>(threads, batch.size * table_size / kWordsPerThread);
  parallel_for(batch.size, useful, [&](std::int64_t begin, std::int64_t end) {
    MatchMasks masks(batch.hypothesis_width, batch.reference_width);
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

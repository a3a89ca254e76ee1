#include "search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <vector>

namespace {

constexpr int kOrder = 4;
constexpr int kWidestBeam = 32;
constexpr int32_t kStart = 0, kEnd = 2, kBlank = 3;
constexpr uint8_t kDigit = 8;
// The network has already paid for a piece's frequency, so n-grams add mostly what context says.
constexpr float kUnigramShare = 0.8f;
constexpr float kMergeCost = 0.5f, kSkipCost = 4;
// Options and hypotheses this far behind the best are not pursued.
constexpr float kOptionMargin = 5, kBeamMargin = 6;
// Two known words of this many letters may be joined, for this share of the unknown word penalty.
constexpr int kCompoundPart = 4;
constexpr float kCompoundShare = 0.8f;
// In aligning a text with slots: a token or a blank that its slot lacks, and a token with no slot.
constexpr float kUnlistedToken = -7, kUnlistedBlank = -5, kSlotless = -7;
// A search that goes on after a text recalls enough tokens for a word, and reads so many slots.
constexpr int kRecalled = 8, kSlotsPerToken = 3;
// A wider beam there saves the teacher no passes.
constexpr int kResumingBeam = 3;

// formats/hashing.py must agree with this, find() and find_ngram().
uint64_t extend(uint64_t hash, uint32_t symbol) {
  hash = (hash + symbol + 1) * 0x9E3779B97F4A7C15ull;
  return hash ^ (hash >> 32);
}

const NatlevEntry* home(const NatlevTable& table, uint64_t hash) {
  return table.entries + ((hash >> 32) * table.homes >> 32);
}

const NatlevEntry* find(const NatlevTable& table, uint64_t hash) {
  const uint32_t check = static_cast<uint32_t>(hash) | 1;
  for (auto* entry = home(table, hash); entry->check; ++entry) {
    if (entry->check == check) return entry;
  }
  return nullptr;
}

// Logarithms, in thousandths.
struct Ngram {
  bool exists;
  int16_t chance, backoff;
};

const NatlevBucket* bucket(const NatlevSearch& search, uint64_t hash) {
  return search.buckets + ((hash >> 32) * search.bucket_count >> 32);
}

Ngram find_ngram(const NatlevSearch& search, uint64_t hash) {
  if (!search.buckets) {
    const NatlevEntry* entry = find(search.ngrams, hash);
    return entry ? Ngram{true, entry->value, entry->backoff} : Ngram{};
  }
  // With no branch, so that the compiler compares all the checks at once.
  const NatlevBucket& own = *bucket(search, hash);
  uint16_t value = 0;
#pragma GCC unroll 1
  for (int place = 0; place < 16; ++place) {
    value |= own.values[place] & -(own.checks[place] == static_cast<uint16_t>(hash));
  }
  return {value != 0, int16_t(40 - 40 * (value >> 7)), int16_t(-60 * (value & 127))};
}

struct Context {
  std::array<int32_t, kOrder - 1> tokens{};  // the latest first
  std::array<int16_t, kOrder - 1> backoffs{};
  int length = 0;

  // The arrays' own == would call memcmp.
  bool is_like(const Context& other) const {
    return length == other.length &&
           std::equal(tokens.begin(), tokens.end(), other.tokens.begin(), std::equal_to<>());
  }
};

// log p(token | context) less a share of log p(token). The token joins the context.
float advance(const NatlevSearch& search, Context& context, int32_t token) {
  Context next;
  int conditional = 0, unigram = 0, order = 0;
  uint64_t hash = 0;
  for (; order <= context.length; ++order) {
    const int32_t symbol = order ? context.tokens[order - 1] : token;
    const Ngram ngram = find_ngram(search, hash = extend(hash, symbol));
    if (!ngram.exists) break;
    conditional = ngram.chance;
    if (order == 0) unigram = ngram.chance;
    if (order < kOrder - 1) {
      next.tokens[next.length] = symbol;
      next.backoffs[next.length++] = ngram.backoff;
    }
  }
  for (order = std::max(order, 1); order <= context.length; ++order) {
    conditional += context.backoffs[order - 1];
  }
  context = next;
  return (conditional - kUnigramShare * unigram) / 1000;
}

// The table is far larger than a cache, so a slot asks for all its entries before it reads one.
// GCC removes a call that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void prefetch(const NatlevSearch& search, const Context& context,
                                            int32_t token) {
  uint64_t hash = extend(0, token);
  for (int order = 0; order < context.length; ++order) {
    hash = extend(hash, context.tokens[order]);
    search.buckets ? __builtin_prefetch(bucket(search, hash))
                   : __builtin_prefetch(home(search.ngrams, hash));
  }
}

// The letters of the word that is being written.
struct Word {
  uint64_t hash = 0;
  int length = 0;
  bool is_whole = false, is_compound = false, is_unknown = false;
};

class Speller {
 public:
  Speller(const NatlevSearch& search, const int32_t* source, int length) : search_(search) {
    uint64_t hash = 0;
    for (const int32_t* token = source; token < source + length; ++token) {
      for (auto at = search.source.starts[*token]; at < search.source.starts[*token + 1]; ++at) {
        const uint32_t letter = search.source.letters[at];
        if (!letter) source_words_.push_back(hash);
        source_prefixes_.push_back(hash = letter ? extend(hash, letter) : 0);
      }
    }
    source_words_.push_back(hash);
    std::sort(source_words_.begin(), source_words_.end());
    std::sort(source_prefixes_.begin(), source_prefixes_.end());
  }

  // The penalty for writing the token, due as soon as its letters show an unknown word.
  float write(Word& word, int32_t token) const {
    const uint32_t* at = search_.target.letters + search_.target.starts[token];
    const uint32_t* const end = search_.target.letters + search_.target.starts[token + 1];
    float share = 0;
    while (at < end) {
      const uint32_t* const stop = std::find(at, end, 0u);
      if (stop > at) share += append(word, at, stop);
      if (stop < end) share += close(word);
      at = stop + (stop < end);
    }
    return share * search_.unknown_word_penalty;
  }

  float finish(Word& word) const { return close(word) * search_.unknown_word_penalty; }

 private:
  static float give_up(Word& word) {
    const float share = word.is_compound ? 1 - kCompoundShare : 1;
    word = Word{};
    word.is_unknown = true;
    return share;
  }

  static float close(Word& word) {
    const bool fair = word.is_whole && (!word.is_compound || word.length >= kCompoundPart);
    const float share = word.length && !fair ? give_up(word) : 0;
    word = Word{};
    return share;
  }

  float append(Word& word, const uint32_t* first, const uint32_t* last) const {
    if (word.is_unknown) return 0;
    const bool may_join = word.is_whole && !word.is_compound && word.length >= kCompoundPart;
    if (continues(word, first, last)) return 0;
    Word second;
    second.is_compound = true;
    if (!may_join || !continues(second, first, last)) return give_up(word);
    word = second;
    return kCompoundShare;
  }

  // Adds the letters, and says whether some known word starts so.
  bool continues(Word& word, const uint32_t* first, const uint32_t* last) const {
    word.length += last - first;
    for (; first < last; ++first) word.hash = extend(word.hash, *first);
    const NatlevEntry* entry = find(search_.words, word.hash);
    word.is_whole = (entry && entry->value) || holds(source_words_, word.hash);
    return entry || holds(source_prefixes_, word.hash);
  }

  static bool holds(const std::vector<uint64_t>& sorted, uint64_t hash) {
    return std::binary_search(sorted.begin(), sorted.end(), hash);
  }

  const NatlevSearch& search_;
  std::vector<uint64_t> source_words_, source_prefixes_;
};

struct Hypothesis {
  float score = 0;
  Context context;
  Word word;
  uint64_t text = 0;  // with blanks: a hash of all its tokens
  int run = 0;        // how often the latest token stands in a row; 0 after a blank
  int parent = -1, option = -1;

  bool has_future_of(const Hypothesis& other) const {
    return word.hash == other.word.hash && !run == !other.run && context.is_like(other.context) &&
           word.is_unknown == other.word.is_unknown && word.is_compound == other.word.is_compound;
  }

  // The better of the two, with the chances of both if they are two ways to write one text.
  void absorb(const Hypothesis& other) {
    const float gap = std::abs(score - other.score);
    const bool is_same_text = text && text == other.text;
    if (other.score > score) *this = other;
    if (is_same_text) score += std::log(1 + std::exp(-gap));
  }
};

// A slot's best hypotheses in order, with only one of each that would go on alike.
class Beam {
 public:
  explicit Beam(int width) : width_(std::clamp(width, 1, kWidestBeam)) {}

  bool admits(float score) const {
    if (size_ == 0) return true;
    const bool has_room = size_ < width_ || score > kept_[size_ - 1].score;
    return has_room && score >= kept_[0].score - kBeamMargin;
  }

  void offer(const Hypothesis& next) {
    if (!admits(next.score)) return;
    int place = 0;
    while (place < size_ && !kept_[place].has_future_of(next)) ++place;
    if (place < size_) {
      kept_[place].absorb(next);
    } else {
      kept_[size_++] = next;
    }
    for (; place > 0 && kept_[place - 1].score < kept_[place].score; --place) {
      std::swap(kept_[place - 1], kept_[place]);
    }
    while (size_ > width_ || kept_[size_ - 1].score < kept_[0].score - kBeamMargin) --size_;
  }

  void move_to(std::vector<Hypothesis>& all) {
    all.insert(all.end(), kept_.begin(), kept_.begin() + size_);
    size_ = 0;
  }

 private:
  const int width_;
  std::array<Hypothesis, kWidestBeam + 1> kept_;
  int size_ = 0;
};

// N-grams reward each further piece of a run such as "-----", so the source sets its limit.
int longest_run(const int32_t* source, int length) {
  int longest = 2;
  for (int place = 1, run = 1; place < length; ++place) {
    run = source[place] == source[place - 1] ? run + 1 : 1;
    longest = std::max(longest, run);
  }
  return longest;
}

struct Slot {
  const int32_t* tokens;
  const float* scores;
  int options;
  bool is_required, is_last;

  float behind(int option) const { return option ? scores[option] - scores[0] : 0; }

  // How far a token is behind the best, and at least `floor`.
  float behind(int32_t token, float floor) const {
    const int option = std::find(tokens, tokens + options, token) - tokens;
    return option < options ? behind(option) : floor;
  }
};

Slot slot_of(const int32_t* tokens, const float* scores, int count, bool required, bool is_last) {
  int options = 1;
  while (options < count && scores[options] - scores[0] > -kOptionMargin) ++options;
  return {tokens, scores, options, required, is_last};
}

class Sentence {
 public:
  Sentence(const NatlevSearch& search, const int32_t* source, int length, bool has_blanks)
      : search_(search),
        speller_(search, source, length),
        most_repeats_(longest_run(source, length)),
        has_blanks_(has_blanks),
        all_(1),
        beam_(search.beam) {
    all_.reserve(2 * search.beam * length);
    advance(search, all_[0].context, kStart);
  }

  // For a search that goes on after the text. It has no hypothesis until `join` adds one.
  void start_after(const int32_t* text, int length) {
    for (const int32_t* token = text + std::max(0, length - kRecalled); token < text + length;
         ++token) {
      advance(search_, all_[0].context, *token);
      speller_.write(all_[0].word, *token);
    }
    first_ = 1;
  }

  // The text may end before the next slot, at this score.
  void join(float score, bool is_in_a_run) {
    Hypothesis& joined = all_.emplace_back(all_[0]);
    joined.score = score;
    joined.run = is_in_a_run;
  }

  void read(const Slot& slot) {
    const int end = all_.size();
    for (int parent = first_; parent < end; ++parent) {
      for (int option = 0; option < slot.options; ++option) {
        prefetch(search_, all_[parent].context, slot.tokens[option]);
      }
    }
    for (int parent = first_; parent < end; ++parent) {
      Hypothesis dropped = all_[parent];
      dropped.parent = parent;
      dropped.option = -1;
      has_blanks_ ? extend_with_blanks(dropped, slot) : extend_at_a_cost(dropped, slot);
    }
    first_ = end;
    beam_.move_to(all_);
  }

  // The option in each slot that was read, or -1 if it is dropped.
  std::vector<int> finish(int length, bool is_the_end = true) {
    std::vector<int> chosen(length, -1);
    int best = first_;
    for (int last = first_; last < static_cast<int>(all_.size()); ++last) {
      if (is_the_end) {
        all_[last].score += search_.weight * advance(search_, all_[last].context, kEnd);
        all_[last].score -= speller_.finish(all_[last].word);
      }
      if (all_[last].score > all_[best].score) best = last;
    }
    for (int slot = length - 1; all_[best].parent >= 0; --slot, best = all_[best].parent) {
      chosen[slot] = all_[best].option;
    }
    return chosen;
  }

 private:
  void write(Hypothesis next, const Slot& slot, int option) {
    const int32_t token = slot.tokens[option];
    next.option = option;
    next.run = token == next.context.tokens[0] ? next.run + 1 : 1;
    if (has_blanks_) next.text = extend(next.text, token);
    next.score += slot.behind(option) + search_.length_bonus;
    next.score += search_.weight * advance(search_, next.context, token);
    if (!beam_.admits(next.score)) return;  // spelling can only cost
    next.score -= speller_.write(next.word, token);
    beam_.offer(next);
  }

  // For a pass that has no way to write nothing.
  void extend_at_a_cost(Hypothesis dropped, const Slot& slot) {
    const int32_t previous = dropped.context.tokens[0];
    float best_drop = -kSkipCost;
    for (int option = 0; option < slot.options; ++option) {
      if (slot.tokens[option] == previous && !(search_.boundaries[previous] & kDigit)) {
        best_drop = std::max(best_drop, slot.behind(option) - kMergeCost);
        if (dropped.run >= most_repeats_ && !slot.is_required) continue;
      }
      write(dropped, slot, option);
    }
    dropped.score += best_drop;
    const bool would_be_empty = previous == kStart && slot.is_last;
    if (!slot.is_required && !would_be_empty) beam_.offer(dropped);
  }

  void extend_with_blanks(const Hypothesis& dropped, const Slot& slot) {
    for (int option = 0; option < slot.options; ++option) {
      const int32_t token = slot.tokens[option];
      if (token == kBlank || (dropped.run && token == dropped.context.tokens[0])) {
        Hypothesis next = dropped;
        next.run = token != kBlank;
        next.score += slot.behind(option);
        beam_.offer(next);
      } else {
        write(dropped, slot, option);
      }
    }
  }

  const NatlevSearch& search_;
  const Speller speller_;
  const int most_repeats_;
  const bool has_blanks_;
  std::vector<Hypothesis> all_;  // of every slot so far; the latest slot's begin at first_
  int first_ = 0;
  Beam beam_;
};

// The best scores of writing a text with the first so many slots: with the last of those unused,
// and with the text's last token in it.
struct Alignment {
  float closed, running;

  float best() const { return std::max(closed, running); }
};

// For each number of slots, by a Viterbi pass. The text may have tokens that no slot offers.
std::vector<Alignment> align(const std::vector<Slot>& slots, const int32_t* text, int length) {
  std::vector<float> blanks;
  std::vector<Alignment> row{{0, -INFINITY}};
  for (const Slot& slot : slots) {
    blanks.push_back(slot.behind(kBlank, kUnlistedBlank));
    row.push_back({row.back().closed + blanks.back(), -INFINITY});
  }
  for (const int32_t* token = text; token < text + length; ++token) {
    float without = row[0].best();  // the score before this token, with one slot fewer
    row[0] = {without + kSlotless, -INFINITY};
    for (size_t used = 1; used < row.size(); ++used) {
      const Alignment& previous = row[used - 1];
      const float written = slots[used - 1].behind(*token, kUnlistedToken);
      const float running = std::max(without, previous.running) + written;
      without = row[used].best();
      row[used] = {std::max(previous.best() + blanks[used - 1], without + kSlotless), running};
    }
  }
  return row;
}

}  // namespace

int32_t natlev_resume(const NatlevSearch* search, const NatlevSlots* given, const int32_t* text,
                      int32_t text_length, int32_t most, int32_t* tokens, float* scores) {
  std::vector<Slot> slots;
  for (int slot = 0; slot < given->length; ++slot) {
    const int start = slot * given->count;
    slots.push_back(
        slot_of(given->tokens + start, given->scores + start, given->count, false, false));
  }
  const std::vector<Alignment> ends = align(slots, text, text_length);
  const auto is_worse = [](const Alignment& a, const Alignment& b) { return a.best() < b.best(); };
  const int likeliest = std::max_element(ends.begin(), ends.end(), is_worse) - ends.begin();
  const auto is_near = [&](int used) {
    return ends[used].best() >= ends[likeliest].best() - kBeamMargin;
  };
  const int end = std::min(given->length, likeliest + kSlotsPerToken * most);

  NatlevSearch narrow = *search;
  narrow.beam = std::min(narrow.beam, kResumingBeam);
  narrow.length_bonus = 0;  // the teacher decides the length
  Sentence sentence(narrow, given->source, given->source_length, given->has_blanks);
  sentence.start_after(text, text_length);
  int first = 0;
  while (first < likeliest && !is_near(first)) ++first;
  for (int used = first; used <= end; ++used) {
    // A start at the last slot that is read would win with no token at all.
    const bool may_join = is_near(used) && (used < end || end == given->length);
    if (may_join || used == first)
      sentence.join(ends[used].best(), ends[used].running > ends[used].closed);
    if (used < end) sentence.read(slots[used]);
  }
  const std::vector<int> chosen = sentence.finish(end, end == given->length);

  int count = 0;
  for (int slot = first; slot < end && count < most; ++slot) {
    if (chosen[slot] < 0) continue;
    tokens[count] = slots[slot].tokens[chosen[slot]];
    scores[count++] = slots[slot].scores[chosen[slot]];
  }
  if (count < most && end == given->length) {
    tokens[count] = kEnd;
    scores[count++] = 0;
  }
  return count;
}

void natlev_search(const NatlevSearch* search, int32_t sentences, const int32_t* lengths,
                   const int32_t* source_lengths, const int32_t* sources, int32_t count,
                   bool has_blanks, const int32_t* tokens, const float* scores,
                   const uint8_t* required, int32_t* chosen_tokens, float* chosen_scores,
                   uint8_t* kept) {
  int64_t start = 0;
  for (int row = 0; row < sentences; start += lengths[row], sources += source_lengths[row++]) {
    Sentence sentence(*search, sources, source_lengths[row], has_blanks);
    const int64_t end = start + lengths[row];
    for (int64_t slot = start; slot < end; ++slot) {
      const bool must_stay = required && required[slot];
      sentence.read(
          slot_of(tokens + slot * count, scores + slot * count, count, must_stay, slot == end - 1));
    }
    int64_t slot = start;
    for (const int option : sentence.finish(lengths[row])) {
      const int64_t place = slot * count + std::max(option, 0);
      chosen_tokens[slot] = tokens[place];
      chosen_scores[slot] = scores[place];
      kept[slot++] = option >= 0;
    }
  }
}

#include "search.h"

#include <algorithm>
#include <array>
#include <vector>

namespace {

constexpr int kOrder = 4;
constexpr size_t kBeam = 8;
constexpr int32_t kStart = 0, kEnd = 2;
constexpr uint8_t kDigit = 8;
// The network has already paid for a piece's frequency, so n-grams add mostly what context says.
constexpr float kUnigramShare = 0.8f;
constexpr float kMergeCost = 0.5f, kSkipCost = 4;
// Options and hypotheses this far behind the best are not pursued.
constexpr float kOptionMargin = 5, kBeamMargin = 6;
// Two known words of this many letters may be joined, for this share of the unknown word penalty.
constexpr int kCompoundPart = 4;
constexpr float kCompoundShare = 0.8f;

// store/hashing.py must agree with this and with find().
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

struct Context {
  std::array<int32_t, kOrder - 1> tokens{};  // the latest first
  std::array<int16_t, kOrder - 1> backoffs{};
  int length = 0;
};

// log p(token | context) less a share of log p(token). The token joins the context.
float advance(const NatlevTable& ngrams, Context& context, int32_t token) {
  Context next;
  int conditional = 0, unigram = 0, order = 0;
  uint64_t hash = 0;
  for (; order <= context.length; ++order) {
    const int32_t symbol = order ? context.tokens[order - 1] : token;
    const NatlevEntry* entry = find(ngrams, hash = extend(hash, symbol));
    if (!entry) break;
    conditional = entry->value;
    if (order == 0) unigram = entry->value;
    if (order < kOrder - 1) {
      next.tokens[next.length] = symbol;
      next.backoffs[next.length++] = entry->backoff;
    }
  }
  for (order = std::max(order, 1); order <= context.length; ++order) {
    conditional += context.backoffs[order - 1];
  }
  context = next;
  return (conditional - kUnigramShare * unigram) / 1000;
}

// The table is far larger than a cache, so a slot asks for all its entries before it reads one.
void prefetch(const NatlevTable& ngrams, const Context& context, int32_t token) {
  uint64_t hash = extend(0, token);
  for (int order = 0; order < context.length; ++order) {
    __builtin_prefetch(home(ngrams, hash = extend(hash, context.tokens[order])));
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
  int run = 0;  // of the latest token
  int parent = -1, option = -1;

  bool has_future_of(const Hypothesis& other) const {
    return context.tokens == other.context.tokens && context.length == other.context.length &&
           word.hash == other.word.hash && word.is_unknown == other.word.is_unknown &&
           word.is_compound == other.word.is_compound;
  }
};

// A slot's best hypotheses in order, with only one of each that would go on alike.
class Beam {
 public:
  bool admits(float score) const {
    if (kept_.empty()) return true;
    const bool has_room = kept_.size() < kBeam || score > kept_.back().score;
    return has_room && score >= kept_.front().score - kBeamMargin;
  }

  void offer(const Hypothesis& next) {
    if (!admits(next.score)) return;
    const auto alike = std::find_if(kept_.begin(), kept_.end(),
                                    [&](auto& kept) { return kept.has_future_of(next); });
    if (alike != kept_.end()) {
      if (alike->score >= next.score) return;
      kept_.erase(alike);
    }
    const auto is_worse = [&](auto& kept) { return kept.score < next.score; };
    kept_.insert(std::find_if(kept_.begin(), kept_.end(), is_worse), next);
    while (kept_.size() > kBeam || kept_.back().score < next.score - kBeamMargin) kept_.pop_back();
  }

  void move_to(std::vector<Hypothesis>& all) {
    all.insert(all.end(), kept_.begin(), kept_.end());
    kept_.clear();
  }

 private:
  std::vector<Hypothesis> kept_;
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

void search_one(const NatlevSearch& search, const int32_t* source, int source_length, int length,
                int count, const int32_t* tokens, const float* scores, const uint8_t* required,
                int32_t* chosen) {
  const Speller speller(search, source, source_length);
  const int most_repeats = longest_run(source, source_length);
  std::vector<Hypothesis> all(1);
  all.reserve(1 + kBeam * length);
  Beam beam;
  advance(search.ngrams, all[0].context, kStart);
  int first = 0;
  for (int slot = 0; slot < length; ++slot, tokens += count, scores += count) {
    const int end = all.size();
    int options = 1;
    while (options < count && scores[options] - scores[0] > -kOptionMargin) ++options;
    for (int parent = first; parent < end; ++parent) {
      for (int option = 0; option < options; ++option) {
        prefetch(search.ngrams, all[parent].context, tokens[option]);
      }
    }
    for (int parent = first; parent < end; ++parent) {
      Hypothesis dropped = all[parent];
      dropped.parent = parent;
      dropped.option = -1;
      const int32_t previous = dropped.context.tokens[0];
      float best_drop = -kSkipCost;
      for (int option = 0; option < options; ++option) {
        const float behind = option ? scores[option] - scores[0] : 0;
        if (tokens[option] == previous && !(search.joints[previous] & kDigit)) {
          best_drop = std::max(best_drop, behind - kMergeCost);
          if (dropped.run >= most_repeats && !required[slot]) continue;
        }
        Hypothesis next = dropped;
        next.option = option;
        next.run = tokens[option] == previous ? dropped.run + 1 : 1;
        next.score += behind + search.weight * advance(search.ngrams, next.context, tokens[option]);
        if (!beam.admits(next.score)) continue;  // spelling can only cost
        next.score -= speller.write(next.word, tokens[option]);
        beam.offer(next);
      }
      dropped.score += best_drop;
      const bool would_be_empty = previous == kStart && slot == length - 1;
      if (!required[slot] && !would_be_empty) beam.offer(dropped);
    }
    first = end;
    beam.move_to(all);
  }
  int best = first;
  for (int last = first; last < static_cast<int>(all.size()); ++last) {
    all[last].score += search.weight * advance(search.ngrams, all[last].context, kEnd);
    all[last].score -= speller.finish(all[last].word);
    if (all[last].score > all[best].score) best = last;
  }
  for (int slot = length - 1; slot >= 0; --slot, best = all[best].parent) {
    chosen[slot] = all[best].option;
  }
}

}  // namespace

void natlev_search(const NatlevSearch* search, int32_t sentences, const int32_t* lengths,
                   const int32_t* source_lengths, const int32_t* sources, int32_t count,
                   const int32_t* tokens, const float* scores, const uint8_t* required,
                   int32_t* chosen) {
  int64_t start = 0;
  for (int row = 0; row < sentences; start += lengths[row], sources += source_lengths[row++]) {
    search_one(*search, sources, source_lengths[row], lengths[row], count, tokens + start * count,
               scores + start * count, required + start, chosen + start);
  }
}

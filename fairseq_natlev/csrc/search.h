// Choosing words from logits: each position's best pieces, and a beam search over them.
// A plain C interface, so that one build serves every version of Python.
#pragma once

#include <cstdint>

extern "C" {

// One slot of a table with linear probing. The last slot is empty.
struct NatlevEntry {
  uint32_t check;  // 0 if empty
  int16_t value;   // an n-gram's log-probability in thousandths; for letters, 1 if a whole word
  int16_t backoff;
};

struct NatlevTable {
  const NatlevEntry* entries;
  uint64_t homes;
};

// One cache line of n-grams. formats/hashing.py says what a value holds.
struct NatlevBucket {
  uint16_t checks[16], values[16];
};

// Token t is letters[starts[t]] up to letters[starts[t + 1]], where 0 ends a word.
struct NatlevSpelling {
  const uint32_t* letters;
  const uint32_t* starts;
};

struct NatlevSearch {
  const NatlevBucket* buckets;  // null in a model of version 2, whose n-grams are in `ngrams`
  uint64_t bucket_count;
  NatlevTable ngrams, words;
  NatlevSpelling source, target;
  const uint8_t* boundaries;
  float weight, unknown_word_penalty, length_bonus;
  int32_t beam;
};

// A sentence's classes: those with a 1 in `frequent`, and a row of `translations` for each token.
struct NatlevShortlist {
  const uint8_t* frequent;
  const int32_t* translations;
  int32_t classes, per_token;
};

// The output layer, with a row for each class.
struct NatlevOutput {
  const void* table;  // of floats if `step` is 0, and else of int16_t in that unit
  const float* bias;  // or null
  int32_t width;
  float step;
  const float* row_steps = nullptr;  // if given, the table is of int8_t, each row in its own unit
  // If given, four more bits for each int8_t: a row's first half in the low bits of its bytes.
  const uint8_t* residuals = nullptr;
};

// For each row, the `count` best classes whose boundary has no bit of the row's ban, and their
// log-probabilities. Class 0 loses `first_penalty`. `bans` may be null. Classes more than `margin`
// behind the best may be missing, and a place without a class scores minus infinity.
void natlev_best(const float* logits, int64_t rows, int32_t classes, int32_t count,
                 float first_penalty, float margin, const uint8_t* bans, const uint8_t* boundaries,
                 int32_t* best, float* scores);

// The same for the logits of `states`, among the classes in each sentence's shortlist.
void natlev_best_listed(const NatlevShortlist* list, const NatlevOutput* output, int32_t sentences,
                        const int32_t* lengths, const int32_t* source_lengths,
                        const int32_t* sources, const float* states, int32_t count,
                        float first_penalty, float margin, int32_t* best, float* scores);

// For each row of `states`, its best class, that one's log-probability and that of the row's guess.
// `rough` holds estimates of the logits, without the bias, and only about `count` of the highest
// are computed. The exact logits of the first `known` classes are given in `first`. It stops after
// a guess that is over `margin` behind the best, and returns the number of rows that it has done.
int32_t natlev_best_screened(const NatlevOutput* output, int32_t rows, int32_t classes,
                             int32_t count, int32_t known, float margin, const float* rough,
                             const float* first, const float* states, const int32_t* guesses,
                             int32_t* best, float* scores, float* guess_scores);

// Trains the aligner on the pairs, and writes each target token's source position.
void natlev_align(int32_t pairs, const int32_t* source_lengths, const int32_t* sources,
                  const int32_t* target_lengths, const int32_t* targets, int32_t* links);

// `tokens` and `scores` hold `count` options for each slot, best first. Writes the option chosen
// for each slot, and whether the slot is kept, which a `required` one always is. A dropped slot
// gets its best option. `required` may be null. With `has_blanks` the slots are read as in CTC, and
// an output scores the sum over the ways to write it.
void natlev_search(const NatlevSearch* search, int32_t sentences, const int32_t* lengths,
                   const int32_t* source_lengths, const int32_t* sources, int32_t count,
                   bool has_blanks, const int32_t* tokens, const float* scores,
                   const uint8_t* required, int32_t* chosen_tokens, float* chosen_scores,
                   uint8_t* kept);

// One sentence's slots, as `natlev_search` takes them.
struct NatlevSlots {
  const int32_t* source;
  const int32_t* tokens;
  const float* scores;
  int32_t source_length, length, count;
  bool has_blanks;
};

// The same search, for what follows a given `text`. Writes at most `most` tokens, the last perhaps
// </s>, and their log-probabilities. Returns their number.
int32_t natlev_resume(const NatlevSearch* search, const NatlevSlots* slots, const int32_t* text,
                      int32_t text_length, int32_t most, int32_t* tokens, float* scores);
}

// Attention over packed sentences, for training on a CPU. torch's kernels want a padded batch, and
// their tiles are far longer than a sentence.
#pragma once

#include <cstdint>

namespace natlev {

// A matrix of float32 or bfloat16, with a row for each token and the heads side by side.
struct Rows {
  void* data;
  std::int64_t stride;
};

// The queries of one sequence, and the keys that they read.
struct Span {
  std::int64_t first_query, queries, first_key, keys;
};

// Which positions of its sequence a position attends to.
enum class Mask { kAll, kOthers, kEarlier };

struct Attention {
  const Span* spans;
  std::int64_t count;
  int heads, head_width;
  Mask mask;
  bool is_bfloat16;
  Rows queries, keys, values;
};

// Adds to the rows of `mixed` that a span has.
void attend(const Attention& attention, Rows mixed, int threads);

// Adds to the three gradients, since spans may share their keys.
void attend_backward(const Attention& attention, Rows of_mixed, Rows of_queries, Rows of_keys,
                     Rows of_values, int threads);

}  // namespace natlev

// Attention over packed sentences, and the summary of a row of logits.
#include <cmath>
#include <limits>

#include "kernels.h"
#include "simd.h"

namespace natlev {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

float largest_of(const float* values, int count) {
  Vector largest = repeat(kNever);
  for (int k = 0; k < count; k += 8) {
    largest = _mm256_max_ps(largest, load_some(values + k, count - k, kNever));
  }
  return max_of(largest);
}

// Replaces scores by their exponentials, zero from `visible` to `width`. Returns 1 / their sum.
float exponentiate(float* scores, int visible, int width) {
  const float largest = largest_of(scores, visible);
  Vector sum = {};
  for (int k = 0; k < width; k += 8) {
    const Vector weights = exp_of(load_some(scores + k, visible - k, kNever) - largest);
    store(scores + k, weights);
    sum += weights;
  }
  return 1 / sum_of(sum);
}

void attend_head(const AttentionTask& task, Span queries, Span keys, int head) {
  thread_local std::vector<float> scratch;
  const int depth = task.head_width, column = head * depth, width = round_up(keys.length, kPanel);
  scratch.resize(std::max<std::size_t>(scratch.size(), (depth + kTileRows) * width));
  float *weights = scratch.data(), *transposed = weights + kTileRows * width;
  const auto at = [&](Columns block, int token) {
    return block.data + token * block.stride + column;
  };

  if (!task.scores) {
    for (int key = 0; key < keys.length; key += 4) {
      const float* rows[4];  // past the end they repeat the last key, whose copies nothing sees
      for (int i = 0; i < 4; ++i) {
        rows[i] = at(task.keys, keys.start + std::min(key + i, keys.length - 1));
      }
      for (int k = 0; k < depth; k += 4) {
        __m128 block[4];
        for (int i = 0; i < 4; ++i) block[i] = _mm_loadu_ps(rows[i] + k);
        _MM_TRANSPOSE4_PS(block[0], block[1], block[2], block[3]);
        for (int i = 0; i < 4; ++i) _mm_storeu_ps(transposed + (k + i) * width + key, block[i]);
      }
    }
  }
  const float scale = 1 / std::sqrt(static_cast<float>(depth));
  for_each_tile<kTileRows>(queries.length, [&](int first, auto size) {
    for (int key = 0; key < width && !task.scores; key += kPanel) {
      multiply_tile<size()>(at(task.queries, queries.start + first), task.queries.stride,
                            transposed + key, width, depth, [&](int row, Vector low, Vector high) {
                              store(weights + row * width + key, low * scale);
                              store(weights + row * width + key + 8, high * scale);
                            });
    }
    float shares[size()];
    for (int row = 0; row < size(); ++row) {
      const int query = first + row;
      float* scores = weights + row * width;
      if (task.scores) {
        const std::int64_t line = std::int64_t{head} * task.scores_width + query;
        std::copy_n(task.scores + line * task.scores_width, keys.length, scores);
      }
      if (task.sees == Sees::kOthers && keys.length > 1) scores[query] = kNever;
      shares[row] =
          exponentiate(scores, task.sees == Sees::kEarlier ? query + 1 : keys.length, width);
    }
    const std::int64_t stride = task.heads * depth;
    float* output = task.output + (queries.start + first) * stride + column;
    for (int k = 0; k < depth; k += kPanel) {
      multiply_tile<size()>(weights, width, at(task.values, keys.start) + k, task.values.stride,
                            keys.length, [&](int row, Vector low, Vector high) {
                              store(output + row * stride + k, low * shares[row]);
                              store(output + row * stride + k + 8, high * shares[row]);
                            });
    }
  });
}

}  // namespace

void attend(const AttentionTask& task, int threads) {
  const std::int64_t count = task.sentences * task.heads;
  share_out(count, count < 8 ? 1 : threads, [&](std::int64_t index) {
    // Head by head, so that each thread gets sentences of every length.
    const std::int64_t sentence = index % task.sentences;
    attend_head(task, task.query_spans[sentence], task.key_spans[sentence], index / task.sentences);
  });
}

void summarise(const float* logits, std::int64_t rows, int classes, std::int64_t* best,
               float* normalisers, int threads) {
  share_out(rows, rows * classes < (1 << 15) ? 1 : threads, [&](std::int64_t row) {
    const float* values = logits + row * classes;
    const float largest = largest_of(values, classes);
    Vector sum = {};
    int first = 0;
    for (int k = round_up(classes, 8) - 8; k >= 0; k -= 8) {
      const Vector some = load_some(values + k, classes - k, kNever);
      sum += exp_of(some - largest);
      const int equal = _mm256_movemask_ps(_mm256_cmp_ps(some, repeat(largest), _CMP_EQ_OQ));
      if (equal) first = k + __builtin_ctz(equal);
    }
    best[row] = first;
    normalisers[row] = largest + std::log(sum_of(sum));
  });
}

}  // namespace natlev

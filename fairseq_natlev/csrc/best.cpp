#include <algorithm>
#include <cmath>
#include <cstring>

#include "search.h"
#include "vectors.h"

namespace {

constexpr int kVectors = 2, kGroups = kVectors * kLanes;

// The highest logit of each of kGroups interleaved groups, and the logsumexp of them all.
FOR_EACH_CPU float group_maxima(const float* logits, int classes, float* highest) {
  const int grouped = classes / kGroups * kGroups, whole = classes / kLanes * kLanes;
  Floats top[kVectors], sums{}, x;
  for (Floats& part : top) part = Floats{} - INFINITY;
  for (int start = 0; start < grouped; start += kGroups) {
    for (int part = 0; part < kVectors; ++part) {
      std::memcpy(&x, logits + start + part * kLanes, sizeof x);
      top[part] = x > top[part] ? x : top[part];
    }
  }
  std::memcpy(highest, top, sizeof top);
  for (int i = grouped; i < classes; ++i) {
    highest[i - grouped] = std::max(highest[i - grouped], logits[i]);
  }
  const float peak = *std::max_element(highest, highest + kGroups);
  for (int start = 0; start < whole; start += kLanes) {
    std::memcpy(&x, logits + start, sizeof x);
    x -= peak;
    exponentiate(x);
    sums += x;
  }
  float total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += sums[lane];
  for (int i = whole; i < classes; ++i) total += std::exp(logits[i] - peak);
  return peak + std::log(total);
}

// Keeps the best in order. Of two equal scores the lower class comes first, as with argmax.
void offer(int32_t candidate, float score, int count, int32_t* best, float* scores) {
  int place = count;
  while (place > 0 && (score > scores[place - 1] ||
                       (score == scores[place - 1] && candidate < best[place - 1]))) {
    if (--place < count - 1) {
      best[place + 1] = best[place];
      scores[place + 1] = scores[place];
    }
  }
  if (place == count) return;
  best[place] = candidate;
  scores[place] = score;
}

}  // namespace

void natlev_best(const float* logits, int64_t rows, int32_t classes, int32_t count,
                 float first_penalty, float margin, const uint8_t* bans, const uint8_t* boundaries,
                 int32_t* best, float* scores) {
  for (int64_t row = 0; row < rows; ++row, logits += classes, best += count, scores += count) {
    const uint8_t ban = bans ? bans[row] : 0;
    float highest[kGroups];
    const float normaliser = group_maxima(logits, classes, highest);
    std::fill_n(best, count, 0);
    std::fill_n(scores, count, -INFINITY);
    if (!ban || !(boundaries[0] & ban)) offer(0, logits[0] - first_penalty, count, best, scores);
    const auto least = [&] { return std::max(scores[count - 1], scores[0] - margin); };
    // Best group first, so that most groups need no second look.
    for (int turn = 0; turn < kGroups; ++turn) {
      const int group = std::max_element(highest, highest + kGroups) - highest;
      if (!(highest[group] > -INFINITY) || highest[group] < least()) break;
      // Unless the group's highest may be ruled out, it bounds the others before they are read.
      const bool is_sure = !ban && (group || !first_penalty);
      float bound = std::max(least(), is_sure ? highest[group] - margin : -INFINITY);
      highest[group] = -INFINITY;
      for (int i = group ? group : kGroups; i < classes; i += kGroups) {
        if (logits[i] >= bound && !(ban && (boundaries[i] & ban))) {
          offer(i, logits[i], count, best, scores);
          bound = std::max(bound, least());
        }
      }
    }
    for (int place = 0; place < count; ++place) scores[place] -= normaliser;
  }
}

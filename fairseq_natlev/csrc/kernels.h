// Fused float32 operations for inference on x86 CPUs with AVX2. modules/kernels.py is their only
// caller. A row's result never depends on the other rows or on the number of threads.
#pragma once

#include <cstdint>
#include <vector>

namespace natlev {

// Whether this CPU has the AVX-512 instruction that multiplies and adds bytes at once.
bool has_vnni();

// y = [relu]([layer_norm](x) W^T + b) [+ residual], with W rearranged once.
class PackedLinear {
 public:
  // `bias` may be null. So may `gain` and `shift`, the layer norm's weights, together.
  PackedLinear(const float* weight, const float* bias, int outputs, int inputs, const float* gain,
               const float* shift, float epsilon, bool int8, bool vnni = has_vnni());
  void apply(const float* x, std::int64_t rows, bool relu, const float* residual, float* y,
             int threads) const;

 private:
  struct alignas(64) Line {
    float values[16];
  };
  void apply_block(const float* x, int rows, int first_panel, int last_panel, bool relu,
                   const float* residual, float* y) const;

  int outputs_, inputs_, panels_, lines_per_panel_;
  float epsilon_;
  bool int8_, vnni_;
  // Panels of 16 outputs. A line holds their weights for one input, or as int8 for four.
  std::vector<Line> lines_;
  std::vector<float> bias_, gain_, shift_, scales_;
  std::vector<std::int32_t> offsets_;
};

// A block of columns in a matrix of packed tokens.
struct Columns {
  const float* data;
  std::int64_t stride;
};

struct Span {
  std::int32_t start, length;
};

enum class Sees { kAll, kOthers, kEarlier };

struct AttentionTask {
  Columns queries, keys, values;
  // If not null: [heads, scores_width, scores_width], used in place of queries and keys.
  const float* scores;
  int scores_width;
  const Span* query_spans;
  const Span* key_spans;
  std::int64_t sentences;
  int heads, head_width;  // the width is a multiple of 16
  Sees sees;
  float* output;  // [tokens, heads * head_width]
};

void attend(const AttentionTask& task, int threads);

// For each row of logits, its first largest class and the log of its sum of exponentials.
void summarise(const float* logits, std::int64_t rows, int classes, std::int64_t* best,
               float* normalisers, int threads);

}  // namespace natlev

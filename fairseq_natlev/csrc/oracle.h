#pragma once

#include "lcs.h"

namespace natlev {

// Throws std::invalid_argument for a row that is not `<s> ... </s>` followed by padding.
void label_on_cpu(const Batch& batch, int threads);

// Queues the kernel on `stream` of `device` and returns at once. Malformed rows get no edits.
// `tables` has room for `slots` tables of hypothesis_width * words_for(reference_width) words.
void label_on_cuda(const Batch& batch, Word* tables, int slots, int device, void* stream);

}  // namespace natlev

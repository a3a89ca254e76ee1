// Tensors cross into C++ as addresses, so the extensions need no libtorch. edits/oracle.py checks
// their types and shapes first.
#pragma once

#include <cstdint>
#include <tuple>

#include "lcs.h"

namespace natlev {

using Address = std::uintptr_t;
// The fields of Batch, in order.
using BatchTuple =
    std::tuple<Address, Address, Address, Address, Address, std::int64_t, int, int, std::int64_t>;

inline Batch to_batch(const BatchTuple& fields) {
  const auto [hypothesis, reference, deleted, placeholders, inserted, size, hypothesis_width,
              reference_width, pad] = fields;
  return {reinterpret_cast<const std::int64_t*>(hypothesis),
          reinterpret_cast<const std::int64_t*>(reference),
          reinterpret_cast<bool*>(deleted),
          reinterpret_cast<std::int64_t*>(placeholders),
          reinterpret_cast<bool*>(inserted),
          size,
          hypothesis_width,
          reference_width,
          pad};
}

}  // namespace natlev

// Compiled for AVX2 as a whole, so modules/kernels.py imports it only on a CPU that has it.
#include <pybind11/pybind11.h>

#include <utility>

#include "bindings.h"
#include "kernels.h"

namespace py = pybind11;
using namespace natlev;

namespace {

using ColumnsTuple = std::pair<Address, std::int64_t>;
using Released = py::call_guard<py::gil_scoped_release>;

template <typename Value = float>
Value* at(Address address) {
  return reinterpret_cast<Value*>(address);
}

Columns to_columns(ColumnsTuple columns) { return {at(columns.first), columns.second}; }

}  // namespace

PYBIND11_MODULE(_natlev_kernels, module) {
  py::class_<PackedLinear>(module, "PackedLinear")
      .def(py::init([](Address weight, Address bias, int outputs, int inputs, Address gain,
                       Address shift, float epsilon, bool int8) {
        return PackedLinear(at(weight), at(bias), outputs, inputs, at(gain), at(shift), epsilon,
                            int8);
      }))
      .def(
          "apply",
          [](const PackedLinear& layer, Address x, std::int64_t rows, bool relu, Address residual,
             Address y,
             int threads) { layer.apply(at(x), rows, relu, at(residual), at(y), threads); },
          Released());

  module.def(
      "attend",
      [](ColumnsTuple queries, ColumnsTuple keys, ColumnsTuple values, Address scores,
         int scores_width, Address query_spans, Address key_spans, std::int64_t sentences,
         int heads, int head_width, int sees, Address output, int threads) {
        attend({to_columns(queries), to_columns(keys), to_columns(values), at(scores), scores_width,
                at<Span>(query_spans), at<Span>(key_spans), sentences, heads, head_width,
                static_cast<Sees>(sees), at(output)},
               threads);
      },
      Released());

  module.def(
      "summarise",
      [](Address logits, std::int64_t rows, int classes, Address best, Address normalisers,
         int threads) {
        summarise(at(logits), rows, classes, at<std::int64_t>(best), at(normalisers), threads);
      },
      Released());
}

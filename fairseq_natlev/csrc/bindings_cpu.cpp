#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <stdexcept>
#include <utility>
#include <vector>

#include "aligner.h"
#include "attention.h"
#include "bindings.h"
#include "oracle.h"

namespace py = pybind11;
using namespace natlev;

namespace {

using Integers = py::array_t<std::int32_t, py::array::c_style | py::array::forcecast>;

Side to_side(const Integers& tokens, const Integers& lengths) {
  return Side(tokens.data(), tokens.size(), lengths.data(), lengths.size());
}

// Wraps a method that reads one block of sentence pairs.
auto on_block(void (Aligner::*method)(const Side&, const Side&)) {
  return [method](Aligner& aligner, const Integers& source, const Integers& source_lengths,
                  const Integers& target, const Integers& target_lengths) {
    const Side sources = to_side(source, source_lengths), targets = to_side(target, target_lengths);
    py::gil_scoped_release released;
    (aligner.*method)(sources, targets);
  };
}

Integers best_links(const Aligner& aligner, const Integers& source, const Integers& source_lengths,
                    const Integers& target, const Integers& target_lengths) {
  const Side sources = to_side(source, source_lengths), targets = to_side(target, target_lengths);
  Integers links(target.size());
  std::int32_t* output = links.mutable_data();
  {
    py::gil_scoped_release released;
    aligner.link(sources, targets, output);
  }
  return links;
}

// `addresses` has the queries, the keys, the values and the result. A backward pass has the
// result's gradient in its place, and then room for the other three.
void attend_at(const py::array_t<std::int64_t, py::array::c_style>& spans, int heads,
               int head_width, int mask, bool is_bfloat16,
               const std::vector<std::pair<Address, std::int64_t>>& addresses, int threads) {
  std::vector<Rows> rows;
  for (const auto& [address, stride] : addresses) {
    rows.push_back({reinterpret_cast<void*>(address), stride});
  }
  const Span* first = reinterpret_cast<const Span*>(spans.data());
  const Attention attention{first,       spans.shape(0), heads,      head_width, Mask(mask),
                            is_bfloat16, rows.at(0),     rows.at(1), rows.at(2)};
  py::gil_scoped_release released;
  if (rows.size() == 4) return attend(attention, rows[3], threads);
  attend_backward(attention, rows.at(3), rows.at(4), rows.at(5), rows.at(6), threads);
}

}  // namespace

PYBIND11_MODULE(_natlev_cpu, module) {
  module.attr("MAX_LENGTH") = kMaxLength;
  module.def(
      "label", [](const BatchTuple& batch, int threads) { label_on_cpu(to_batch(batch), threads); },
      py::call_guard<py::gil_scoped_release>());
  module.def("attend", &attend_at);

  py::class_<Aligner>(module, "Aligner")
      .def(py::init<int>(), py::arg("threads"))
      .def("observe", on_block(&Aligner::observe))
      .def("expect", on_block(&Aligner::expect))
      .def("maximise", &Aligner::maximise, py::call_guard<py::gil_scoped_release>())
      .def("link", &best_links)
      .def_property_readonly("tension", &Aligner::tension)
      .def_property_readonly("word_pairs", &Aligner::word_pairs);
}

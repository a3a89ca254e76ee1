#include <pybind11/pybind11.h>

#include "bindings.h"
#include "oracle.h"

using namespace natlev;

PYBIND11_MODULE(_natlev_cuda, module) {
  module.def(
      "label",
      [](const BatchTuple& batch, Address tables, int slots, int device, Address stream) {
        label_on_cuda(to_batch(batch), reinterpret_cast<Word*>(tables), slots, device,
                      reinterpret_cast<void*>(stream));
      },
      pybind11::call_guard<pybind11::gil_scoped_release>());
}

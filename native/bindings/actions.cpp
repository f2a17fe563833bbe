#include <pybind11/stl.h>

#include "actions/alphabet.hpp"
#include "bindings/convert.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::actions;
using namespace tokexp::bindings;

template <class T>
Rows<T> rows_of(const Array<T>& values, const Array<int64_t>& ends) {
  if (values.ndim() != 2) refuse("Expected an array of [rows, columns].");
  return {view(values), view(ends), static_cast<size_t>(values.shape(1))};
}

template <class T>
py::tuple to_matrix(OwnedRows<T>&& rows, size_t columns) {
  const auto count = static_cast<py::ssize_t>(rows.values.size() / columns);
  return py::make_tuple(to_array(std::move(rows.values)).reshape({count, static_cast<py::ssize_t>(columns)}),
                        to_array(std::move(rows.ends)));
}

template <class Work>
auto without_gil(Work&& work) {
  const py::gil_scoped_release released;
  return work();
}

}  // namespace

PYBIND11_MODULE(actions, module) {
  translate_input_errors();
  module.attr("JUMP_DIGITS") = kJumpDigits;
  module.attr("MAX_JUMP_ROWS") = kMaxJumpRows;

  py::class_<Alphabet>(module, "Alphabet")
      .def(py::init<std::vector<int32_t>, std::vector<int32_t>, int32_t>())
      .def("spell",
           [](const Alphabet& self, const Array<int64_t>& levels, const Array<int64_t>& ends, const Array<bool>& active,
              bool trim) {
             const auto rows = rows_of(levels, ends);
             return to_matrix(without_gil([&] { return self.spell(rows, view(active), trim); }), self.columns());
           })
      .def("read", [](const Alphabet& self, const Array<int32_t>& cells, const Array<int64_t>& ends, int64_t steps) {
        const auto rows = rows_of(cells, ends);
        return to_matrix(without_gil([&] { return self.read(rows, steps); }), self.columns());
      });
}

#include "bias/places.hpp"
#include "bindings/convert.hpp"

using namespace tokexp;
using namespace tokexp::bindings;

namespace {

template <class Work>
Array<int64_t> without_gil(Work work) {
  std::vector<int64_t> result;
  {
    const py::gil_scoped_release release;
    result = work();
  }
  return to_array(std::move(result));
}

}  // namespace

PYBIND11_MODULE(bias, module) {
  translate_input_errors();
  module.def("root_steps", [](const Array<int64_t>& kinds, const Array<int64_t>& ends, const Array<int64_t>& widths,
                              const Array<int32_t>& offsets, const Array<int64_t>& shape_ends) {
    const bias::Shapes shapes{view(offsets), view(shape_ends)};
    return without_gil([&] { return bias::root_steps(view(kinds), view(ends), view(widths), shapes); });
  });
  module.def("word_sizes", [](text::Split split, const py::bytes& data, const Array<int64_t>& ends) {
    const std::string_view bytes(data);
    return without_gil([&] { return bias::word_sizes(split, bytes, view(ends)); });
  });
}

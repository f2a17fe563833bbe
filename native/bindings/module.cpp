// tokexp._native, with a submodule for each other file of this folder.
#include "bindings/convert.hpp"

namespace tokexp {

namespace py = pybind11;

// clang-format off
namespace actions { void bind(py::module_ module); }
namespace adjacent { void bind(py::module_ module); }
namespace bias { void bind(py::module_ module); }
namespace runtime { void bind(py::module_ module); }
namespace set_bpe { void bind(py::module_ module); }
namespace text { void bind(py::module_ module); }
// clang-format on

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator([](std::exception_ptr failure) {
    try {
      if (failure) std::rethrow_exception(failure);
    } catch (const InputError& error) {
      py::set_error(py::module_::import("tokexp.errors").attr("InputError"), error.what());
    }
  });
  runtime::bind(module.def_submodule("runtime"));
  actions::bind(module.def_submodule("actions"));
  adjacent::bind(module.def_submodule("adjacent"));
  set_bpe::bind(module.def_submodule("set_bpe"));
  text::bind(module.def_submodule("text"));
  bias::bind(module.def_submodule("bias"));
}

}  // namespace tokexp

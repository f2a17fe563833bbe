#include <pybind11/pybind11.h>

#include "core/build_info.hpp"
#include "core/parallel.hpp"

PYBIND11_MODULE(runtime, module) {
  module.attr("COMPILER") = tokexp::compiler_name();
  module.attr("HAS_OPENMP") = tokexp::kHasOpenMp;
  module.def("team_size", [](int threads) { return tokexp::run_team(threads, [](int, int) {}); });
}

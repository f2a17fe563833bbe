#include "bindings/convert.hpp"
#include "core/parallel.hpp"

namespace tokexp::runtime {

void bind(pybind11::module_ module) {
  unpin_caller();  // before other libraries start threads or processes, which would inherit the pin
#ifdef __clang__
  module.attr("COMPILER") = "clang " __clang_version__;
#else
  module.attr("COMPILER") = "gcc " __VERSION__;
#endif
  module.attr("HAS_OPENMP") = has_openmp();
  module.def("is_forked", is_forked);
  module.def("unpin_caller", unpin_caller);
  module.def("team_size", [](int threads) { return run_team(threads, [](int) {}); });
}

}  // namespace tokexp::runtime

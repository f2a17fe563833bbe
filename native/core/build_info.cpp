#include "core/build_info.hpp"

namespace tokexp {

const char* compiler_name() {
#ifdef __clang__
  return "clang " __clang_version__;
#else
  return "gcc " __VERSION__;
#endif
}

}  // namespace tokexp

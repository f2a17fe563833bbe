#pragma once

#include <sstream>
#include <stdexcept>

namespace tokexp {

// A mistake in the caller's data or arguments. Python sees it as tokexp.InputError.
struct InputError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw InputError(message.str());
}

}  // namespace tokexp

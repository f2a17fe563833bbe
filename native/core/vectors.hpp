// Vector code, chosen at run time. A kernel is written once, in plain C++, and compiled for each kind of processor.
#pragma once

#include <cstdlib>

namespace tokexp {

#if defined(__x86_64__)

// Setting the environment variable TOKEXP_PORTABLE makes every processor take the portable path.
inline bool has_wide_vectors() {
  static const bool wide =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && std::getenv("TOKEXP_PORTABLE") == nullptr;
  return wide;
}

template <class Kernel>
__attribute__((target("avx2,bmi,bmi2,popcnt"), flatten)) void run_wide(Kernel& kernel) {
  kernel();
}

// Only what the compiler can inline into `kernel` gets the wider instructions.
template <class Kernel>
void vectorized(Kernel&& kernel) {
  has_wide_vectors() ? run_wide(kernel) : kernel();
}

#else

inline bool has_wide_vectors() { return false; }

template <class Kernel>
void vectorized(Kernel&& kernel) {
  kernel();
}

#endif

}  // namespace tokexp

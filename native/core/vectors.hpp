// Vector code, chosen at run time. A kernel is written once, in plain C++, and compiled for each kind of processor.
#pragma once

#include <cstdint>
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

// Calls visit(index) for each index below `count` that passes a test on 32-bit values. Inside vectorized(), vector
// compares find them, so it costs little when few pass, and no mispredicted branch when many do.
template <class Test, class Visit>
void for_each_where(size_t count, Test test, Visit visit) {
  const auto visit_run = [&](size_t first, uint32_t length) {
    uint32_t passed = 0;
    for (uint32_t at = 0; at < length; ++at) passed |= static_cast<uint32_t>(test(first + at)) << at;
    for (; passed; passed &= passed - 1) visit(first + __builtin_ctz(passed));
  };
  size_t first = 0;
  for (; first + 32 <= count; first += 32) visit_run(first, 32);
  visit_run(first, static_cast<uint32_t>(count - first));
}

}  // namespace tokexp

// A vector for big working arrays.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace tokexp::adjacent {

// Leaves new elements unwritten, so that the threads that fill an array also share its page faults. Asks for huge
// pages, because merges jump through the whole corpus.
template <class T>
struct UnfilledAllocator : std::allocator<T> {
  template <class U>
  struct rebind {
    using other = UnfilledAllocator<U>;
  };

  T* allocate(size_t count) {
    T* memory = std::allocator<T>::allocate(count);
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHugePage = 2 << 20;
    const uintptr_t start = (reinterpret_cast<uintptr_t>(memory) + kHugePage - 1) / kHugePage * kHugePage;
    const uintptr_t end = reinterpret_cast<uintptr_t>(memory + count) / kHugePage * kHugePage;
    if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
#endif
    return memory;
  }

  void construct(T*) {}
  void construct(T* place, const T& value) { *place = value; }
};

template <class T>
using Unfilled = std::vector<T, UnfilledAllocator<T>>;

}  // namespace tokexp::adjacent

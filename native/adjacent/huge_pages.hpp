// Working arrays that are read at random places, where one fault and one TLB entry can serve 512 ordinary pages.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

namespace tokexp::adjacent {

// Unlike a BigVector, an array takes whole huge pages from the heap, from half a page up. That suits tables of a few
// megabytes that are regrown often: with BigVector, training on text takes a tenth longer.
template <class T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>&) {}

  T* allocate(size_t count) {
    if (!is_large(count)) return std::allocator<T>().allocate(count);
    const size_t bytes = (count * sizeof(T) + kHugePage - 1) / kHugePage * kHugePage;
    void* memory = ::operator new (bytes, std::align_val_t{kHugePage});
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, size_t count) {
    if (!is_large(count)) return std::allocator<T>().deallocate(memory, count);
    ::operator delete (memory, std::align_val_t{kHugePage});
  }

  bool operator==(const HugePageAllocator&) const { return true; }
  bool operator!=(const HugePageAllocator&) const { return false; }

 private:
  static constexpr size_t kHugePage = 2 << 20;

  static bool is_large(size_t count) { return count * sizeof(T) >= kHugePage / 2; }
};

// Leaves new elements unwritten, so that the threads that fill an array also share its page faults.
template <class T>
struct UnfilledAllocator : HugePageAllocator<T> {
  using HugePageAllocator<T>::HugePageAllocator;

  void construct(T*) {}
  void construct(T* place, const T& value) { *place = value; }
};

template <class T>
using Unfilled = std::vector<T, UnfilledAllocator<T>>;

}  // namespace tokexp::adjacent

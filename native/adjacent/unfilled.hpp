// A vector for big working arrays.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>
#include <new>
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
    if (!is_large(count)) return std::allocator<T>::allocate(count);
    void* memory = ::operator new(whole_pages(count), std::align_val_t{kHugePage});
#ifdef MADV_HUGEPAGE
    madvise(memory, whole_pages(count), MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, size_t count) {
    if (!is_large(count)) return std::allocator<T>::deallocate(memory, count);
    ::operator delete(memory, std::align_val_t{kHugePage});
  }

  void construct(T*) {}
  void construct(T* place, const T& value) { *place = value; }

 private:
  static constexpr size_t kHugePage = 2 << 20;

  static bool is_large(size_t count) { return count * sizeof(T) >= kHugePage / 2; }
  static size_t whole_pages(size_t count) { return (count * sizeof(T) + kHugePage - 1) / kHugePage * kHugePage; }
};

template <class T>
using Unfilled = std::vector<T, UnfilledAllocator<T>>;

}  // namespace tokexp::adjacent

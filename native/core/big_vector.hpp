#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

namespace tokexp {

// For arrays of many megabytes that are read at random places. They get huge pages where the system has them, which
// spares most misses in address translation, and they go back to the system as soon as they are freed.
template <class T>
struct BigAllocator {
  using value_type = T;

#if defined(__SANITIZE_ADDRESS__)
  static constexpr size_t kLeastMapped = ~size_t{0};  // the sanitizer guards only what comes from the heap
#else
  static constexpr size_t kLeastMapped = size_t{2} << 20;
#endif

  BigAllocator() = default;
  template <class Other>
  BigAllocator(const BigAllocator<Other>&) {}

  T* allocate(size_t count) {
    if (count * sizeof(T) < kLeastMapped) return std::allocator<T>().allocate(count);
    void* memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(memory, count * sizeof(T), MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, size_t count) {
    if (count * sizeof(T) < kLeastMapped) return std::allocator<T>().deallocate(memory, count);
    munmap(memory, count * sizeof(T));
  }

  bool operator==(const BigAllocator&) const { return true; }
  bool operator!=(const BigAllocator&) const { return false; }
};

template <class T>
using BigVector = std::vector<T, BigAllocator<T>>;

}  // namespace tokexp

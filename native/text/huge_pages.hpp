// An allocator for hash tables, whose probes land on every page.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

namespace tokexp::text {

// One fault and one TLB entry then serve 512 ordinary pages. Arrays under half a huge page are allocated as usual.
template <class T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <class U>
  HugePageAllocator(const HugePageAllocator<U>&) {}

  T* allocate(size_t count) {
    const size_t unit = alignment(count), bytes = (count * sizeof(T) + unit - 1) / unit * unit;
    void* memory = ::operator new(bytes, std::align_val_t{unit});
#ifdef MADV_HUGEPAGE
    if (unit == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, size_t count) { ::operator delete(memory, std::align_val_t{alignment(count)}); }

  bool operator==(const HugePageAllocator&) const { return true; }
  bool operator!=(const HugePageAllocator&) const { return false; }

 private:
  static constexpr size_t kHugePage = 2 << 20, kCacheLine = 64;

  static size_t alignment(size_t count) { return count * sizeof(T) < kHugePage / 2 ? kCacheLine : kHugePage; }
};

}  // namespace tokexp::text

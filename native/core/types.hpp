#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tokexp {

using Token = int32_t;

// A borrowed array.
template <class T>
struct Span {
  T* data = nullptr;
  size_t size = 0;

  T& operator[](size_t index) const { return data[index]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
};

// One row of the merge table. `offset` is unused by adjacent rules.
struct Merge {
  Token left;
  Token right;
  int32_t offset;
  int64_t count;
  int64_t gain;
};

// Sequences back to back: sequence i is ids[ends[i - 1] : ends[i]].
struct IdSequences {
  std::vector<Token> ids;
  std::vector<int64_t> ends;
};

}  // namespace tokexp

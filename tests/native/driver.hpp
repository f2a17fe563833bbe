// What the fuzz and race programs share.
#pragma once

#include <cstdlib>
#include <vector>

#include "core/types.hpp"

template <class T>
tokexp::Span<const T> view(const std::vector<T>& values) {
  return {values.data(), values.size()};
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

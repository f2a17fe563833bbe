// How integer levels of any size are written with a few bins.
//
// A column has `width` ordinary bins for the levels from `low` on, then kJumpDigits jump digits, then, if `line` is
// set, the stop bin. A row that holds a jump digit goes on in the next row; the first row without one ends the step.
// A column's level is the sum of its ordinary levels in those rows, plus width times the number that its digits spell.
// So every bin means something everywhere, and only the number of rows can be wrong.
// Levels wrap around at 64 bits, so that no stream can overflow.
#pragma once

#include <cstdint>
#include <vector>

#include "core/types.hpp"

namespace tokexp::actions {

inline constexpr int32_t kAbsent = -1;
inline constexpr int kJumpDigits = 4;
inline constexpr int kMaxJumpRows = 32;  // enough for any 64-bit number

// Sequences of rows, back to back.
template <class T>
struct Rows {
  Span<const T> values;
  Span<const int64_t> ends;
  size_t columns;

  int64_t start(size_t sequence) const { return sequence ? ends[sequence - 1] : 0; }
  const T* row(int64_t index) const { return values.data + static_cast<size_t>(index) * columns; }
  void check() const;
};

template <class T>
struct OwnedRows {
  std::vector<T> values;
  std::vector<int64_t> ends;
};

class Alphabet {
 public:
  // With line > 0 (one column only) levels come in lines of that many, and the stop bin stands for the zeros up
  // to the end of a line.
  Alphabet(std::vector<int32_t> low, std::vector<int32_t> width, int32_t line);

  size_t columns() const { return low_.size(); }
  int32_t line() const { return line_; }
  int32_t bins(size_t column) const { return width_[column] + kJumpDigits + (line_ > 0); }
  int32_t zero(size_t column) const { return -low_[column]; }
  bool is_ordinary(size_t column, int32_t bin) const { return bin < width_[column]; }
  bool is_stop(size_t column, int32_t bin) const { return bin == width_[column] + kJumpDigits; }
  bool is_digit(size_t column, int32_t bin) const { return !is_ordinary(column, bin) && !is_stop(column, bin); }

  void require_bins(const std::vector<int32_t>& bins) const;

  // `active` is [sequences, columns]. With `trim`, the stop bin is used where there is one.
  OwnedRows<int32_t> spell(const Rows<int64_t>& levels, Span<const bool> active, bool trim) const;

  // Absent cells give level 0. With steps > 0, every sequence must hold just that many rows of levels.
  OwnedRows<int64_t> read(const Rows<int32_t>& cells, int64_t steps) const;

 private:
  void spell_step(const int64_t* levels, const bool* active, std::vector<int32_t>& cells) const;

  std::vector<int32_t> low_, width_;
  int32_t line_;
};

}  // namespace tokexp::actions

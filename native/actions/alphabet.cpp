#include "actions/alphabet.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace tokexp::actions {
namespace {

constexpr int32_t kMaxWidth = 1 << 24;

// Jumps 0, -1, 1, -2, ... are numbered 0, 1, 2, 3, ...
uint64_t number_of(int64_t jump) { return (static_cast<uint64_t>(jump) << 1) ^ (jump < 0 ? ~uint64_t{0} : 0); }
uint64_t jump_of(uint64_t number) { return (number >> 1) ^ (number & 1 ? ~uint64_t{0} : 0); }

struct Split {
  uint64_t number;
  int32_t bin;
};

Split split(int64_t level, int32_t low, int32_t width) {
  const auto offset = static_cast<int64_t>(static_cast<uint64_t>(level) - static_cast<uint64_t>(int64_t{low}));
  if (offset >= 0 && offset < width) return {0, static_cast<int32_t>(offset)};
  const int64_t rest = offset % width;
  return {number_of(offset / width - (rest < 0)), static_cast<int32_t>(rest < 0 ? rest + width : rest)};
}

// Digits are bijective: they stand for 1 to kJumpDigits, so 0 has none and no number has two spellings.
size_t digit_count(uint64_t number) {
  size_t count = 0;
  for (; number; number = (number - 1) / kJumpDigits) ++count;
  return count;
}

}  // namespace

template <class T>
void Rows<T>::check() const {
  int64_t previous = 0;
  for (const int64_t end : ends) {
    if (end <= previous) refuse("A sequence has no steps. Give at least one.");
    previous = end;
  }
  if (!columns || values.size % columns || values.size / columns != static_cast<uint64_t>(previous)) {
    refuse("The sequences end at row ", previous, ", which does not fit ", values.size, " values in ", columns,
           " columns.");
  }
}

template struct Rows<int32_t>;
template struct Rows<int64_t>;
template struct Rows<double>;

Alphabet::Alphabet(std::vector<int32_t> low, std::vector<int32_t> width, int32_t line)
    : low_(std::move(low)), width_(std::move(width)), line_(line) {
  bool is_sound = !low_.empty() && low_.size() == width_.size() && line_ >= 0 && (!line_ || low_.size() == 1);
  for (size_t column = 0; is_sound && column < columns(); ++column) {
    is_sound = width_[column] > 0 && width_[column] <= kMaxWidth && low_[column] <= 0 && low_[column] > -width_[column];
  }
  if (!is_sound) refuse("The quantizer's alphabet is damaged. Restore the run folder from a copy.");
}

void Alphabet::require_bins(const std::vector<int32_t>& given) const {
  bool is_same = given.size() == columns();
  for (size_t column = 0; is_same && column < columns(); ++column) is_same = given[column] == bins(column);
  if (!is_same) refuse("The quantizer does not fit the tokenizer's alphabet. Restore the run folder from a copy.");
}

void Alphabet::spell_step(const int64_t* levels, const bool* active, std::vector<int32_t>& cells) const {
  const size_t first = cells.size();
  uint64_t largest = 0;
  for (size_t column = 0; column < columns(); ++column) {
    const Split parts = active[column] ? split(levels[column], low_[column], width_[column]) : Split{0, kAbsent};
    cells.push_back(parts.bin);
    largest = std::max(largest, parts.number);
  }
  if (!largest) return;

  const size_t extra_rows = digit_count(largest);
  cells.insert(cells.begin() + static_cast<ptrdiff_t>(first), extra_rows * columns(), kAbsent);
  for (size_t column = 0; column < columns(); ++column) {
    if (!active[column]) continue;
    uint64_t number = split(levels[column], low_[column], width_[column]).number;
    for (size_t row = extra_rows; row-- > 0;) {
      int32_t& cell = cells[first + row * columns() + column];
      cell = number ? width_[column] + static_cast<int32_t>((number - 1) % kJumpDigits) : zero(column);
      if (number) number = (number - 1) / kJumpDigits;
    }
  }
}

OwnedRows<int32_t> Alphabet::spell(const Rows<int64_t>& levels, Span<const bool> active, bool trim) const {
  levels.check();
  if (levels.columns != columns() || active.size != levels.ends.size * columns()) {
    refuse("The levels do not have the alphabet's ", columns(), " columns.");
  }
  OwnedRows<int32_t> cells;
  cells.values.reserve(levels.values.size + levels.values.size / 16);
  for (size_t sequence = 0; sequence < levels.ends.size; ++sequence) {
    const int64_t end = levels.ends[sequence];
    for (int64_t step = levels.start(sequence); step < end;) {
      const int64_t line_end = trim && line_ ? std::min(step + line_, end) : end;
      int64_t kept_end = line_end;
      while (trim && line_ && kept_end > step && *levels.row(kept_end - 1) == 0) --kept_end;
      for (; step < kept_end; ++step) spell_step(levels.row(step), &active[sequence * columns()], cells.values);
      if (kept_end < line_end) cells.values.push_back(width_[0] + kJumpDigits);
      step = line_end;
    }
    cells.ends.push_back(static_cast<int64_t>(cells.values.size() / columns()));
  }
  return cells;
}

OwnedRows<int64_t> Alphabet::read(const Rows<int32_t>& cells, int64_t steps) const {
  cells.check();
  if (cells.columns != columns() || (line_ && (steps <= 0 || steps % line_))) {
    refuse("The cells do not fit the quantizer's alphabet.");
  }
  OwnedRows<int64_t> levels;
  levels.values.reserve(cells.values.size);
  std::vector<uint64_t> sums(columns()), numbers(columns());
  for (size_t sequence = 0; sequence < cells.ends.size; ++sequence) {
    int64_t done = 0;
    int jump_rows = 0;
    for (int64_t row = cells.start(sequence); row < cells.ends[sequence]; ++row) {
      if (steps > 0 && done == steps) {
        refuse("Sequence ", sequence, " goes on after its chunk is whole. Pass the ids of one chunk.");
      }
      bool goes_on = false, stops = false;
      for (size_t column = 0; column < columns(); ++column) {
        const int32_t bin = cells.row(row)[column];
        if (bin == kAbsent) continue;
        if (bin < 0 || bin >= bins(column))
          refuse("Sequence ", sequence, ", row ", row, ": there is no bin ", bin, ".");
        if (is_ordinary(column, bin)) {
          sums[column] += static_cast<uint64_t>(int64_t{bin} + low_[column]);
        } else if (is_stop(column, bin)) {
          stops = true;
        } else {
          numbers[column] = numbers[column] * kJumpDigits + static_cast<uint64_t>(bin - width_[column] + 1);
          goes_on = true;
        }
      }
      jump_rows = goes_on ? jump_rows + 1 : 0;
      if (jump_rows > kMaxJumpRows) {
        refuse("Sequence ", sequence, ", row ", row - cells.start(sequence), ": a jump goes on for more than ",
               kMaxJumpRows, " rows. Sample under allowed_next.");
      }
      if (goes_on) continue;
      for (size_t column = 0; column < columns(); ++column) {
        const uint64_t jump = jump_of(std::exchange(numbers[column], 0)) * static_cast<uint64_t>(width_[column]);
        levels.values.push_back(static_cast<int64_t>(std::exchange(sums[column], 0) + jump));
      }
      for (++done; stops && done % line_; ++done) levels.values.push_back(0);
    }
    if (jump_rows) refuse("Sequence ", sequence, " ends inside a jump: ids are missing at its end.");
    if (done < steps) {
      refuse("Sequence ", sequence, " ends after ", done, " of a chunk's ", steps,
             " rows: ids are missing at its end.");
    }
    levels.ends.push_back(static_cast<int64_t>(levels.values.size() / columns()));
  }
  return levels;
}

}  // namespace tokexp::actions

#include "actions/target.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace tokexp::actions {
namespace {

constexpr double kMaxDrift = 256;
constexpr int64_t kMaxStride = 1 << 16;
constexpr int kMaxBeam = 1 << 12;

}  // namespace

void SearchOptions::check() const {
  const bool is_sound = order >= 0 && order <= 2 && radius >= 0.5 && weight >= 0 && std::isfinite(weight) &&
                        stride >= 0 && stride <= kMaxStride && period >= 0 && beam >= 1 && beam <= kMaxBeam &&
                        margin >= 0 && (order == 0 || std::isfinite(radius));
  if (!is_sound) refuse("The options of the search are out of range.");
}

Target::Target(const Rows<int32_t>& cells, const Rows<double>& residuals, size_t sequence, const Alphabet& alphabet,
               const SearchOptions& options)
    : rank(cells.columns, -1), order(options.order) {
  const int64_t first_row = cells.start(sequence), end_row = cells.ends[sequence];
  for (size_t column = 0; column < cells.columns; ++column) {
    if (cells.row(first_row)[column] != kAbsent) rank[column] = static_cast<int32_t>(width++);
  }
  if (!width) refuse("Sequence ", sequence, " has no active dimension.");
  if (order) stride = options.stride ? static_cast<size_t>(options.stride) : width;
  const double radius = std::min(options.radius, kMaxDrift);
  const int64_t first_step = residuals.start(sequence), steps = residuals.ends[sequence] - first_step;

  slots.reserve(static_cast<size_t>(end_row - first_row) * width);
  int64_t step = 0;
  for (int64_t row = first_row; row < end_row; ++row) {
    const int32_t* bins = cells.row(row);
    bool jumps = false, stops = false;
    for (size_t column = 0; column < cells.columns; ++column) {
      const bool is_sound =
          rank[column] < 0 ? bins[column] == kAbsent : bins[column] >= 0 && bins[column] < alphabet.bins(column);
      if (!is_sound || step >= steps) refuse("Sequence ", sequence, ": the cells do not fit the alphabet.");
      jumps |= alphabet.is_digit(column, bins[column]);
      stops |= alphabet.is_stop(column, bins[column]);
    }
    for (size_t column = 0; column < cells.columns; ++column) {
      if (rank[column] < 0) continue;
      const bool is_first = options.period && levels % options.period == 0;
      Slot slot{levels, static_cast<int32_t>(column), bins[column], 0, 0, 0, jumps || stops, is_first};
      const double residual = residuals.row(first_step + step)[column];
      if (!slot.is_fixed && std::abs(residual) <= 1) {
        slot.residual = static_cast<float>(residual);
        slot.low = static_cast<int16_t>(std::min(0.0, std::ceil(residual - radius)));
        slot.high = static_cast<int16_t>(std::max(0.0, std::floor(residual + radius)));
      }
      slots.push_back(slot);
      levels += !slot.is_fixed;
    }
    if (!jumps) step += stops ? alphabet.line() - step % alphabet.line() : 1;
  }
  if (step != steps || (slots.back().is_fixed && !alphabet.is_stop(slots.back().column, slots.back().bin))) {
    refuse("Sequence ", sequence, ": the cells and the residuals differ in length.");
  }
}

}  // namespace tokexp::actions

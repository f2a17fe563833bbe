#include "actions/codebook.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/error.hpp"
#include "core/vectors.hpp"

namespace tokexp::actions {
namespace {

constexpr size_t kLanes = 16;  // a compiler may not reorder a reduction of doubles, so these are kept apart by hand

// As numpy.rint, in a form that needs no rounding instruction.
double round_to_even(double value) {
  constexpr double kShift = 0x1.8p52;
  return (value + kShift) - kShift;
}

// One entry of weights @ rows, for kAxes rows of `length`.
double weighted_column(const double* weights, const float* rows, size_t length, size_t column) {
  double sum = weights[0] * rows[column];
  for (size_t row = 1; row < Codebook::kAxes; ++row) sum += weights[row] * rows[row * length + column];
  return sum;
}

// Folds term(0) to term(length - 1), starting from 0.
template <class Term, class Fold>
double fold_in_lanes(size_t length, Term term, Fold fold) {
  double lanes[kLanes] = {}, result = 0;
  size_t index = 0;
  for (; index + kLanes <= length; index += kLanes) {
#pragma GCC unroll 1
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = fold(lanes[lane], term(index + lane));
  }
  for (; index < length; ++index) result = fold(result, term(index));
  for (const double lane : lanes) result = fold(result, lane);
  return result;
}

}  // namespace

Codebook::Codebook(Span<const float> axes, Span<const float> centres, size_t places)
    : places_(places), axes_(axes.begin(), axes.end()), centres_(centres.begin(), centres.end()) {
  const size_t rows = places * kAxes;
  if (!places || places > axes.size || !centres.size || axes.size % rows || centres.size % rows) {
    refuse("The axes and centres do not make a codebook of ", places, " places.");
  }
  rank_ = axes.size / rows, pairs_ = centres.size / rows;
  half_norms_.resize(places * pairs_);
  searched_.assign(places, 1);
  for (size_t row = 0; row < rows; ++row) {
    const size_t place = row / kAxes;
    for (size_t pair = 0; pair < pairs_; ++pair) {
      const double value = centres[row * pairs_ + pair];
      half_norms_[place * pairs_ + pair] += value * value / 2;
      if (value != 0) searched_[place] = std::max(searched_[place], pair + 1);
    }
  }
}

// Of equally near centres the lowest id wins. Pair 0 is zero, so no best gain is negative.
inline int32_t Codebook::nearest(size_t place, const double* __restrict point, double* __restrict gains) const {
  const float* centres = &centres_[place * kAxes * pairs_];
  const double* half_norms = &half_norms_[place * pairs_];
  const size_t count = searched_[place];
  for (size_t pair = 0; pair < count; ++pair) {
    gains[pair] = std::abs(weighted_column(point, centres, pairs_, pair)) - half_norms[pair];
  }
  const double most = fold_in_lanes(
      count, [&](size_t pair) { return gains[pair]; }, [](double left, double right) { return std::max(left, right); });
  const size_t pair = static_cast<size_t>(std::find(gains, gains + count, most) - gains) % count;
  return static_cast<int32_t>(2 * pair + (weighted_column(point, centres, pairs_, pair) < 0));
}

inline void Codebook::encode_one(double* __restrict residual, double* __restrict gains, int32_t* ids) const {
  for (size_t place = 0; place < places_; ++place) {
    const float* axes = &axes_[place * kAxes * rank_];
    double point[kAxes], centre[kAxes];
    for (size_t axis = 0; axis < kAxes; ++axis) {
      const auto product = [&](size_t index) { return axes[axis * rank_ + index] * residual[index]; };
      point[axis] = round_to_even(fold_in_lanes(rank_, product, std::plus<>()));
    }
    const int32_t id = ids[place] = nearest(place, point, gains);
    for (size_t axis = 0; axis < kAxes; ++axis) {
      centre[axis] = (id % 2 ? -1.0 : 1.0) * centres_[(place * kAxes + axis) * pairs_ + static_cast<size_t>(id / 2)];
    }
    for (size_t index = 0; index < rank_; ++index) {
      residual[index] -= round_to_even(weighted_column(centre, axes, rank_, index));
    }
  }
}

std::vector<int32_t> Codebook::encode(Span<const double> coordinates) const {
  const size_t count = coordinates.size / rank_;
  std::vector<int32_t> ids(count * places_);
  std::vector<double> residual(rank_), gains(pairs_);
  for (size_t chunk = 0; chunk < count; ++chunk) {
    std::copy_n(&coordinates[chunk * rank_], rank_, residual.begin());
    vectorized([&] { encode_one(residual.data(), gains.data(), &ids[chunk * places_]); });
  }
  return ids;
}

}  // namespace tokexp::actions

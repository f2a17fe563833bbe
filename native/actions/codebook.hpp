// The encoder of the quantizer `ordered`. src/tokexp/actions/quantizers/codebook.py describes it, and gives the same
// ids with numpy alone.
//
// Every number is a small multiple of a power of two, so all sums are exact in a double and their order is free.
#pragma once

#include <cstdint>
#include <vector>

#include "core/types.hpp"

namespace tokexp::actions {

class Codebook {
 public:
  static constexpr size_t kAxes = 8;

  // axes is [places, kAxes, rank], and centres [places, kAxes, pairs].
  Codebook(Span<const float> axes, Span<const float> centres, size_t places);

  size_t places() const { return places_; }
  size_t rank() const { return rank_; }

  // From [chunks, rank] to [chunks, places].
  std::vector<int32_t> encode(Span<const double> coordinates) const;

 private:
  void encode_one(double* residual, double* gains, int32_t* ids) const;
  int32_t nearest(size_t place, const double* point, double* gains) const;

  size_t places_, rank_, pairs_;
  std::vector<float> axes_, centres_;
  std::vector<double> half_norms_;  // [places, pairs]
  std::vector<size_t> searched_;    // at each place, the pairs before the zeros that pad it
};

}  // namespace tokexp::actions

// What a search must approximate, stated as changes to the plainly quantized cells.
//
// Writing a bin `change` above the plain one moves the decoded value by that many grid spacings, and with differences
// of order 1 or 2 it moves the dimension's later values too. That move is the drift. It is a small number however
// large the levels are, so a search never looks inside a jump: it keeps the jump rows as they are.
#pragma once

#include <cstdint>
#include <vector>

#include "actions/alphabet.hpp"

namespace tokexp::actions {

struct SearchOptions {
  int order;       // of the differences
  double radius;   // the largest error, in grid spacings; infinite if only its cost limits it
  double weight;   // the tokens that a squared grid spacing of error is worth
  int64_t stride;  // levels from one of a dimension to its next; 0 for the number of active columns
  int64_t period;  // if not 0, a new dimension begins after this many levels
  int beam;        // how many partial sequences are kept side by side
  double margin;   // a partial sequence that is this many tokens worse than a longer one is dropped

  void check() const;
};

struct Drift {
  int32_t offset = 0, velocity = 0;

  bool operator==(const Drift& other) const { return offset == other.offset && velocity == other.velocity; }
};

// One active cell.
struct Slot {
  int64_t level;  // how many levels come before it
  int32_t column, bin;
  float residual;     // the true value less the plainly decoded one, in grid spacings
  int16_t low, high;  // the drifts allowed
  bool is_fixed;      // it is in a jump row or a stop, and holds no level of its own
  bool is_first;      // of its dimension

  // The squared error that a drift adds.
  double excess(int32_t offset) const { return offset * (offset - 2.0 * residual); }
};

struct Target {
  // `residuals` has a row for each step. NaN marks a value that must not move.
  Target(const Rows<int32_t>& cells, const Rows<double>& residuals, size_t sequence, const Alphabet& alphabet,
         const SearchOptions& options);

  // A slot's drift if its bin stays, given the drift `stride` levels earlier.
  Drift carried(const Slot& slot, Drift before) const {
    if (order == 0 || slot.is_first) return {};
    return {before.offset + before.velocity, before.velocity};
  }
  Drift changed(Drift drift, int32_t change) const {
    return {drift.offset + change, order == 2 ? drift.velocity + change : 0};
  }

  std::vector<Slot> slots;    // in row-major order
  std::vector<int32_t> rank;  // of each column among the active ones, or -1
  size_t width = 0;           // active columns
  size_t stride = 0;          // 0 for order 0, which carries nothing
  int64_t levels = 0;
  int order;
};

}  // namespace tokexp::actions

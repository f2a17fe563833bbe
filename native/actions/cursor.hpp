// Which tokens may come next, so that a sequence can still be finished with just the asked number of steps.
//
// Every atom is a token, so a hole can be filled with any bin. A token is therefore allowed if it lies on free active
// cells from the first free one on, and if the rows touched so far can be read as at most the asked number of steps.
// A row with holes may still become a jump row, which is no step; making as many of them jump rows as the limit on a
// jump's length allows gives the fewest steps.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "actions/alphabet.hpp"
#include "actions/shapes.hpp"

namespace tokexp::actions {

class Cursor {
 public:
  // Without an alphabet, every row is a step.
  Cursor(std::shared_ptr<const Shapes> shapes, std::shared_ptr<const Alphabet> alphabet, Span<const bool> active,
         int64_t steps);

  bool is_done() const { return done_ == steps_; }
  Token vocab_size() const { return shapes_->size(); }
  void allowed(Span<bool> mask) const;
  void push(Token token);  // refuses one that is not allowed, and is then unchanged

 private:
  struct Row {
    size_t filled = 0;
    bool jumps = false, stops = false;
  };

  size_t slot_of(const ShapeCell& cell) const;
  bool fits(Span<const ShapeCell> cells) const;
  bool can_finish(Span<const ShapeCell> cells) const;
  void add(Row& row, const ShapeCell& cell) const;
  int64_t after(int64_t done, const Row& row) const;

  std::shared_ptr<const Shapes> shapes_;
  std::shared_ptr<const Alphabet> alphabet_;
  std::vector<size_t> columns_;  // the active ones
  std::vector<int32_t> rank_;    // of each column among them, or -1
  int64_t steps_, done_ = 0, pushed_ = 0;
  int64_t jump_rows_ = 0;      // at the end of the whole rows
  std::vector<Row> rows_;      // from the first that is not whole to the last touched
  std::vector<bool> covered_;  // their active cells
  size_t frontier_ = 0;        // the first of those that is free
};

}  // namespace tokexp::actions

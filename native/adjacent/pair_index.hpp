// The pairs that training keeps track of: their counts, and where they occur.
#pragma once

#include <algorithm>
#include <cstdint>

#include "adjacent/layout.hpp"
#include "adjacent/pair_map.hpp"
#include "core/error.hpp"

namespace tokexp::adjacent {

using PairId = uint32_t;
inline constexpr PairId kNoPair = 0;

// All matches of a pair arise in the merge that makes its newer token. So a pair's list of positions is written once,
// and so is the small hash table in which each token finds the pairs that it is the newer token of. Everything here
// only grows at its end, and going back to a Mark forgets the tokens made since.
class PairIndex {
 public:
  struct Mark {
    size_t tokens, pairs, cells;
  };

  PairIndex() = default;

  // A match removes a token and lists at most two positions, so `slots` bounds the lists.
  explicit PairIndex(size_t slots) {
    positions_.reserve(3 * slots);
    const size_t likely_pairs = std::min<size_t>(slots / 2, 1 << 20);
    pairs_.reserve(likely_pairs);
    cells_.reserve(3 * likely_pairs);
    pairs_.push_back({0, ~PairKey{0}, 0});
  }

  // Appends a pair with room for `matches` positions. find() knows it after enter().
  PairId add(PairKey key, int64_t count, Position matches) {
    if (pairs_.size() == ~PairId{0}) refuse("There are too many distinct pairs. Raise tokenizer.min_count.");
    pairs_.push_back({count, key, pairs_.back().end + matches});
    positions_.resize(pairs_.back().end);
    return static_cast<PairId>(pairs_.size() - 1);
  }

  // Appends the table of the next token, with room for this many pairs.
  void add_token(size_t pairs) {
    const size_t cells = pairs == 0 ? 1 : size_t{4} << (63 - __builtin_clzll(pairs));
    tables_.push_back({cells_.size(), cells - 1});
    cells_.resize(cells_.size() + cells, kNoPair);
  }

  void enter(PairId pair) { cells_[cell_of(pairs_[pair].key)] = pair; }
  PairId find(PairKey key) const { return cells_[cell_of(key)]; }

  PairId end() const { return static_cast<PairId>(pairs_.size()); }
  PairKey key(PairId pair) const { return pairs_[pair].key; }
  int64_t count(PairId pair) const { return pairs_[pair].count; }
  void change_count(PairId pair, int64_t change) { pairs_[pair].count += change; }

  // Rising slots of the left token. All were matches when they were listed. The lists of later pairs follow directly.
  Span<const Position> positions(PairId pair) const {
    return {positions_.data() + pairs_[pair - 1].end, pairs_[pair].end - pairs_[pair - 1].end};
  }
  Position* positions_to_fill(PairId pair) { return positions_.data() + pairs_[pair - 1].end; }

  void prefetch(PairId pair) const { __builtin_prefetch(&pairs_[pair - 1].end); }

  Mark mark() const { return {tables_.size(), pairs_.size(), cells_.size()}; }

  void go_back(const Mark& mark) {
    tables_.resize(mark.tokens);
    pairs_.resize(mark.pairs);
    cells_.resize(mark.cells);
    positions_.resize(pairs_.back().end);
  }

  static Token owner(PairKey key) { return std::max(left_of(key), right_of(key)); }

 private:
  struct Pair {
    int64_t count;
    PairKey key;
    size_t end;  // of its positions
  };

  struct Table {
    size_t first_cell;
    size_t mask;
  };

  size_t cell_of(PairKey key) const {
    const Table& table = tables_[owner(key)];
    for (size_t probe = scramble(key) >> 38;; ++probe) {
      const size_t cell = table.first_cell + (probe & table.mask);
      if (cells_[cell] == kNoPair || pairs_[cells_[cell]].key == key) return cell;
    }
  }

  Unfilled<Pair> pairs_;
  Unfilled<Position> positions_;
  Unfilled<Table> tables_;  // by token
  Unfilled<PairId> cells_;
};

// Which pairs are worth keeping. A pair's count only falls, so one below the floor can be forgotten until the best
// count has fallen below the floor too.
struct Admission {
  int64_t floor = 1;
  int64_t max_atoms = 0;
  std::vector<int64_t> atoms;  // by token

  bool fits(Token left, Token right) const { return atoms[left] + atoms[right] <= max_atoms; }
};

}  // namespace tokexp::adjacent

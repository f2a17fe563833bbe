// Counts every pair of a fresh layout, and lists where the frequent ones occur.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "adjacent/layout.hpp"
#include "adjacent/pair_map.hpp"

namespace tokexp::adjacent {

struct Pair {
  int64_t count = 0;
  // Rising slots of the left token. All were matches when the list was made, and no new match can ever arise.
  Span<const Position> positions;
};

// The pairs that training keeps track of. A pair's count only falls, so one below the floor can be forgotten until the
// best count has fallen below the floor too.
struct PairIndex {
  int64_t floor = 1;
  int64_t max_atoms = 0;
  std::vector<int64_t> atoms;  // by token
  PairMap<Pair> pairs;
  std::vector<std::shared_ptr<const Position[]>> lists;  // what the pairs point into; copies share them

  bool fits(PairKey key) const { return atoms[left_of(key)] + atoms[right_of(key)] <= max_atoms; }

  Position* add_list(size_t size) {
    const std::shared_ptr<Position[]> list(new Position[size]);
    lists.push_back(list);
    return list.get();
  }
};

// Fills index.pairs, which must be empty. Each token of `layout` must have one slot.
void take_census(const Layout& layout, PairIndex& index, Team& team);

}  // namespace tokexp::adjacent

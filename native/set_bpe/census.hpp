#pragma once

#include <vector>

#include "core/crew.hpp"
#include "set_bpe/rule_book.hpp"
#include "set_bpe/shard.hpp"

namespace tokexp::set_bpe {

struct Census {
  Rank floor;
  Unfilled<Rank> rules;  // all that rank at or above the floor
};

// Counts every rule, a token at a time, so that one small array holds the counters and threads share nothing.
// The floor is raised from `least_count` as far as needed to keep about `capacity` rules, and never more than twice
// that. `instances` says how often each token is live.
Census take_census(const Shards& shards, const Vocabulary& vocabulary, const std::vector<int64_t>& instances,
                   Neighbourhood around, uint32_t least_count, size_t capacity, Crew& crew);

}  // namespace tokexp::set_bpe

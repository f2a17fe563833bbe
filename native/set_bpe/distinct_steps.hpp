// Equal steps get equal spatial merges, so the spatial stage keeps one of each kind, with a weight.
#pragma once

#include <cstdint>
#include <vector>

#include "core/crew.hpp"
#include "set_bpe/corpus.hpp"

namespace tokexp::set_bpe {

struct DistinctSteps {
  std::vector<uint32_t> steps;  // the first of each kind
  std::vector<uint32_t> weights;
};

// Each of `threads` finds the kinds with its share of the hashes.
DistinctSteps find_distinct_steps(const Corpus& corpus, int threads, Crew& crew);

}  // namespace tokexp::set_bpe

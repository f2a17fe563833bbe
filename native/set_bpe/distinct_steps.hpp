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

// Deals the kinds into `parts` by their hash.
std::vector<DistinctSteps> find_distinct_steps(const Corpus& corpus, int parts, Crew& crew);

}  // namespace tokexp::set_bpe

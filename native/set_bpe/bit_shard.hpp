// The temporal stage's shard for steps that hold many tokens.
#pragma once

#include <memory>

#include "set_bpe/shard.hpp"

namespace tokexp::set_bpe {

// It keeps a bit for each row and token, and counts by adding whole rows of bits. Null where that would be no faster
// than counting the tokens one by one. The bits take at most twice the memory of the tiling's tokens.
std::unique_ptr<Shard> make_bit_shard(const Tiling& tiling, const Vocabulary& vocabulary, Neighbourhood around,
                                      Crew& crew);

}  // namespace tokexp::set_bpe

// The corpus after its spatial merges, ready to be dealt into shards of whole episodes.
#pragma once

#include <cstdint>
#include <vector>

#include "core/crew.hpp"
#include "set_bpe/corpus.hpp"
#include "set_bpe/tiling.hpp"
#include "set_bpe/vocabulary.hpp"

namespace tokexp::set_bpe {

class Replay {
 public:
  // Each episode is followed by `gap` empty rows.
  Replay(const Corpus& corpus, const Vocabulary& vocabulary, int gap, Crew& crew);

  int64_t tokens() const;

  // The episodes of each shard. There are fewer shards than wanted if episodes are few, and more if one would be
  // too large.
  std::vector<std::vector<int64_t>> deal(int wanted) const;

  // The tiling of these episodes, with a gap before the first as well.
  Tiling join(const std::vector<int64_t>& episodes) const;

 private:
  template <class Visit>
  void for_each_part(int64_t episode, Visit visit) const;
  int64_t first_row(int64_t episode) const;
  int64_t tokens_of(int64_t episode) const;

  const Corpus& corpus_;
  int gap_;

  std::vector<Tiling> pieces_;  // the rows of all episodes and gaps, cut evenly
};

}  // namespace tokexp::set_bpe

// Chooses among rules by trying each: apply it, go on greedily, add up the gains, undo.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "adjacent/corpus.hpp"
#include "adjacent/rule_queue.hpp"

namespace tokexp::adjacent {

class Rollout {
 public:
  // The index of the candidate whose trial of `depth` merges gains most, the earliest among equals. `queue` holds all
  // the kept pairs. Gives nothing if a trial needs a pair that the corpus has forgotten.
  std::optional<size_t> choose(const std::vector<Candidate>& candidates, int64_t depth, int64_t min_count,
                               Corpus& corpus, const RuleQueue& queue, Team& team);

  // The other threads' copies follow the corpus through these two.
  void note_merge(PairKey key);
  void note_census() { copies_.clear(); }

  int64_t trial_merges() const { return trial_merges_; }

 private:
  struct Copy {
    Corpus corpus;
    std::vector<PairKey> missed;  // merges that it applies before its next trial
  };

  std::vector<Copy> copies_;
  int64_t trial_merges_ = 0;
};

}  // namespace tokexp::adjacent

// The kept pairs, best first. An entry's count is an upper bound, corrected when the entry's turn comes.
#pragma once

#include <optional>
#include <queue>
#include <vector>

#include "adjacent/corpus.hpp"

namespace tokexp::adjacent {

// The best count never rises, and most pairs never get near it. So pairs wait unsorted in buckets of similar counts,
// and a bucket is sorted only when it holds the best. That also shows which merges come next, so their memory is
// fetched early.
class RuleQueue {
 public:
  // Ignores a pair below the floor.
  void push(const Candidate& candidate, const Corpus& corpus);

  // Takes out the best rule, unless it is below the floor, where a forgotten pair could be better.
  std::optional<Candidate> pop(const Corpus& corpus);

 private:
  static constexpr size_t kBuckets = 1024;

  bool open_next_bucket(const Corpus& corpus);

  std::vector<std::vector<PairId>> buckets_{kBuckets};
  size_t opened_ = kBuckets;             // this bucket and all higher ones are empty
  std::vector<Candidate> sorted_;        // what is left of the opened bucket, the best last
  std::priority_queue<Candidate> late_;  // pushed after their bucket was opened
};

}  // namespace tokexp::adjacent

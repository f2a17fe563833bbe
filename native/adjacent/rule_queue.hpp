// The kept pairs, best first. An entry's count is an upper bound, corrected when the entry comes to the top.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "adjacent/corpus.hpp"

namespace tokexp::adjacent {

class RuleQueue {
 public:
  explicit RuleQueue(std::vector<Candidate> candidates = {}) : heap_(std::move(candidates)) {
    std::make_heap(heap_.begin(), heap_.end());
  }

  void push(const Candidate& candidate) {
    heap_.push_back(candidate);
    std::push_heap(heap_.begin(), heap_.end());
  }

  // Takes out the best rule, unless it is below the floor, where a forgotten pair could be better.
  std::optional<Candidate> pop(const Corpus& corpus) {
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end());
      const Candidate bound = heap_.back(), exact{corpus.count(bound.key), bound.key};
      heap_.pop_back();
      if (exact.count == bound.count) return exact;
      if (exact.count >= corpus.floor()) push(exact);
    }
    return std::nullopt;
  }

  const std::vector<Candidate>& heap() const { return heap_; }

 private:
  std::vector<Candidate> heap_;
};

// A trial's own view of a RuleQueue, which it neither changes nor copies: it takes over an entry of that heap only once
// it has taken over the entry's parent.
class TrialQueue {
 public:
  explicit TrialQueue(const RuleQueue& base) : base_(base.heap()) {}

  void push(const Candidate& candidate) { own_.push(candidate); }

  std::optional<Candidate> pop(const Corpus& corpus) {
    const auto worse = [&](size_t one, size_t other) { return base_[one] < base_[other]; };
    for (;;) {
      const std::optional<Candidate> best = own_.pop(corpus);
      if (frontier_.empty() || (best && base_[frontier_.front()] < *best)) return best;
      if (best) own_.push(*best);
      std::pop_heap(frontier_.begin(), frontier_.end(), worse);
      const size_t taken = frontier_.back();
      frontier_.pop_back();
      own_.push(base_[taken]);
      for (size_t child = 2 * taken + 1; child < std::min(2 * taken + 3, base_.size()); ++child) {
        frontier_.push_back(child);
        std::push_heap(frontier_.begin(), frontier_.end(), worse);
      }
    }
  }

 private:
  const std::vector<Candidate>& base_;
  std::vector<size_t> frontier_ = std::vector<size_t>(base_.empty() ? 0 : 1, 0);  // a heap of indices into base_
  RuleQueue own_;
};

}  // namespace tokexp::adjacent

#include "adjacent/rule_queue.hpp"

#include <algorithm>
#include <utility>

namespace tokexp::adjacent {
namespace {

// One bucket for each count below 32, then 16 for each doubling.
size_t bucket_of(int64_t count) {
  const int dropped_bits = 59 - __builtin_clzll(count | 16);
  return 16 * dropped_bits + (count >> dropped_bits);
}

}  // namespace

void RuleQueue::push(const Candidate& candidate, const Corpus& corpus) {
  if (candidate.count < corpus.floor()) return;
  const size_t bucket = bucket_of(candidate.count);
  if (bucket >= opened_) {
    late_.push(candidate);
  } else {
    buckets_[bucket].push_back(candidate.pair);
  }
}

std::optional<Candidate> RuleQueue::pop(const Corpus& corpus) {
  while (!late_.empty() || !sorted_.empty() || open_next_bucket(corpus)) {
    const bool is_late = sorted_.empty() || (!late_.empty() && sorted_.back() < late_.top());
    const Candidate bound = is_late ? late_.top() : sorted_.back();
    is_late ? late_.pop() : sorted_.pop_back();
    if (const size_t left = sorted_.size(); !is_late && left >= 3) {
      corpus.prefetch(sorted_[left - 1].pair, sorted_[left - 2].pair, sorted_[left - 3].pair);
    }
    const Candidate exact = corpus.candidate(bound.pair);
    if (exact.count == bound.count) return exact;
    push(exact, corpus);
  }
  return std::nullopt;
}

bool RuleQueue::open_next_bucket(const Corpus& corpus) {
  while (sorted_.empty() && opened_ > 0) {
    for (const PairId pair : std::exchange(buckets_[--opened_], {})) {
      const Candidate exact = corpus.candidate(pair);
      if (bucket_of(exact.count) == opened_ && exact.count >= corpus.floor()) {
        sorted_.push_back(exact);
      } else {
        push(exact, corpus);
      }
    }
  }
  std::sort(sorted_.begin(), sorted_.end());
  return !sorted_.empty();
}

}  // namespace tokexp::adjacent

// The encoder's queue of possible merges: lowest rank first, then lowest position.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

namespace tokexp::adjacent {

// A merge nearly always leads to rules of a higher rank than its own. So matches wait unsorted in one bucket a rank,
// and the buckets are opened in turn. Only imported rules can lead back to an opened rank: those matches go to a heap.
class RankQueue {
 public:
  struct Match {
    uint32_t rank;
    uint32_t position;

    bool operator>(const Match& other) const {
      return rank != other.rank ? rank > other.rank : position > other.position;
    }
  };

  void reset(size_t rank_count) {
    for (; !filled_ranks_.empty(); filled_ranks_.pop()) newest_[filled_ranks_.top()] = kEnd;
    if (newest_.size() < rank_count) newest_.resize(rank_count, kEnd);
    blocks_.clear();
    open_.clear();
    late_ = {};
    first_closed_rank_ = 0;
  }

  void push(Match match) {
    if (match.rank < first_closed_rank_) return late_.push(match);
    uint32_t& newest = newest_[match.rank];
    if (newest == kEnd) filled_ranks_.push(match.rank);
    if (newest % kBlock == kBlock - 1) {  // full, or kEnd
      blocks_.resize(blocks_.size() + kBlock, newest);
      newest = static_cast<uint32_t>(blocks_.size() - kBlock);
    }
    blocks_[++newest] = match.position;
  }

  bool pop(Match& match) {
    if (!late_.empty() && (open_.empty() || next_open() > late_.top())) {
      match = late_.top();
      late_.pop();
      return true;
    }
    if (open_.empty() && !open_next_bucket()) return false;
    match = next_open();
    open_.pop_back();
    return true;
  }

  // A position that will come a little later, or any valid one.
  uint32_t soon() const { return open_.size() > 8 ? open_[open_.size() - 8] : 0; }

 private:
  static constexpr uint32_t kEnd = ~uint32_t{0};
  static constexpr uint32_t kBlock = 8;

  template <class T>
  using MinHeap = std::priority_queue<T, std::vector<T>, std::greater<>>;

  Match next_open() const { return {first_closed_rank_ - 1, open_.back()}; }

  bool open_next_bucket() {
    if (filled_ranks_.empty()) return false;
    const uint32_t rank = filled_ranks_.top();
    for (uint32_t at = newest_[rank]; at != kEnd; at = blocks_[at]) {
      __builtin_prefetch(blocks_.data() + std::min(blocks_[at - at % kBlock], at));
      for (; at % kBlock != 0; --at) open_.push_back(blocks_[at]);
    }
    filled_ranks_.pop();
    newest_[rank] = kEnd;
    first_closed_rank_ = rank + 1;
    if (!std::is_sorted(open_.rbegin(), open_.rend())) std::sort(open_.rbegin(), open_.rend());
    return true;
  }

  // A bucket is a chain of blocks. Each starts with the index of the last position in the block before it.
  std::vector<uint32_t> blocks_;
  std::vector<uint32_t> newest_;  // by rank: the index of its last position
  MinHeap<uint32_t> filled_ranks_;
  std::vector<uint32_t> open_;  // the positions left in the opened bucket, falling
  MinHeap<Match> late_;
  uint32_t first_closed_rank_ = 0;
};

}  // namespace tokexp::adjacent

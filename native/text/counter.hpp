// Counts the distinct words of a stream of blocks.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/monitor.hpp"
#include "text/block.hpp"
#include "text/word_table.hpp"

namespace tokexp::text {

// Distinct words back to back. Their order depends on the threads, so nothing else may depend on it.
struct WordCounts {
  std::string data;
  std::vector<int64_t> ends;
  std::vector<int64_t> counts;
};

class WordCounter {
 public:
  WordCounter(Split split, int threads);

  // The calling thread runs `meanwhile` before it joins in, so that the next block is read while this one is counted.
  void add(const Block& block, const std::function<void()>& meanwhile, Monitor& monitor);

  // The memory held now.
  size_t bytes() const;

  // Leaves the counter empty.
  WordCounts finish();

 private:
  struct alignas(64) Share {
    WordTable<int64_t> table;
  };

  Split split_;
  int threads_;
  std::vector<Share> shares_;  // one for each thread
};

}  // namespace tokexp::text

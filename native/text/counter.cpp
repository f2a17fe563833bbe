#include "text/counter.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/parallel.hpp"

namespace tokexp::text {

WordCounter::WordCounter(Split split, int threads)
    : split_(split), threads_(std::max(threads, 1)), shares_(static_cast<size_t>(threads_)) {}

void WordCounter::add(const Block& block, const std::function<void()>& meanwhile, Monitor& monitor) {
  const std::vector<Task> tasks = plan_tasks(block, split_);
  const char* const readable = block.data.data() + block.data.size();
  std::atomic<size_t> next{0};
  run_team(static_cast<int>(std::min(tasks.size() + 1, shares_.size())), [&](int member, int) {
    WordTable<int64_t>& table = shares_[member].table;
    try {
      if (member == 0) meanwhile();
      for (size_t index; (index = next++) < tasks.size(); monitor.poll()) {
        for_each_stretch(block, tasks[index], [&](std::string_view stretch, bool) {
          for_each_word(split_, stretch, [&](std::string_view word) { ++table.at(word, readable); });
        });
      }
    } catch (...) {
      next = tasks.size();
      throw;
    }
  });
}

size_t WordCounter::bytes() const {
  size_t total = 0;
  for (const Share& share : shares_) total += share.table.bytes();
  return total;
}

WordCounts WordCounter::finish() {
  // Each round folds the upper half of the tables into the lower.
  for (size_t live = shares_.size(); live > 1; live = (live + 1) / 2) {
    parallel_for(static_cast<int64_t>(live / 2), threads_, [&](int64_t index, int) {
      WordTable<int64_t>& into = shares_[index].table;
      WordTable<int64_t> from = std::exchange(shares_[live - 1 - index].table, {});
      if (from.size() > into.size()) std::swap(from, into);
      from.for_each([&](std::string_view word, int64_t count) { into.at(word, word.data()) += count; });
    });
  }
  const WordTable<int64_t> table = std::exchange(shares_[0].table, {});
  WordCounts words;
  words.ends.reserve(table.size());
  words.counts.reserve(table.size());
  table.for_each([&](std::string_view word, int64_t count) {
    words.ends.push_back(static_cast<int64_t>(words.data.append(word).size()));
    words.counts.push_back(count);
  });
  return words;
}

}  // namespace tokexp::text

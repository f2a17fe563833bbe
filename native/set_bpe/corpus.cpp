#include "set_bpe/corpus.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/vectors.hpp"

namespace tokexp::set_bpe {
namespace {

constexpr int64_t kCellsPerJob = 1 << 20;
constexpr int64_t kCellsPerTile = 1024;

void check_layout(const Corpus& corpus, const Vocabulary& vocabulary) {
  if (corpus.width != vocabulary.width()) {
    refuse("The cells have ", corpus.width, " dimensions, and there are bins for ", vocabulary.width(), ".");
  }
  if (corpus.steps > kMaxSteps) refuse("There are ", corpus.steps, " steps. Use at most ", kMaxSteps, ".");
  int64_t begin = 0;
  for (int64_t index = 0; index < corpus.episode_count(); begin = corpus.ends[index++]) {
    if (corpus.ends[index] <= begin) refuse("Episode ", index, " has no steps. The episodes' ends must rise.");
  }
  if (begin != corpus.steps) refuse("The last episode ends at step ", begin, ", and there are ", corpus.steps, ".");
}

// The lowest and highest value of each dimension, repeated over a tile of steps, so that one flat loop checks many.
template <class Value>
class ValueChecker {
 public:
  ValueChecker(const Value* values, const Vocabulary& vocabulary)
      : values_(values),
        vocabulary_(vocabulary),
        width_(vocabulary.width()),
        lowest_(kCellsPerTile / width_ * width_, 1),
        highest_(lowest_.size()) {}

  void check(int64_t index, Steps episode, Steps part) {
    follow(index, values_ + episode.begin * width_);
    const int64_t tile = static_cast<int64_t>(lowest_.size());
    for (int64_t at = part.begin * width_; at < part.end * width_; at += tile) {
      const int64_t count = std::min(tile, part.end * width_ - at);
      Value any_outside = 0;
      for (int64_t cell = 0; cell < count; ++cell) any_outside |= is_outside(at, cell);
      if (!any_outside) continue;
      for (int64_t cell = 0; cell < count; ++cell) {
        if (is_outside(at, cell)) {
          explain(index, (at + cell) / width_ - episode.begin, cell % width_, values_[at + cell]);
        }
      }
    }
  }

 private:
  bool is_outside(int64_t at, int64_t cell) const {
    return std::min(std::max(values_[at + cell], lowest_[cell]), highest_[cell]) != values_[at + cell];
  }

  // An episode's first step says which dimensions it lacks.
  void follow(int64_t index, const Value* first_step) {
    if (std::count(first_step, first_step + width_, kAbsent) == width_) {
      refuse("Episode ", index, ", step 0: every dimension is -1. At least one must be active.");
    }
    for (int dimension = 0; dimension < width_; ++dimension) {
      const bool absent = first_step[dimension] == kAbsent;
      if (lowest_[dimension] == (absent ? kAbsent : 0)) continue;
      const Token top = std::min<Token>(vocabulary_.bins(dimension) - 1, std::numeric_limits<Value>::max());
      for (size_t cell = dimension; cell < lowest_.size(); cell += width_) {
        lowest_[cell] = absent ? kAbsent : 0;
        highest_[cell] = static_cast<Value>(absent ? kAbsent : top);
      }
    }
  }

  [[noreturn]] void explain(int64_t index, int64_t step, int dimension, int value) const {
    const Token bins = vocabulary_.bins(dimension);
    if (value >= kAbsent && value < bins) {
      refuse("Episode ", index, ", step ", step, ", dimension ", dimension, ": the value is ", value,
             value == kAbsent ? ", but not at step 0" : ", but -1 at step 0",
             ". Use -1 only for a dimension that is absent through a whole episode.");
    }
    refuse("Episode ", index, ", step ", step, ", dimension ", dimension, ": ", value, " is outside the ", bins,
           " bins. Values run from 0 to ", bins - 1, ".");
  }

  const Value* values_;
  const Vocabulary& vocabulary_;
  int width_;
  std::vector<Value> lowest_, highest_;
};

}  // namespace

void check_corpus(const Corpus& corpus, const Vocabulary& vocabulary, int threads) {
  check_layout(corpus, vocabulary);
  const int64_t job_steps = kCellsPerJob / corpus.width;
  const auto check_values = [&](const auto* values) {
    parallel_for((corpus.steps + job_steps - 1) / job_steps, threads, [&](int64_t job, int) {
      const int64_t begin = job * job_steps, end = std::min(begin + job_steps, corpus.steps);
      ValueChecker checker(values, vocabulary);
      int64_t index = std::upper_bound(corpus.ends.begin(), corpus.ends.end(), begin) - corpus.ends.begin();
      vectorized([&] {
        for (; index < corpus.episode_count() && corpus.episode(index).begin < end; ++index) {
          const Steps episode = corpus.episode(index);
          checker.check(index, episode, {std::max(episode.begin, begin), std::min(episode.end, end)});
        }
      });
    });
  };
  std::visit(check_values, corpus.values);
}

}  // namespace tokexp::set_bpe

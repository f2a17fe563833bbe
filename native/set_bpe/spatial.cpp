// The spatial stage: merges within a step.
#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "set_bpe/distinct_steps.hpp"
#include "set_bpe/greedy.hpp"
#include "set_bpe/training.hpp"

namespace tokexp::set_bpe {
namespace {

constexpr size_t kPrefetchRows = 12;

// A grid with a row for each distinct step, in which a token stands in its slot. An empty place holds a number past
// all tokens, so counting needs no branch. Each dimension has its own, or the additions would wait for each other.
template <class Id>
class SpatialShard final : public Shard {
 public:
  template <class Value>
  SpatialShard(const Value* values, Span<const uint32_t> steps, const uint32_t* weights, const Vocabulary& vocabulary,
               Token first_empty, Crew& crew)
      : vocabulary_(vocabulary),
        width_(vocabulary.width()),
        first_empty_(first_empty),
        weights_(weights, weights + steps.size),
        grid_(weights_.size() * width_),
        instances_(first_empty + width_) {
    Pacer pacer(crew);
    std::vector<uint32_t> counts(instances_.size());
    for (size_t row = 0; row < weights_.size(); ++row) {
      const Value* step = values + steps[row] * width_;
      for (size_t slot = 0; slot < width_; ++slot) {
        const Token token =
            step[slot] == kAbsent ? empty(slot) : vocabulary.first_atom(static_cast<int>(slot)) + step[slot];
        grid_[row * width_ + slot] = static_cast<Id>(token);
        ++counts[token];
        instances_[token] += weights_[row];
      }
      pacer.advance(width_);
    }
    counts.resize(vocabulary.size());
    instances_.resize(vocabulary.size());
    occurrences_ = Occurrences(static_cast<Row>(weights_.size()), counts);
    for (Row row = 0; row < weights_.size(); ++row) {
      for (size_t slot = 0; slot < width_; ++slot) {
        if (const Token token = grid_[row * width_ + slot]; token < first_empty) occurrences_.add(token, row);
      }
      pacer.advance(width_);
    }
  }

  const std::vector<uint32_t>& first_instances() const { return instances_; }

  int64_t live_tokens() const override { return static_cast<int64_t>(grid_.size()); }
  int64_t live(Token token) const override { return occurrences_.count(token); }
  double followers() const override { return static_cast<double>(width_) / 2; }
  uint32_t gain(Rule) override { return 0; }  // no step holds a token twice

  void count_followers(Token token, CensusScratch& scratch) const override {
    const size_t first = vocabulary_.shape(token).slot + 1, width = width_;
    if (first == width) return;
    uint32_t* counters = scratch.counters.data();
    for_each_row(occurrences_.rows_of(token, scratch.rows), scratch.pacer, [&](Row row, uint32_t weight) {
      const Id* ids = &grid_[row * width];
      if (scratch.lists_touched) std::copy(ids + first, ids + width, std::back_inserter(scratch.touched));
      count_each<Id>({ids + first, width - first}, 0, weight, counters);
    });
  }

  void merge(Rule rule, Token child, uint32_t* counters, Pacer& pacer) override {
    const size_t kept = vocabulary_.shape(child).slot, width = width_;
    const size_t freed = std::max(vocabulary_.shape(rule.left).slot, vocabulary_.shape(rule.right).slot);
    const Id hole = static_cast<Id>(empty(freed));
    for_each_row(occurrences_.merge(rule), pacer, [&](Row row, uint32_t weight) {
      Id* ids = &grid_[row * width];
      ids[kept] = static_cast<Id>(child);
      ids[freed] = hole;
      count_each<Id>({ids, width}, 0, weight, counters);
    });
  }

 private:
  Token empty(size_t slot) const { return first_empty_ + static_cast<Token>(slot); }

  template <class Visit>
  void for_each_row(Span<const Row> rows, Pacer& pacer, Visit visit) const {
    for (size_t at = 0; at < rows.size; ++at) {
      const Row soon = rows[std::min(at + kPrefetchRows, rows.size - 1)];
      __builtin_prefetch(&grid_[soon * width_]);
      __builtin_prefetch(&grid_[soon * width_ + width_ - 1]);
      __builtin_prefetch(&weights_[soon]);
      visit(rows[at], weights_[rows[at]]);
      pacer.advance(width_);
    }
  }

  const Vocabulary& vocabulary_;
  size_t width_;
  Token first_empty_;
  std::vector<uint32_t> weights_;
  BigVector<Id> grid_;
  std::vector<uint32_t> instances_;
  Occurrences occurrences_;
};

template <class Id>
ShardedCorpus prepare(const Corpus& corpus, const Vocabulary& vocabulary, Token first_empty, const Options& options,
                      Crew& crew, Counters& counters) {
  const Stopwatch watch;
  const DistinctSteps distinct = find_distinct_steps(corpus, std::min(options.threads, options.cores), crew);
  counters["read_seconds"] = watch.seconds();
  const size_t rows = distinct.steps.size();
  const int shards = choose_shards(vocabulary, options, static_cast<int64_t>(rows) * corpus.width, counters);
  std::vector<std::unique_ptr<SpatialShard<Id>>> built(shards);
  crew.for_each(shards, [&](int64_t index, int) {
    const size_t begin = rows * index / shards, end = rows * (index + 1) / shards;
    const Span<const uint32_t> steps{distinct.steps.data() + begin, end - begin};
    const auto build = [&](const auto* values) {
      return std::make_unique<SpatialShard<Id>>(values, steps, distinct.weights.data() + begin, vocabulary, first_empty,
                                                crew);
    };
    built[index] = std::visit(build, corpus.values);
  });
  const Neighbourhood around{0, Neighbourhood::stride_for(first_empty + vocabulary.width())};
  ShardedCorpus sharded{{}, around, std::vector<int64_t>(vocabulary.size()), 1.0 / 32};
  for (auto& shard : built) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      sharded.instances[token] += shard->first_instances()[token];
    }
    sharded.shards.push_back(std::move(shard));
  }
  return sharded;
}

}  // namespace

Training train_spatial(const Corpus& corpus, Vocabulary vocabulary, const Options& options, Monitor& monitor) {
  if (vocabulary.size() != vocabulary.atom_count()) {
    refuse("The spatial stage starts from atoms. List it first, and once.");
  }
  return train_greedily(corpus, vocabulary, options, monitor, [&](Crew& crew, Counters& counters) {
    const Token first_empty = token_bound(vocabulary, options, corpus.steps * corpus.width);
    const bool is_narrow = first_empty + vocabulary.width() <= std::numeric_limits<uint16_t>::max();
    return (is_narrow ? prepare<uint16_t> : prepare<Token>)(corpus, vocabulary, first_empty, options, crew, counters);
  });
}

}  // namespace tokexp::set_bpe

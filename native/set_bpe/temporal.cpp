// The temporal stage: merges across steps.
#include <algorithm>

#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "set_bpe/greedy.hpp"
#include "set_bpe/replay.hpp"
#include "set_bpe/training.hpp"

namespace tokexp::set_bpe {
namespace {

constexpr size_t kPrefetchRoots = 8;

// The live tokens lie in one array, row after row, each as row * stride + token (modulo 2^32). The tokens near a
// root are therefore one run of the array, and subtracting one number turns each into its index of the Neighbourhood.
// A token that a merge took leaves `hole` in its place, a number past all tokens.
class TemporalShard final : public Shard {
 public:
  TemporalShard(Tiling tiling, Token vocabulary_size, Neighbourhood around, Token hole, Crew& crew)
      : around_(around), hole_(hole), occurrences_(tiling, vocabulary_size, Pacer(crew)) {
    Pacer pacer(crew);
    const Row rows = tiling.rows();
    entries_ = std::move(tiling.tokens);
    starts_ = std::move(tiling.starts);
    for (Row row = 0; row < rows; ++row) {
      for (uint32_t at = starts_[row]; at < starts_[row + 1]; ++at) entries_[at] = entry(row, entries_[at]);
      pacer.advance(1 + starts_[row + 1] - starts_[row]);
    }
    followers_ = static_cast<double>(entries_.size()) / rows * around.reach;
    per_row_ = 16 * entries_.size() / rows;
  }

  int64_t live_tokens() const override { return static_cast<int64_t>(entries_.size()); }
  int64_t live(Token token) const override { return occurrences_.count(token); }
  double followers() const override { return followers_; }
  uint32_t gain(Rule rule) override { return static_cast<uint32_t>(occurrences_.matches(rule).size); }

  void count_followers(Token token, CensusScratch& scratch) const override {
    const Span<const Row> roots = occurrences_.rows_of(token, scratch.rows);
    uint32_t* counters = scratch.counters.data();
    for (size_t at = 0; at < roots.size; ++at) {
      prefetch(roots, at, 1, around_.reach);
      const Span<const Token> run = rows_between(roots[at] + 1, roots[at] + around_.reach);
      const uint32_t origin = origin_of(roots[at]);
      if (scratch.lists_touched) {
        for (const Token one : run) {
          if (counters[one - origin]++ == 0) scratch.touched.push_back(one - origin);
        }
      } else {
        count_each(run, origin, 1, counters);
      }
      scratch.pacer.advance(run.size + 1);
    }
  }

  void merge(Rule rule, Token child, uint32_t* counters, Pacer& pacer) override {
    const Span<const Row> roots = occurrences_.merge(rule);
    const int ahead = rule.offset + around_.reach;
    size_t replaced = 0;
    for (const Row root : roots) {
      // Every match in sight is replaced first, so what is counted is the state after the merge.
      for (; replaced < roots.size && roots[replaced] <= root + ahead; ++replaced) {
        prefetch(roots, replaced, -around_.reach, ahead);
        replace(roots[replaced], rule.left, child);
        replace(roots[replaced] + rule.offset, rule.right, hole_);
      }
      const Span<const Token> run = rows_between(root - around_.reach, root + ahead);
      count_each(run, origin_of(root), 1, counters);
      pacer.advance(run.size);
    }
  }

 private:
  Token entry(Row row, Token token) const { return static_cast<Token>(row * around_.stride + token); }
  uint32_t origin_of(Row root) const { return (root - around_.reach) * around_.stride; }

  Span<const Token> rows_between(Row first, Row last) const {
    return {entries_.data() + starts_[first], starts_[last + 1] - starts_[first]};
  }

  void replace(Row row, Token token, Token by) {
    Token* place = &entries_[starts_[row]];
    while (*place != entry(row, token)) ++place;
    *place = entry(row, by);
  }

  // In two steps, since where a run starts is itself far away in memory.
  // Inlined by force, or gcc drops the call as having no effect.
  __attribute__((always_inline)) void prefetch(Span<const Row> roots, size_t at, int first, int last) const {
    const Row later = roots[std::min(at + 2 * kPrefetchRoots, roots.size - 1)];
    __builtin_prefetch(&starts_[later + first]);
    __builtin_prefetch(&starts_[later + last + 1]);
    const Row soon = roots[std::min(at + kPrefetchRoots, roots.size - 1)];
    const Span<const Token> run = rows_between(soon + first, soon + last);
    // A fixed number of cache lines, of 16 tokens each, since the run's own length would be a branch to mispredict.
    const size_t lines = std::min<size_t>(per_row_ * (last - first + 1) / 256 + 2, 16);
    for (size_t line = 0; line < lines; ++line) __builtin_prefetch(run.data + std::min(line * 16, run.size));
  }

  Neighbourhood around_;
  Token hole_;
  Occurrences occurrences_;
  BigVector<Token> entries_;
  BigVector<uint32_t> starts_;
  double followers_;
  size_t per_row_;  // tokens, in sixteenths
};

// The replay is as large as the tilings. It ends here, so that the shards' lists can take its memory.
std::vector<Tiling> tile_shards(const Corpus& corpus, const Vocabulary& vocabulary, int gap, const Options& options,
                                Crew& crew, Counters& counters) {
  const Stopwatch watch;
  const Replay replay(corpus, vocabulary, gap, crew);
  counters["read_seconds"] = watch.seconds();
  const auto shares = replay.deal(choose_shards(vocabulary, options, replay.tokens(), counters));
  std::vector<Tiling> tilings(shares.size());
  crew.for_each(static_cast<int64_t>(shares.size()),
                [&](int64_t index, int) { tilings[index] = replay.join(shares[index]); });
  return tilings;
}

ShardedCorpus prepare(const Corpus& corpus, const Vocabulary& vocabulary, int lookahead, const Options& options,
                      Crew& crew, Counters& counters) {
  int64_t longest = 1;
  for (int64_t index = 0; index < corpus.episode_count(); ++index) {
    longest = std::max(longest, corpus.episode(index).size());
  }
  const int reach = static_cast<int>(std::min<int64_t>(lookahead, std::max<int64_t>(longest, 2))) - 1;
  const Token hole = token_bound(vocabulary, options, corpus.steps * corpus.width);
  const Neighbourhood around{reach, Neighbourhood::stride_for(hole + 1)};
  static_assert(3LL * kMaxSpan * (kMaxTokens + 3 * kStrideUnit) < 1LL << 32, "an index fits in 32 bits");

  std::vector<Tiling> tilings = tile_shards(corpus, vocabulary, reach, options, crew, counters);
  ShardedCorpus sharded{Shards(tilings.size()), around, std::vector<int64_t>(vocabulary.size()), 1.0 / 20};
  crew.for_each(static_cast<int64_t>(tilings.size()), [&](int64_t index, int) {
    sharded.shards[index] =
        std::make_unique<TemporalShard>(std::move(tilings[index]), vocabulary.size(), around, hole, crew);
  });
  for (const auto& shard : sharded.shards) {
    for (Token token = 0; token < vocabulary.size(); ++token) sharded.instances[token] += shard->live(token);
  }
  return sharded;
}

}  // namespace

Training train_temporal(const Corpus& corpus, Vocabulary vocabulary, int lookahead, const Options& options,
                        Monitor& monitor) {
  if (lookahead < 1 || lookahead > kMaxSpan) {
    refuse("lookahead=", lookahead, " is not possible. Use 1 to ", kMaxSpan, ".");
  }
  if (vocabulary.size() != vocabulary.spatial_size()) refuse("The temporal stage runs once. List it once, and last.");
  if (lookahead == 1) return {{}, vocabulary.size() < options.limit ? Stop::kNoRuleLeft : Stop::kReached, 1, {}};
  return train_greedily(corpus, vocabulary, options, monitor, [&](Crew& crew, Counters& counters) {
    return prepare(corpus, vocabulary, lookahead, options, crew, counters);
  });
}

}  // namespace tokexp::set_bpe

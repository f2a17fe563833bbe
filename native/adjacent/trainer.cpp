#include "adjacent/trainer.hpp"

#include <algorithm>
#include <optional>

#include "adjacent/corpus.hpp"
#include "adjacent/rollout.hpp"
#include "adjacent/rule_queue.hpp"
#include "core/error.hpp"

namespace tokexp::adjacent {
namespace {

constexpr Token kMostTokens = 1 << 24;

class Trainer {
 public:
  Trainer(const WeightedSequences& sequences, const TrainingOptions& options, Team& team, Training& result)
      : options_(options),
        team_(team),
        result_(result),
        corpus_(lay_out(sequences, options.first_token, options.never_merges, team), options.first_token,
                options.max_atoms) {}

  void run() {
    for (int64_t highest_floor = std::numeric_limits<int64_t>::max(); merges_left() > 0;
         highest_floor = corpus_.floor() / 4) {
      take_census(highest_floor);
      while (merges_left() > 0 && merge_next()) team_.monitor().report(static_cast<int64_t>(result_.merges.size()));
      if (corpus_.floor() == options_.min_count) break;
    }
    if (merges_left() > 0) result_.stop = corpus_.has_legal_pair() ? Stop::kMinCount : Stop::kNoRuleLeft;
    result_.trial_merges = rollout_.trial_merges();
  }

 private:
  int64_t merges_left() const { return int64_t{options_.limit} - corpus_.token_count(); }

  // The last merge can save no more than the tokens divided by the merges left, and tends to save a tenth of that or
  // so. The floor decides only how fast the merges are found, never which.
  void take_census(int64_t highest_floor) {
    const double start = clock_seconds();
    const int64_t floor = std::min(corpus_.weighted_tokens() / merges_left() / 32, highest_floor);
    rollout_.note_census();
    queue_ = RuleQueue(corpus_.recount(std::max(floor, options_.min_count), team_));
    ++result_.censuses;
    result_.census_seconds += clock_seconds() - start;
  }

  // False if the kept pairs do not settle the next merge.
  bool merge_next() {
    const int64_t depth = std::min(options_.lookahead, int64_t{options_.cutoff} - corpus_.token_count());
    const auto rule = options_.candidates > 1 && depth > 0 ? choose_by_trials(depth) : queue_.pop(corpus_);
    if (!rule) return false;
    const int64_t gain = corpus_.merge(rule->key, team_);
    for (const Candidate& candidate : corpus_.born()) queue_.push(candidate);
    rollout_.note_merge(rule->key);
    result_.merges.push_back({left_of(rule->key), right_of(rule->key), 0, rule->count, gain});
    return true;
  }

  std::optional<Candidate> choose_by_trials(int64_t depth) {
    std::vector<Candidate> candidates;
    while (static_cast<int64_t>(candidates.size()) < options_.candidates) {
      const std::optional<Candidate> next = queue_.pop(corpus_);
      if (!next && (candidates.empty() || corpus_.floor() > options_.min_count)) return std::nullopt;
      if (!next) break;
      candidates.push_back(*next);
    }
    for (const Candidate& candidate : candidates) queue_.push(candidate);
    const auto chosen = rollout_.choose(candidates, depth, options_.min_count, corpus_, queue_, team_);
    return chosen ? std::optional(candidates[*chosen]) : std::nullopt;
  }

  const TrainingOptions& options_;
  Team& team_;
  Training& result_;
  Corpus corpus_;
  RuleQueue queue_;
  Rollout rollout_;
};

}  // namespace

Training train(const WeightedSequences& sequences, const TrainingOptions& options, Monitor& monitor) {
  if (options.first_token < 0 || std::max(options.first_token, options.limit) > kMostTokens) {
    refuse("Adjacent merges take ids from 0 to ", kMostTokens, ". Lower vocab_size.");
  }
  if (std::min({options.min_count, options.max_atoms, options.candidates, options.lookahead}) < 1 ||
      options.threads < 1) {
    refuse("min_count, max_atoms, candidates, lookahead and threads must be at least 1.");
  }
  const double start = clock_seconds();
  Training result;
  result.team_size = run_team(options.threads, [](int, int) {});
  Team team(result.team_size, monitor);
  Trainer(sequences, options, team, result).run();
  result.seconds = clock_seconds() - start;
  result.serial_seconds = result.seconds - team.parallel_seconds();
  return result;
}

}  // namespace tokexp::adjacent

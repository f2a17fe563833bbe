#include "adjacent/rollout.hpp"

#include <algorithm>
#include <atomic>

namespace tokexp::adjacent {
namespace {

struct Outcome {
  int64_t gain = 0;
  int64_t merges = 0;
};

Outcome run_trial(Candidate first, int64_t depth, Corpus& corpus, const RuleQueue& base, Team& alone,
                  const std::atomic<bool>& abandoned) {
  Outcome outcome;
  TrialQueue queue(base);
  corpus.begin_trial();
  for (std::optional<Candidate> rule = first; rule && !abandoned; rule = queue.pop(corpus)) {
    outcome.gain += corpus.merge(rule->key, alone);
    if (++outcome.merges == depth) break;
    for (const Candidate& candidate : corpus.born()) queue.push(candidate);
    alone.monitor().poll();
  }
  corpus.undo_trial();
  return outcome;
}

}  // namespace

std::optional<size_t> Rollout::choose(const std::vector<Candidate>& candidates, int64_t depth, int64_t min_count,
                                      Corpus& corpus, const RuleQueue& queue, Team& team) {
  const size_t workers = team.parts(candidates.size(), 1);
  while (copies_.size() + 1 < workers) copies_.push_back({corpus, {}});

  std::vector<Outcome> outcomes(candidates.size());
  std::atomic<size_t> next{0};
  std::atomic<bool> abandoned{false};
  const bool has_forgotten = corpus.floor() > min_count;
  team.run_workers(workers, [&](int worker) {
    try {
      Team alone(1, team.monitor());
      Corpus& own = worker == 0 ? corpus : copies_[worker - 1].corpus;
      if (worker > 0) {
        for (const PairKey key : std::exchange(copies_[worker - 1].missed, {})) own.merge(key, alone);
      }
      for (size_t index; !abandoned && (index = next++) < candidates.size();) {
        outcomes[index] = run_trial(candidates[index], depth, own, queue, alone, abandoned);
        if (outcomes[index].merges < depth && has_forgotten) abandoned = true;
      }
    } catch (...) {
      abandoned = true;  // so that Ctrl-C does not wait for the other threads' trials
      throw;
    }
  });
  if (abandoned) return std::nullopt;
  for (const Outcome& outcome : outcomes) trial_merges_ += outcome.merges;
  const auto gains_less = [](const Outcome& one, const Outcome& other) { return one.gain < other.gain; };
  return std::max_element(outcomes.begin(), outcomes.end(), gains_less) - outcomes.begin();
}

void Rollout::note_merge(PairKey key) {
  for (Copy& copy : copies_) copy.missed.push_back(key);
}

}  // namespace tokexp::adjacent

#include "adjacent/rollout.hpp"

#include <algorithm>
#include <atomic>
#include <queue>
#include <utility>

namespace tokexp::adjacent {

// Trials see only the best rules and those that they make themselves. No other pair can gain in count, so a trial is
// exact as long as each of its rules is at least as good as `bar`.
struct Rollout::Shortlist {
  std::vector<Candidate> rules;  // best first
  Candidate bar;
  bool is_complete;  // nothing below the bar may merge
};

namespace {

struct Outcome {
  int64_t gain = 0;
  int64_t merges = 0;
};

Outcome run_trial(size_t first, const std::vector<Candidate>& rules, Candidate bar, int64_t depth, Corpus& corpus,
                  Team& alone, const std::atomic<bool>& abandoned) {
  std::priority_queue<Candidate> queue(rules.begin(), rules.end());
  const auto offer = [&](const Candidate& candidate) {
    if (!(candidate < bar)) queue.push(candidate);
  };
  const auto pop = [&]() -> std::optional<Candidate> {
    while (!queue.empty()) {
      const Candidate bound = queue.top(), exact = corpus.candidate(bound.pair);
      queue.pop();
      if (exact.count == bound.count) return exact;
      offer(exact);
    }
    return std::nullopt;
  };
  Outcome outcome;
  corpus.begin_trial(bar.count);
  for (std::optional<Candidate> rule = rules[first]; rule && !abandoned; rule = pop()) {
    outcome.gain += corpus.merge(rule->pair, alone);
    if (++outcome.merges == depth) break;
    corpus.visit_new_pairs(offer);
    alone.checkpoint();
  }
  corpus.undo_trial();
  return outcome;
}

}  // namespace

std::optional<Candidate> Rollout::choose(int64_t depth, Corpus& corpus, RuleQueue& queue, Team& team) {
  for (;; rules_per_merge_ *= 2) {
    const size_t wanted = candidates_ + rules_per_merge_ * depth;
    Shortlist shortlist{{}, {corpus.floor(), ~PairKey{0}, kNoPair}, false};
    for (std::optional<Candidate> rule; shortlist.rules.size() < wanted && (rule = queue.pop(corpus));) {
      shortlist.rules.push_back(*rule);
    }
    for (const Candidate& rule : shortlist.rules) queue.push(rule, corpus);
    const bool has_all_kept = shortlist.rules.size() < wanted;
    if (!has_all_kept) shortlist.bar = shortlist.rules.back();
    shortlist.is_complete = has_all_kept && corpus.floor() == min_count_;

    if (shortlist.rules.size() < (shortlist.is_complete ? 1 : candidates_)) return std::nullopt;
    if (const std::optional<size_t> best = best_trial(shortlist, depth, corpus, team)) return shortlist.rules[*best];
    if (has_all_kept) return std::nullopt;
  }
}

// Gives nothing if a trial ran out of rules above the bar.
std::optional<size_t> Rollout::best_trial(const Shortlist& shortlist, int64_t depth, Corpus& corpus, Team& team) {
  std::vector<Outcome> outcomes(std::min(candidates_, shortlist.rules.size()));
  const size_t workers = team.parts(outcomes.size(), 1);
  while (copies_.size() + 1 < workers) copies_.push_back({corpus, {}});

  std::atomic<size_t> next{0};
  std::atomic<bool> abandoned{false};
  team.run(workers, true, [&](size_t worker) {
    Team alone = team.alone();
    Corpus& own = worker == 0 ? corpus : copies_[worker - 1].corpus;
    if (worker > 0) {
      for (const PairId pair : std::exchange(copies_[worker - 1].missed, {})) own.merge(pair, alone);
    }
    for (size_t index; !abandoned && (index = next++) < outcomes.size();) {
      outcomes[index] = run_trial(index, shortlist.rules, shortlist.bar, depth, own, alone, abandoned);
      if (outcomes[index].merges < depth && !shortlist.is_complete) abandoned = true;
    }
  });
  if (abandoned) return std::nullopt;
  for (const Outcome& outcome : outcomes) trial_merges_ += outcome.merges;
  const auto gains_less = [](const Outcome& one, const Outcome& other) { return one.gain < other.gain; };
  return std::max_element(outcomes.begin(), outcomes.end(), gains_less) - outcomes.begin();
}

void Rollout::note_merge(PairId pair) {
  for (Copy& copy : copies_) copy.missed.push_back(pair);
}

}  // namespace tokexp::adjacent

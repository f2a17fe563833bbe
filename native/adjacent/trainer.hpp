// Learns adjacent merges over weighted sequences, greedily or by rollout.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "adjacent/layout.hpp"
#include "core/monitor.hpp"
#include "core/types.hpp"

namespace tokexp::adjacent {

struct TrainingOptions {
  Token first_token = 0;  // the id of the first merge; all given tokens are below it
  Token limit = 0;        // no merge gets this id or a higher one
  int64_t min_count = 1;
  int64_t max_atoms = std::numeric_limits<int64_t>::max();  // given tokens that one merged token may hold
  Token never_merges = kGap;
  int threads = 1;

  // Merges below `cutoff` are chosen from `candidates` rules, by trials of `lookahead` merges. One candidate is greedy.
  int64_t candidates = 1;
  int64_t lookahead = 1;
  Token cutoff = 0;
};

enum class Stop { kLimit, kNoRuleLeft, kMinCount };

struct Training {
  std::vector<Merge> merges;
  Stop stop = Stop::kLimit;
  int team_size = 1;
  int64_t censuses = 0;
  int64_t trial_merges = 0;
  double seconds = 0;
  double census_seconds = 0;
  double serial_seconds = 0;  // in work that more threads would not shorten
};

// Reports the number of merges so far to `monitor`.
Training train(const WeightedSequences& sequences, const TrainingOptions& options, Monitor& monitor);

}  // namespace tokexp::adjacent

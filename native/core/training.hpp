// What every trainer takes and gives. Each also reports the number of its merges so far to a Monitor.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/monitor.hpp"
#include "core/types.hpp"

namespace tokexp {

struct TrainingOptions {
  Token limit = 0;  // the size of vocabulary to reach
  int64_t min_count = 1;
  int threads = 1;  // never changes the merges
};

enum class Stop { kReached, kNoRuleLeft, kBelowMinCount };

// Times and counts by name, for a run's profile.
using Counters = std::map<std::string, double>;

struct Training {
  std::vector<Merge> merges;
  Stop stop = Stop::kReached;
  int threads = 1;  // the size that the team really had
  Counters counters;
};

}  // namespace tokexp

// The two stages of Set-BPE. Each continues a vocabulary, and keeps nothing else.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/monitor.hpp"
#include "core/types.hpp"
#include "set_bpe/corpus.hpp"
#include "set_bpe/vocabulary.hpp"

namespace tokexp::set_bpe {

struct Options {
  Token limit = 0;  // the size of vocabulary to reach
  int64_t min_count = 1;
  // None of the rest changes the merges.
  int threads = 1;
  int cores = 1;     // threads beyond these would take turns at each merge, so they only join the other work
  int shards = 0;    // threads that apply each merge together; 0 chooses by the size of the job
  size_t rules = 0;  // the most that the first census keeps; 0 chooses by the size of the job
};

enum class Stop { kReached, kNoRuleLeft, kBelowMinCount };

using Figures = std::map<std::string, double>;

struct Training {
  std::vector<Merge> merges;
  Stop stop = Stop::kReached;
  int threads = 1;
  Figures counters;
};

Training train_spatial(const Corpus& corpus, Vocabulary vocabulary, const Options& options, Monitor& monitor);

// The vocabulary holds the spatial merges.
Training train_temporal(const Corpus& corpus, Vocabulary vocabulary, int lookahead, const Options& options,
                        Monitor& monitor);

}  // namespace tokexp::set_bpe

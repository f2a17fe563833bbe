// The two stages of Set-BPE. Each continues a vocabulary, and keeps nothing else.
#pragma once

#include "core/training.hpp"
#include "set_bpe/corpus.hpp"
#include "set_bpe/vocabulary.hpp"

namespace tokexp::set_bpe {

// None of these changes the merges.
struct Options : TrainingOptions {
  int cores = 1;     // threads beyond these would take turns at each merge, so they only join the other work
  int shards = 0;    // threads that apply each merge together; 0 chooses by the size of the job
  size_t rules = 0;  // the most that the first census keeps; 0 chooses by the size of the job
};

Training train_spatial(const Corpus& corpus, Vocabulary vocabulary, const Options& options, Monitor& monitor);

// The vocabulary holds the spatial merges.
Training train_temporal(const Corpus& corpus, Vocabulary vocabulary, int lookahead, const Options& options,
                        Monitor& monitor);

}  // namespace tokexp::set_bpe

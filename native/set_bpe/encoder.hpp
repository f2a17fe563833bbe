#pragma once

#include <vector>

#include "core/monitor.hpp"
#include "core/types.hpp"
#include "set_bpe/corpus.hpp"
#include "set_bpe/vocabulary.hpp"

namespace tokexp::set_bpe {

class Encoder {
 public:
  // The vocabulary must outlive it.
  explicit Encoder(const Vocabulary& vocabulary) : vocabulary_(vocabulary), by_slot_(vocabulary.tokens_by_slot()) {}

  // Each episode's ids, by root step and then by slot.
  IdSequences encode(const Corpus& corpus, int threads, Monitor& monitor) const;

 private:
  const Vocabulary& vocabulary_;
  std::vector<Token> by_slot_;
};

}  // namespace tokexp::set_bpe

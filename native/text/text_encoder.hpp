// Text to ids: split into words, merge inside each word, then merge phrases inside each line.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "adjacent/encoder.hpp"
#include "core/monitor.hpp"
#include "core/types.hpp"
#include "text/alphabet.hpp"
#include "text/block.hpp"

namespace tokexp::text {

class TextEncoder {
 public:
  TextEncoder(Split split, Alphabet alphabet, const std::vector<adjacent::Rule>& word_rules,
              const std::vector<adjacent::Rule>& phrase_rules);
  ~TextEncoder();

  // One sequence for each document or, with `by_line`, for each line that has a word. A line ends with the word that
  // holds its LF or lone CR, or the last before it. Thread-safe.
  IdSequences encode(const Block& block, bool by_line, int threads, Monitor& monitor) const;

 private:
  class Worker;

  std::unique_ptr<Worker> borrow_worker() const;

  Split split_;
  Alphabet alphabet_;
  adjacent::Encoder word_encoder_;
  adjacent::Encoder phrase_encoder_;
  bool has_phrases_;
  // Workers outlive a call, so that short calls find the words of earlier ones in the cache.
  mutable std::vector<std::unique_ptr<Worker>> idle_workers_;  // under fork_safe_lock()
};

}  // namespace tokexp::text

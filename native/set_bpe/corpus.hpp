// Episodes of cells, borrowed from the caller in whichever integer type they have.
#pragma once

#include <cstdint>
#include <variant>

#include "core/types.hpp"
#include "set_bpe/vocabulary.hpp"

namespace tokexp::set_bpe {

inline constexpr int kAbsent = -1;
inline constexpr int64_t kMaxSteps = 2'000'000'000;  // so that every count fits in 32 bits

// Steps begin to end of the whole corpus, end excluded.
struct Steps {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

struct Corpus {
  std::variant<const int8_t*, const int16_t*, const int32_t*> values;  // [steps, width]
  int64_t steps;
  int64_t width;
  Span<const int64_t> ends;

  int64_t episode_count() const { return static_cast<int64_t>(ends.size); }
  Steps episode(int64_t index) const { return {index ? ends[index - 1] : 0, ends[index]}; }
};

// Refuses a corpus that the vocabulary's atoms cannot spell. All other code relies on it.
void check_corpus(const Corpus& corpus, const Vocabulary& vocabulary, int threads);

}  // namespace tokexp::set_bpe

// A pattern for the programs that drive the text code.
#pragma once

#include "text/splitter.hpp"

// ' ?[a-z]+| +(?![a-z])'. Other text is skipped.
inline tokexp::text::Split word_pattern() {
  using tokexp::text::Instruction;
  static constexpr int32_t kRanges[] = {0, ' ', ' ' + 1, 'a', 'z' + 1};
  enum Set { kSpace, kLetter, kNoLetter };
  static constexpr bool kMembers[] = {0, 1, 0, 0, 0, 0, 0, /**/ 0, 0, 0, 1, 0, 0, 0, /**/ 1, 1, 1, 0, 1, 1, 1};
  const std::vector<Instruction> instructions{
      {Instruction::kMatch, 0, 0},     {Instruction::kFork, 2, 0}, {Instruction::kTake, kLetter, 1},
      {Instruction::kTake, kSpace, 2}, {Instruction::kFork, 3, 2}, {Instruction::kAhead, kNoLetter, 0},
      {Instruction::kFork, 7, 5},      {Instruction::kTake, kSpace, 6}, {Instruction::kFork, 4, 7}};
  static const auto automaton = tokexp::text::Automaton::compile({instructions, {kRanges, 5}, {kMembers, 21}});
  return {tokexp::text::Split::Kind::kPatterns, {automaton}};
}

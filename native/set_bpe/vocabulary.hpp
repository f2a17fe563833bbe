// The atoms and merges of a Set-BPE tokenizer, checked, with the shape of each token.
#pragma once

#include <cstdint>
#include <vector>

#include "core/types.hpp"

namespace tokexp::set_bpe {

inline constexpr int kMaxWidth = 1024;
inline constexpr int kMaxSpan = 256;
inline constexpr Token kMaxTokens = 5'000'000;

// Matches where `left` is rooted at a step and `right` is rooted `offset` steps later.
struct Rule {
  Token left;
  Token right;
  int32_t offset;
};

struct Shape {
  int32_t cells;
  int16_t span;  // steps from the root to the last cell, both included
  int16_t slot;  // the lowest dimension in the root step: live tokens of one step all differ in it
};

class Vocabulary {
 public:
  // `rules` holds rows of (left, right, offset).
  Vocabulary(Span<const int64_t> bins, Span<const int64_t> rules);

  // Returns the child.
  Token add(Rule rule);

  int width() const { return static_cast<int>(first_atoms_.size()) - 1; }
  const Token& first_atom(int dimension) const { return first_atoms_[dimension]; }
  Token bins(int dimension) const { return first_atoms_[dimension + 1] - first_atoms_[dimension]; }
  Token atom_count() const { return first_atoms_.back(); }
  Token size() const { return static_cast<Token>(shapes_.size()); }
  const Shape& shape(Token token) const { return shapes_[token]; }
  const Rule& rule(Token token) const { return rules_[token - atom_count()]; }

  // The first token that spans several steps, or size().
  Token spatial_size() const { return spatial_size_; }
  int longest_offset() const { return longest_offset_; }

  // All tokens, in the order that those of one step take in the ids.
  std::vector<Token> tokens_by_slot() const;

 private:
  std::vector<Token> first_atoms_;
  std::vector<Shape> shapes_;
  std::vector<Rule> rules_;
  Token spatial_size_ = 0;
  int longest_offset_ = 0;
};

}  // namespace tokexp::set_bpe

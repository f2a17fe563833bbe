#include "set_bpe/vocabulary.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"

namespace tokexp::set_bpe {
namespace {

template <class... Parts>
[[noreturn]] void refuse_merge(Token token, const Parts&... problem) {
  refuse("The merge table is damaged: token ", token, " ", problem..., ". Restore it from a copy, or train again.");
}

}  // namespace

Vocabulary::Vocabulary(Span<const int64_t> bins, Span<const int64_t> rules) {
  if (bins.size < 1 || bins.size > kMaxWidth) {
    refuse("The cells have ", bins.size, " dimensions. Set-BPE takes 1 to ", kMaxWidth, ".");
  }
  for (size_t dimension = 0; dimension < bins.size; ++dimension) {
    if (bins[dimension] < 1 || bins[dimension] > kMaxTokens - size()) {
      refuse("Dimension ", dimension, " has ", bins[dimension],
             " bins. Each needs at least one, and all together at most ", kMaxTokens, ".");
    }
    first_atoms_.push_back(size());
    shapes_.insert(shapes_.end(), bins[dimension], Shape{1, 1, static_cast<int16_t>(dimension)});
  }
  first_atoms_.push_back(size());
  spatial_size_ = size();

  for (size_t at = 0; at + 3 <= rules.size; at += 3) {
    const int64_t left = rules[at], right = rules[at + 1], offset = rules[at + 2];
    if (std::min(left, right) < 0 || std::max(left, right) >= size()) {
      refuse_merge(size(), "merges ", left, " and ", right, ", which must both be earlier tokens");
    }
    if (offset < 0 || offset >= kMaxSpan) refuse_merge(size(), "has offset ", offset);
    add({static_cast<Token>(left), static_cast<Token>(right), static_cast<int32_t>(offset)});
  }
}

Token Vocabulary::add(Rule rule) {
  const Token child = size();
  if (child == kMaxTokens) refuse("A Set-BPE vocabulary holds at most ", kMaxTokens, " tokens. Lower vocab_size.");
  const Shape left = shapes_[rule.left], right = shapes_[rule.right];
  const int span = std::max<int>(left.span, rule.offset + right.span);
  if (span > kMaxSpan) refuse_merge(child, "spans ", span, " steps, and the most is ", kMaxSpan);
  if (left.cells + right.cells > span * width() || (rule.offset == 0 && left.slot == right.slot)) {
    refuse_merge(child, "covers a cell twice");
  }
  if (rule.offset == 0 && spatial_size_ != child) refuse_merge(child, "is a spatial merge after a temporal one");

  const int16_t slot = rule.offset == 0 ? std::min(left.slot, right.slot) : left.slot;
  shapes_.push_back({left.cells + right.cells, static_cast<int16_t>(span), slot});
  rules_.push_back(rule);
  if (rule.offset == 0) ++spatial_size_;
  longest_offset_ = std::max(longest_offset_, rule.offset);
  return child;
}

std::vector<Token> Vocabulary::tokens_by_slot() const {
  std::vector<Token> tokens(size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::stable_sort(tokens.begin(), tokens.end(), [&](Token a, Token b) { return shapes_[a].slot < shapes_[b].slot; });
  return tokens;
}

}  // namespace tokexp::set_bpe

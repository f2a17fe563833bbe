// The rules that can still win, with exact counts of their matches (overlapping ones included).
//
// Invariant: every rule that ranks at or above the floor is in the book. It holds through a merge because
//   - the count of an existing rule only falls, and
//   - a rule of the child ranks below the same rule of its left parent, which the book therefore holds.
// So the best rule of the book is the best of all, for as long as it is not below the floor.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <vector>

#include "core/big_vector.hpp"
#include "core/crew.hpp"
#include "set_bpe/vocabulary.hpp"

namespace tokexp::set_bpe {

// The tie-break: the highest count, then the smallest (left, right, offset).
struct Rank {
  uint32_t count;
  uint64_t key;

  static Rank of(uint32_t count, Rule rule) {
    return {count, static_cast<uint64_t>(rule.left) << 36 | static_cast<uint64_t>(rule.right) << 12 | rule.offset};
  }
  static Rank lowest_with(uint32_t count) { return {count, ~uint64_t{0}}; }

  Rule rule() const {
    return {static_cast<Token>(key >> 36), static_cast<Token>(key >> 12 & 0xffffff), static_cast<int32_t>(key & 0xfff)};
  }
  bool operator<(const Rank& other) const { return count != other.count ? count < other.count : key > other.key; }
};

inline constexpr int kStrideUnit = 32;

// Numbers each (distance in steps, token) that can lie near a root, for dense arrays of counters.
struct Neighbourhood {
  int reach;        // the longest offset: 0 in the spatial stage
  uint32_t stride;  // above every token

  // An odd multiple of the unit, so that one token's counters at different distances spread over the cache's sets.
  static uint32_t stride_for(int64_t tokens) {
    return static_cast<uint32_t>((tokens / kStrideUnit + 1) | 1) * kStrideUnit;
  }

  uint32_t index(int distance, Token token) const { return static_cast<uint32_t>(distance + reach) * stride + token; }
  int distance(uint32_t at) const { return static_cast<int>(at / stride) - reach; }
  Token token(uint32_t at) const { return static_cast<Token>(at % stride); }

  // From `reach` before a match's left end to `reach` after its right end.
  size_t size() const { return (3 * static_cast<size_t>(reach) + 1) * stride; }
};

// What a merge must find out: how often each of these neighbours lies near its matches, once they are replaced.
struct Questions {
  Span<const uint32_t> near_left;   // as seen from the left end
  Span<const uint32_t> near_right;  // as seen from the right end
  uint32_t right_shift;             // add this to see near_right from the left end
  Span<const uint32_t> children;    // the child itself, at distance 0, 1, 2...

  size_t size() const { return near_left.size + near_right.size + children.size; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const uint32_t at : near_left) visit(at);
    for (const uint32_t at : near_right) visit(at + right_shift);
    for (const uint32_t at : children) visit(at);
  }
};

class RuleBook {
 public:
  RuleBook(const Vocabulary& vocabulary, Neighbourhood around, Rank floor, Span<const Rank> rules, Crew& crew);

  size_t size() const { return counts_.size(); }
  const Rank& floor() const { return floor_; }

  // The rule of the highest gain, with the gain as its count, unless that is below the floor.
  // Only a self-rule's gain differs from its count, and `gain_of` is asked for it.
  std::optional<Rank> best(const std::function<uint32_t(Rule)>& gain_of);

  // For the vocabulary's last token, which is being merged. Valid until record().
  Questions questions();

  // Takes the answers, in the order of the questions.
  void record(const uint32_t* answers);

 private:
  // The rules that one token is an end of. A self-rule is listed twice, once for each end.
  struct Links {
    std::vector<uint32_t> neighbours;  // the other end, as an index of the Neighbourhood
    std::vector<uint32_t> rules;
    uint32_t merges = 0;
  };

  struct Contender {
    Rank bound;  // the gain is at most this
    uint32_t rule;
    Token measured_at;  // the vocabulary's size when the bound was a self-rule's exact gain

    bool operator<(const Contender& other) const { return bound < other.bound; }
  };

  void link(Span<const Rank> rules, const std::vector<uint32_t>& ends, Token begin, Token end);
  void add(Rank rank);
  void enter(uint32_t rule);
  void lower_bar();
  void find_child_rules(const uint32_t* answers, const uint32_t* children);
  void charge_inner_matches(Token end, int shift, const uint32_t* children);
  void charge(const Links& links, const uint32_t* answers);
  void forget_dead_rules(Links& links);

  const Vocabulary& vocabulary_;
  Neighbourhood around_;
  Rank floor_;
  BigVector<uint64_t> keys_;
  BigVector<uint32_t> counts_;  // exact while at least the floor's; below it, a rule is dead
  std::vector<Links> links_;
  // Most rules die without coming near the top. Only those that reach the bar pay for a place in the heap.
  std::priority_queue<Contender> contenders_;
  std::vector<uint8_t> has_entered_;
  uint32_t bar_ = 0;
  std::vector<uint32_t> child_questions_;
  std::vector<Rank> child_rules_;
};

}  // namespace tokexp::set_bpe

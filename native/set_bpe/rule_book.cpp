#include "set_bpe/rule_book.hpp"

#include <algorithm>
#include <cstdlib>

namespace tokexp::set_bpe {

RuleBook::RuleBook(const Vocabulary& vocabulary, Neighbourhood around, Rank floor, const std::vector<Rank>& rules)
    : vocabulary_(vocabulary), around_(around), floor_(floor), links_(vocabulary.size()) {
  std::vector<uint32_t> ends(vocabulary.size());
  for (const Rank& rank : rules) ++ends[rank.rule().left], ++ends[rank.rule().right];
  for (Token token = 0; token < vocabulary.size(); ++token) {
    links_[token].neighbours.reserve(ends[token]);
    links_[token].rules.reserve(ends[token]);
  }
  for (const Rank& rank : rules) add(rank);
}

void RuleBook::add(Rank rank) {
  const Rule rule = rank.rule();
  const auto number = static_cast<uint32_t>(size());
  keys_.push_back(rank.key);
  counts_.push_back(rank.count);
  links_[rule.left].neighbours.push_back(around_.index(rule.offset, rule.right));
  links_[rule.left].rules.push_back(number);
  links_[rule.right].neighbours.push_back(around_.index(-rule.offset, rule.left));
  links_[rule.right].rules.push_back(number);
  if (rank.count >= bar_) {
    contenders_.push({rank, number, 0});
  } else {
    waiting_.push_back(number);
  }
}

std::optional<Rank> RuleBook::best(const std::function<uint32_t(Rule)>& gain_of) {
  while (true) {
    if (contenders_.empty() || contenders_.top().bound.count < bar_) {
      if (bar_ <= floor_.count) return std::nullopt;
      lower_bar();
      continue;
    }
    Contender top = contenders_.top();
    if (top.bound < floor_) return std::nullopt;
    contenders_.pop();
    const Rule rule = top.bound.rule();
    const bool is_self_rule = rule.left == rule.right;
    if (counts_[top.rule] < top.bound.count) {
      top.bound.count = counts_[top.rule];
    } else if (is_self_rule && top.measured_at != vocabulary_.size()) {
      top.bound.count = gain_of(rule);
      top.measured_at = vocabulary_.size();
    } else {
      return top.bound;
    }
    if (top.bound.count < floor_.count) continue;
    if (top.bound.count >= bar_ || is_self_rule) {
      contenders_.push(top);
    } else {
      waiting_.push_back(top.rule);
    }
  }
}

void RuleBook::lower_bar() {
  uint32_t highest = contenders_.empty() ? 0 : contenders_.top().bound.count;
  size_t kept = 0;
  for (const uint32_t rule : waiting_) {
    waiting_[kept] = rule;
    kept += counts_[rule] >= floor_.count;
    highest = std::max(highest, counts_[rule]);
  }
  waiting_.resize(kept);
  bar_ = std::max(floor_.count, highest - highest / 4);
  const auto promote = [&](uint32_t rule) {
    if (counts_[rule] < bar_) return false;
    contenders_.push({{counts_[rule], keys_[rule]}, rule, 0});
    return true;
  };
  waiting_.erase(std::remove_if(waiting_.begin(), waiting_.end(), promote), waiting_.end());
}

Questions RuleBook::questions() {
  const Token child = vocabulary_.size() - 1;
  const Rule rule = vocabulary_.rule(child);
  links_.resize(vocabulary_.size());
  child_questions_.clear();
  for (int distance = 0; distance <= rule.offset + around_.reach; ++distance) {
    child_questions_.push_back(around_.index(distance, child));
  }
  const auto view = [](const std::vector<uint32_t>& values) {
    return Span<const uint32_t>{values.data(), values.size()};
  };
  return {view(links_[rule.left].neighbours), view(links_[rule.right].neighbours), rule.offset * around_.stride,
          view(child_questions_)};
}

void RuleBook::record(const uint32_t* answers) {
  const Rule rule = vocabulary_.rule(vocabulary_.size() - 1);
  Links &left = links_[rule.left], &right = links_[rule.right];
  const uint32_t* right_answers = answers + left.rules.size();
  const uint32_t* children = right_answers + right.rules.size();

  find_child_rules(answers, children);
  charge_inner_matches(rule.left, 0, children);
  charge_inner_matches(rule.right, rule.offset, children);
  if (rule.left == rule.right) {
    for (size_t at = 0; at < left.rules.size(); ++at) counts_[left.rules[at]] -= right_answers[at];
  } else {
    charge(right, right_answers);
  }
  charge(left, answers);
  for (const Rank& rank : child_rules_) add(rank);
}

// The child stands where its left parent stood, so it has the matches that the parent lost there.
void RuleBook::find_child_rules(const uint32_t* answers, const uint32_t* children) {
  const Token child = vocabulary_.size() - 1;
  const std::vector<uint32_t>& neighbours = links_[vocabulary_.rule(child).left].neighbours;
  const int longest_offset_to_child = around_.reach + 1 - vocabulary_.shape(child).span;
  child_rules_.clear();
  const auto consider = [&](uint32_t count, Rule rule) {
    if (!(Rank::of(count, rule) < floor_)) child_rules_.push_back(Rank::of(count, rule));
  };
  for (size_t at = 0; at < neighbours.size(); ++at) {
    if (answers[at] < floor_.count) continue;
    const int distance = around_.distance(neighbours[at]);
    const Token other = around_.token(neighbours[at]);
    if (distance > 0) {
      consider(answers[at], {child, other, distance});
    } else if (-distance <= longest_offset_to_child) {
      consider(answers[at], {other, child, -distance});
    }
  }
  for (int offset = 1; offset <= longest_offset_to_child; ++offset) consider(children[offset], {child, child, offset});
}

// A match whose two ends were both replaced shows in no answer of its own, but as two children some steps apart.
// It is charged once, from its left end. `end` stood `shift` steps after the child's root.
void RuleBook::charge_inner_matches(Token end, int shift, const uint32_t* children) {
  const Rule merged = vocabulary_.rule(vocabulary_.size() - 1);
  const Links& links = links_[end];
  for (size_t at = 0; at < links.rules.size(); ++at) {
    const Token other = around_.token(links.neighbours[at]);
    if (other != merged.left && other != merged.right) continue;
    const int distance = around_.distance(links.neighbours[at]);
    if (distance < 0 || (distance == 0 && other < end)) continue;
    if (other == merged.left) counts_[links.rules[at]] -= children[shift + distance];
    if (other == merged.right) counts_[links.rules[at]] -= children[std::abs(shift + distance - merged.offset)];
  }
}

// Takes off the matches that lost one end, and forgets dead rules.
void RuleBook::charge(Links& links, const uint32_t* answers) {
  uint32_t *rules = links.rules.data(), *neighbours = links.neighbours.data(), *counts = counts_.data();
  const uint32_t least = floor_.count;
  size_t kept = 0;
  for (size_t at = 0; at < links.rules.size(); ++at) {
    const uint32_t rule = rules[at];
    const uint32_t count = counts[rule] -= answers[at];
    rules[kept] = rule;
    neighbours[kept] = neighbours[at];
    kept += count >= least;
  }
  links.rules.resize(kept);
  links.neighbours.resize(kept);
}

}  // namespace tokexp::set_bpe

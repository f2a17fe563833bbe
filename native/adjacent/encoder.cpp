#include "adjacent/encoder.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace tokexp::adjacent {
namespace {

// Up to this length, rescanning all the pairs after each merge is quicker than keeping a queue.
constexpr size_t kShort = 32;
// The queue numbers up to three matches an atom with 32 bits.
constexpr size_t kLongest = 1'000'000'000;
constexpr uint32_t kWorkPerPoll = 1 << 16;

}  // namespace

Encoder::Encoder(const std::vector<Rule>& rules) {
  ranks_.reserve(2 * rules.size());  // most look-ups miss, and a miss is quick only in a sparse table
  for (const Rule& rule : rules) {
    if (rule.left < 0 || rule.right < 0 || rule.token < 0) {
      refuse("Merge ", tokens_.size(), " holds a negative id. The merge table is damaged: restore it from a copy.");
    }
    const PairKey key = pair_key(rule.left, rule.right);
    if (!ranks_.find(key)) ranks_[key] = static_cast<uint32_t>(tokens_.size());
    tokens_.push_back(rule.token);
  }
}

void Encoder::encode(Span<const Token> atoms, Scratch& scratch, std::vector<Token>& out, Monitor* monitor) const {
  if (atoms.size > kLongest) {
    refuse("A sequence of ", atoms.size, " atoms is longer than the limit of ", kLongest, ". Cut it into pieces.");
  }
  if (atoms.size > kShort) {
    encode_long(atoms, scratch, out, monitor);
  } else if (atoms.size > 0) {
    encode_short(atoms, out);
  }
}

void Encoder::encode_short(Span<const Token> atoms, std::vector<Token>& out) const {
  // Each entry is a rank above a position, so the smallest one names the next merge.
  const auto entry = [](uint32_t rank, size_t position) { return uint64_t{rank} << 8 | position; };
  const size_t size = atoms.size;
  Token tokens[kShort];
  uint64_t entries[kShort];
  uint8_t next[kShort], previous[kShort + 1];
  for (size_t at = 0; at < size; ++at) {
    tokens[at] = atoms[at];
    entries[at] = entry(at + 1 < size ? rank_of(atoms[at], atoms[at + 1]) : kNoRank, at);
    next[at] = static_cast<uint8_t>(at + 1);
    previous[at + 1] = static_cast<uint8_t>(at);
  }
  for (;;) {
    uint64_t best = entry(kNoRank, 0);
    for (size_t at = 0; at + 1 < size; ++at) best = std::min(best, entries[at]);
    if (best >> 8 == kNoRank) break;
    const uint8_t at = best & 0xff, gone = next[at], after = next[gone];
    const Token token = tokens[at] = tokens_[best >> 8];
    next[at] = after;
    previous[after] = at;
    entries[gone] = entry(kNoRank, gone);
    entries[at] = entry(after < size ? rank_of(token, tokens[after]) : kNoRank, at);
    if (at > 0) entries[previous[at]] = entry(rank_of(tokens[previous[at]], token), previous[at]);
  }
  for (size_t at = 0; at < size; at = next[at]) out.push_back(tokens[at]);
}

void Encoder::encode_long(Span<const Token> atoms, Scratch& scratch, std::vector<Token>& out, Monitor* monitor) const {
  const auto size = static_cast<uint32_t>(atoms.size);
  scratch.nodes.resize(size + 1);
  scratch.queue.reset(tokens_.size());
  Scratch::Node* nodes = scratch.nodes.data();
  uint32_t work = 0;
  const auto link = [&](uint32_t at, uint32_t after, Token right) {
    nodes[at].next = after;
    nodes[after].previous = at;
    nodes[at].rank = after < size ? rank_of(nodes[at].token, right) : kNoRank;
    if (nodes[at].rank != kNoRank) scratch.queue.push({nodes[at].rank, at});
    if (++work % kWorkPerPoll == 0 && monitor) monitor->poll();
  };
  for (uint32_t at = 0; at < size; ++at) {
    nodes[at].token = atoms[at];
    link(at, at + 1, at + 1 < size ? atoms[at + 1] : 0);
  }
  for (RankQueue::Match match{}; scratch.queue.pop(match);) {
    __builtin_prefetch(nodes + scratch.queue.soon());
    __builtin_prefetch(nodes + scratch.queue.soon() + 3);
    Scratch::Node& node = nodes[match.position];
    if (node.rank != match.rank) continue;  // another merge took one of its two tokens
    const uint32_t after = nodes[node.next].next;
    nodes[node.next].rank = kNoRank;
    node.token = tokens_[match.rank];
    if (match.position > 0) link(node.previous, match.position, node.token);
    link(match.position, after, nodes[after].token);
  }
  for (uint32_t at = 0; at < size; at = nodes[at].next) out.push_back(nodes[at].token);
}

}  // namespace tokexp::adjacent

// The training sequences with their pair counts, kept exact through merges.
#pragma once

#include <cstdint>
#include <vector>

#include "adjacent/census.hpp"
#include "adjacent/layout.hpp"
#include "adjacent/team.hpp"

namespace tokexp::adjacent {

struct Candidate {
  int64_t count;
  PairKey key;

  // The better rule is the greater: the higher count, and among equals the smaller (left, right).
  bool operator<(const Candidate& other) const { return count != other.count ? count < other.count : key > other.key; }
};

class Corpus {
 public:
  // Each token of the layout counts as one atom towards `max_atoms`. Call recount() before the first merge.
  Corpus(Layout layout, Token token_count, int64_t max_atoms);

  // Takes a new census, which keeps the pairs that occur at least `floor` times, and returns them.
  std::vector<Candidate> recount(int64_t floor, Team& team);

  // Replaces a kept pair by the next token, left to right, and returns the gain.
  int64_t merge(PairKey key, Team& team);

  // The kept pairs that the last merge made. Their counts are upper bounds.
  const std::vector<Candidate>& born() const { return born_; }

  // Merges between these two calls leave no trace.
  void begin_trial() { in_trial_ = true; }
  void undo_trial();

  // Whether any two neighbours could merge, however rare they are.
  bool has_legal_pair() const;

  // The pair must be a kept one.
  int64_t count(PairKey key) const { return index_.pairs.find(key)->count; }

  int64_t floor() const { return index_.floor; }
  Token token_count() const { return static_cast<Token>(index_.atoms.size()); }
  int64_t weighted_tokens() const { return layout_.weighted_tokens; }

 private:
  struct Match {
    Position position;
    Token neighbour[2];  // before and after, as the match found them
  };

  // The matches beside one neighbour, on one side.
  struct Tally {
    int64_t weight = 0;
    Position matches = 0;
  };

  // One thread's share of a merge. Arrays over neighbours are indexed by id + 1, which gives kGap a place too.
  struct alignas(64) Part {
    Span<const Position> positions;
    Unfilled<Match> matches;
    std::vector<Tally> tallies[2];
    Unfilled<Token> seen[2];  // the neighbours whose tallies are not zero
    int64_t gain = 0;
  };

  struct Journal {
    struct Step {
      PairKey key;
      size_t first_match;
    };

    std::vector<Step> steps;
    std::vector<Position> matches;
    std::vector<Candidate> losses;
    std::vector<PairKey> born;
  };

  size_t divide(Span<const Position> positions, Position span, const Team& team);
  void replace(PairKey key, Part& part);
  void add_up(size_t parts);
  Position* update_pairs(PairKey key);
  void list_matches(Part& part, Position* list) const;
  void lose(PairKey key, int64_t weight);

  Layout layout_;
  std::vector<Position> spans_;  // the slots that a token covers, by id + 1
  PairIndex index_;
  bool is_fresh_ = true;  // each token has one slot

  std::vector<Part> parts_;
  std::vector<Position> list_starts_[2];  // by neighbour: where the positions of its new pair go
  std::vector<Candidate> born_;

  bool in_trial_ = false;
  Journal journal_;
};

}  // namespace tokexp::adjacent

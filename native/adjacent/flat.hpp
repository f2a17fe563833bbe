// Adjacent merges over the active cells of an episode in row-major order.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "adjacent/encoder.hpp"
#include "core/monitor.hpp"
#include "core/types.hpp"

namespace tokexp::adjacent {

// Called with a number of bytes before they are allocated; it throws if they are too many.
using Reserve = std::function<void(int64_t bytes)>;

struct DecodedCells {
  std::vector<int32_t> values;  // [steps, D]
  std::vector<int64_t> ends;
};

// In these methods `cells` is [steps, D] and `ends` counts steps. Cell is int8_t, int16_t or int32_t.
class FlatCodec {
 public:
  // Merge i joins lefts[i] and rights[i], and takes the i-th id after the atoms.
  FlatCodec(Span<const int64_t> bins, Span<const int64_t> lefts, Span<const int64_t> rights);

  // The atoms of each episode, for training. `atoms` must have room for every cell; returns their ends.
  template <class Cell>
  std::vector<int64_t> flatten(Span<const Cell> cells, Span<const int64_t> ends, Span<Token> atoms, int threads) const;

  template <class Cell>
  IdSequences encode(Span<const Cell> cells, Span<const int64_t> ends, int threads, Monitor& monitor) const;

  // `active` is [sequences, D].
  DecodedCells decode(Span<const Token> ids, Span<const int64_t> ends, Span<const bool> active, int threads,
                      const Reserve& reserve, Monitor& monitor) const;

  // For each token its (step offset, dimension, value) rows, back to back; `ends` counts rows.
  DecodedCells spell(Span<const Token> tokens, const Reserve& reserve) const;

  size_t width() const { return first_atoms_.size() - 1; }

 private:
  struct Parents {
    Token left;
    Token right;
  };

  struct Atom {
    int32_t dimension;
    int32_t value;
  };

  Token atom_count() const { return first_atoms_.back(); }
  int64_t checked_length(Token id, size_t sequence, size_t position) const;

  template <class Cell>
  void flatten_episode(Span<const Cell> cells, size_t episode, Token* atoms) const;

  template <class Visit>
  void visit_atoms(Token token, std::vector<Token>& stack, Visit&& visit) const;

  std::vector<Token> first_atoms_;  // by dimension, and then the atom count
  std::vector<Atom> atoms_;
  std::vector<Parents> parents_;  // by merge
  std::vector<int64_t> lengths_;  // the cells of each token
  Encoder encoder_{std::vector<Rule>{}};
};

}  // namespace tokexp::adjacent

// The cells of every token of a vocabulary, whatever family made it.
#pragma once

#include <cstdint>
#include <vector>

#include "core/types.hpp"

namespace tokexp::actions {

struct ShapeCell {
  int32_t step, column, bin;
};

class Shapes {
 public:
  // `rows` holds (step, column, bin) triples, each token's in row-major order from step 0. If `are_runs`, a token
  // covers consecutive active cells, as with adjacent merges; otherwise it may have holes.
  Shapes(Span<const int32_t> rows, Span<const int64_t> ends, std::vector<int32_t> bins, bool are_runs);

  Token size() const { return static_cast<Token>(starts_.size() - 1); }
  Span<const ShapeCell> of(Token token) const {
    const auto index = static_cast<size_t>(token);
    return {&cells_[starts_[index]], starts_[index + 1] - starts_[index]};
  }
  const std::vector<Token>& rooted_in(size_t column) const { return rooted_[column]; }
  const std::vector<int32_t>& bins() const { return bins_; }
  bool are_runs() const { return are_runs_; }
  int32_t span() const { return span_; }  // the most steps in a token

 private:
  std::vector<ShapeCell> cells_;
  std::vector<size_t> starts_{0};
  std::vector<std::vector<Token>> rooted_;
  std::vector<int32_t> bins_;
  bool are_runs_;
  int32_t span_ = 1;
};

// Tokens that begin with the same cells share a path. A node's children lie side by side, in row-major order and
// then by bin.
class ShapeTrie {
 public:
  struct Node {
    ShapeCell cell;
    Token token;  // the lowest that ends here, or -1
    uint32_t first_child, end_child;
  };

  explicit ShapeTrie(const Shapes& shapes);

  const Node& root() const { return nodes_[0]; }
  Span<const Node> children(const Node& node) const {
    return {nodes_.data() + node.first_child, node.end_child - node.first_child};
  }

 private:
  std::vector<Node> nodes_;
};

}  // namespace tokexp::actions

#include "actions/shapes.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/error.hpp"

namespace tokexp::actions {
namespace {

constexpr int32_t kMaxSpanWithHoles = 4096;

bool comes_before(const ShapeCell& a, const ShapeCell& b) {
  return std::tie(a.step, a.column, a.bin) < std::tie(b.step, b.column, b.bin);
}

[[noreturn]] void refuse_token(size_t token) {
  refuse("The cells of token ", token, " are damaged. Restore the run folder from a copy.");
}

}  // namespace

Shapes::Shapes(Span<const int32_t> rows, Span<const int64_t> ends, std::vector<int32_t> bins, bool are_runs)
    : rooted_(bins.size()), bins_(std::move(bins)), are_runs_(are_runs) {
  if (rows.size / 3 >= static_cast<size_t>(std::numeric_limits<int32_t>::max())) refuse("The tokens are too long.");
  cells_.reserve(rows.size / 3);
  for (size_t token = 0; token < ends.size; ++token) {
    const size_t start = cells_.size(), end = static_cast<size_t>(ends[token]);
    if (end <= start || end > rows.size / 3) refuse_token(token);
    for (size_t at = start; at < end; ++at) {
      const ShapeCell cell{rows[3 * at], rows[3 * at + 1], rows[3 * at + 2]};
      const auto column = static_cast<size_t>(cell.column);
      if (column >= bins_.size() || cell.bin < 0 || cell.bin >= bins_[column]) refuse_token(token);
      const bool in_order = at == start
                                ? cell.step == 0
                                : std::tie(cells_.back().step, cells_.back().column) < std::tie(cell.step, cell.column);
      if (!in_order || cell.step > (are_runs ? static_cast<int32_t>(at - start) : kMaxSpanWithHoles)) {
        refuse_token(token);
      }
      cells_.push_back(cell);
    }
    starts_.push_back(end);
    span_ = std::max(span_, cells_.back().step + 1);
    rooted_[static_cast<size_t>(cells_[start].column)].push_back(static_cast<Token>(token));
  }
}

ShapeTrie::ShapeTrie(const Shapes& shapes) {
  std::vector<Token> tokens(static_cast<size_t>(shapes.size()));
  std::iota(tokens.begin(), tokens.end(), 0);
  std::stable_sort(tokens.begin(), tokens.end(), [&](Token a, Token b) {
    const auto left = shapes.of(a), right = shapes.of(b);
    return std::lexicographical_compare(left.begin(), left.end(), right.begin(), right.end(), comes_before);
  });

  // The tokens below a node are a range of the sorted ones. Depth first, so that a long path lies in one piece.
  struct Pending {
    size_t node, first, end, depth;
  };
  nodes_.push_back({{0, 0, 0}, -1, 0, 0});
  for (std::vector<Pending> stack{{0, 0, tokens.size(), 0}}; !stack.empty();) {
    auto [node, first, end, depth] = stack.back();
    stack.pop_back();
    if (first < end && shapes.of(tokens[first]).size == depth) nodes_[node].token = tokens[first];
    while (first < end && shapes.of(tokens[first]).size == depth) ++first;
    nodes_[node].first_child = static_cast<uint32_t>(nodes_.size());
    for (size_t last = first; first < end; first = last) {
      const ShapeCell cell = shapes.of(tokens[first])[depth];
      while (last < end && !comes_before(cell, shapes.of(tokens[last])[depth])) ++last;
      stack.push_back({nodes_.size(), first, last, depth + 1});
      nodes_.push_back({cell, -1, 0, 0});
    }
    nodes_[node].end_child = static_cast<uint32_t>(nodes_.size());
  }
}

}  // namespace tokexp::actions

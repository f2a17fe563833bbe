// Short token sequences that decode close enough to the input. docs/algorithms/search.md has the reasoning.
#pragma once

#include <memory>
#include <vector>

#include "actions/shapes.hpp"
#include "actions/target.hpp"
#include "core/monitor.hpp"

namespace tokexp::actions {

struct SearchTools {
  const Shapes& shapes;
  const ShapeTrie& trie;
  const Alphabet& alphabet;
  const SearchOptions& options;
  Monitor& monitor;
};

// Each gives no tokens if every partial sequence that it kept was a dead end.
// For tokens that are runs. The target must hold no stop: the search places those.
std::vector<Token> search_runs(const Target& target, const SearchTools& tools);
// For tokens with holes. `plain` is a tiling of the target's cells.
std::vector<Token> search_tiles(const Target& target, Span<const Token> plain, const SearchTools& tools);

// The sequences that the merges give, back to back.
struct PlainIds {
  Span<const Token> ids;
  Span<const int64_t> ends;
};

class Search {
 public:
  Search(std::shared_ptr<const Shapes> shapes, std::shared_ptr<const Alphabet> alphabet, const SearchOptions& options);

  // A sequence stays plain where that is shorter than what the search finds.
  IdSequences run(const Rows<int32_t>& cells, const Rows<double>& residuals, PlainIds plain, int threads,
                  Monitor& monitor) const;

 private:
  std::shared_ptr<const Shapes> shapes_;
  std::shared_ptr<const Alphabet> alphabet_;
  ShapeTrie trie_;
  SearchOptions options_;
};

// The tokens of partial sequences, which share their beginnings.
class Trace {
 public:
  static constexpr int64_t kStart = -1;

  int64_t extend(int64_t parent, Token token) {
    links_.push_back({parent, token});
    return static_cast<int64_t>(links_.size()) - 1;
  }

  std::vector<Token> tokens(int64_t link) const {
    std::vector<Token> backwards;
    for (; link != kStart; link = links_[link].parent) backwards.push_back(links_[link].token);
    return {backwards.rbegin(), backwards.rend()};
  }

 private:
  struct Link {
    int64_t parent;
    Token token;
  };
  std::vector<Link> links_;
};

}  // namespace tokexp::actions

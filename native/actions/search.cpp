#include "actions/search.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/parallel.hpp"

namespace tokexp::actions {

Search::Search(std::shared_ptr<const Shapes> shapes, std::shared_ptr<const Alphabet> alphabet,
               const SearchOptions& options)
    : shapes_(std::move(shapes)), alphabet_(std::move(alphabet)), trie_(*shapes_), options_(options) {
  alphabet_->require_bins(shapes_->bins());
  options_.check();
}

IdSequences Search::run(const Rows<int32_t>& cells, const Rows<double>& residuals, PlainIds plain, int threads,
                        Monitor& monitor) const {
  const Rows<Token> plain_rows{plain.ids, plain.ends, 1};
  cells.check(), residuals.check(), plain_rows.check();
  const size_t count = cells.ends.size;
  if (cells.columns != alphabet_->columns() || residuals.columns != cells.columns || residuals.ends.size != count ||
      plain.ends.size != count) {
    refuse("The cells, their residuals and their ids do not belong together.");
  }

  const SearchTools tools{*shapes_, trie_, *alphabet_, options_, monitor};
  std::vector<std::vector<Token>> found(count);
  parallel_for(static_cast<int64_t>(count), threads, [&](int64_t index, int) {
    const auto sequence = static_cast<size_t>(index);
    const int64_t start = plain_rows.start(sequence);
    const Span<const Token> merged{plain_rows.row(start), static_cast<size_t>(plain.ends[sequence] - start)};
    const Target target(cells, residuals, sequence, *alphabet_, options_);
    std::vector<Token>& ids = found[sequence];
    ids = shapes_->are_runs() ? search_runs(target, tools) : search_tiles(target, merged, tools);
    if (ids.empty() || merged.size < ids.size()) ids.assign(merged.begin(), merged.end());
    monitor.report(index);
  });

  IdSequences sequences;
  for (const std::vector<Token>& ids : found) {
    sequences.ids.insert(sequences.ids.end(), ids.begin(), ids.end());
    sequences.ends.push_back(static_cast<int64_t>(sequences.ids.size()));
  }
  return sequences;
}

}  // namespace tokexp::actions

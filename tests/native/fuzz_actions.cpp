// Any alphabet, tokens, cells and ids: either an InputError, or results that agree with each other.
#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "actions/cursor.hpp"
#include "actions/search.hpp"
#include "fuzzing.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::actions;

constexpr bool kAllActive[] = {true, true, true};

std::shared_ptr<Alphabet> any_alphabet(FuzzedDataProvider& input) {
  std::vector<int32_t> low(input.ConsumeIntegralInRange<size_t>(1, std::size(kAllActive))), width;
  for (int32_t& one : low) one = -number<int16_t>(input, 0, 1), width.push_back(2 + number<int8_t>(input, 0, 1));
  return std::make_shared<Alphabet>(low, width, low.size() == 1 ? number<int8_t>(input, 0, 3) : 0);
}

// The atoms first, so that the atom of a cell is known.
std::shared_ptr<Shapes> any_shapes(FuzzedDataProvider& input, const Alphabet& alphabet) {
  const auto columns = static_cast<int32_t>(alphabet.columns());
  std::vector<int32_t> rows, bins;
  std::vector<int64_t> ends;
  for (int32_t column = 0; column < columns; ++column) {
    bins.push_back(alphabet.bins(column));
    for (int32_t bin = 0; bin < bins.back(); ++bin) {
      rows.insert(rows.end(), {0, column, bin});
      ends.push_back(static_cast<int64_t>(rows.size() / 3));
    }
  }
  const bool are_runs = input.ConsumeBool();
  for (int tokens = input.ConsumeIntegralInRange(0, 8); tokens > 0; --tokens) {
    int32_t slot = input.ConsumeIntegralInRange(0, columns - 1);
    for (int cells = input.ConsumeIntegralInRange(2, 5); cells > 0; --cells) {
      rows.insert(rows.end(), {slot / columns, slot % columns, number<int32_t>(input, 0, bins[slot % columns] - 1)});
      slot += are_runs ? 1 : input.ConsumeIntegralInRange(1, 4);
    }
    ends.push_back(static_cast<int64_t>(rows.size() / 3));
  }
  return std::make_shared<Shapes>(view(rows), view(ends), bins, are_runs);
}

// Outside any handler of InputError: levels that were read are spelt and read again, and so is what a search finds.
void check_levels(FuzzedDataProvider& input, const std::shared_ptr<Alphabet>& alphabet,
                  const std::shared_ptr<Shapes>& shapes, const OwnedRows<int64_t>& levels) noexcept {
  const size_t columns = alphabet->columns();
  const Span<const bool> active{kAllActive, columns};
  const int64_t steps = levels.ends[0];
  const auto cells = alphabet->spell({view(levels.values), view(levels.ends), columns}, active, !shapes->are_runs());
  const Rows<int32_t> cell_rows{view(cells.values), view(cells.ends), columns};
  require(alphabet->read(cell_rows, steps).values == levels.values);

  std::vector<Token> atoms;
  for (size_t at = 0; at < cells.values.size(); ++at)
    atoms.push_back(shapes->rooted_in(at % columns)[cells.values[at]]);
  const std::vector<int64_t> atom_ends{static_cast<int64_t>(atoms.size())};
  std::vector<double> residuals(levels.values.size());
  for (double& residual : residuals) residual = input.ConsumeIntegral<int8_t>() / 100.0;
  const int order = input.ConsumeIntegralInRange(0, 2);
  const double radius = order == 0 && input.ConsumeBool() ? std::numeric_limits<double>::infinity() : 1.5;
  const Search search(shapes, alphabet, {order, radius, 0.5, 0, alphabet->line(), 2, 1});
  Monitor monitor;
  const Rows<double> residual_rows{view(residuals), view(levels.ends), columns};
  Cursor cursor(shapes, alphabet, active, steps);
  for (const Token id : search.run(cell_rows, residual_rows, {view(atoms), view(atom_ends)}, 1, monitor).ids) {
    cursor.push(id);
  }
  require(cursor.is_done());
}

// Until its steps are whole, a cursor allows some id.
void walk(FuzzedDataProvider& input, Cursor cursor) {
  const auto size = static_cast<size_t>(cursor.vocab_size());
  const auto mask = std::make_unique<bool[]>(size);
  for (int count = input.ConsumeIntegralInRange(0, 80); count > 0; --count) {
    cursor.allowed({mask.get(), size});
    std::vector<Token> allowed;
    for (size_t token = 0; token < size; ++token) {
      if (mask[token]) allowed.push_back(static_cast<Token>(token));
    }
    require(allowed.empty() == cursor.is_done());
    if (allowed.empty()) return;
    const auto choice = number<Token>(input, 0, static_cast<int64_t>(allowed.size()) - 1);
    cursor.push(static_cast<size_t>(choice) < allowed.size() ? allowed[choice] : choice);
  }
}

}  // namespace

void fuzz(FuzzedDataProvider& input) {
  const auto alphabet = any_alphabet(input);
  const auto shapes = any_shapes(input, *alphabet);
  const size_t columns = alphabet->columns();
  const int64_t steps = std::max(alphabet->line(), 1) * input.ConsumeIntegralInRange(1, 6);
  walk(input, Cursor(shapes, alphabet, {kAllActive, columns}, steps));

  const std::vector<int64_t> ends{input.ConsumeIntegralInRange(1, 40)};
  std::vector<int32_t> cells(ends[0] * columns);
  for (size_t at = 0; at < cells.size(); ++at) cells[at] = number<int32_t>(input, 0, alphabet->bins(at % columns) - 1);
  const auto levels = alphabet->read({view(cells), view(ends), columns}, alphabet->line() ? steps : 0);
  check_levels(input, alphabet, shapes, levels);
}

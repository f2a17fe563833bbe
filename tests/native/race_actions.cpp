// Searches a batch with 1 to 8 threads, over tokens that are runs and tokens with holes.
#include <cstdio>
#include <random>
#include <vector>

#include "actions/search.hpp"
#include "driver.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::actions;

constexpr int kSequences = 64, kSteps = 50, kWidth = 3;

std::vector<Token> search(bool are_runs, int threads) {
  const auto alphabet = std::make_shared<Alphabet>(std::vector<int32_t>{-1}, std::vector<int32_t>{kWidth}, 0);
  std::vector<int32_t> rows, cells;
  std::vector<int64_t> token_ends, ends;
  const auto add_token = [&](std::initializer_list<int32_t> triples) {
    rows.insert(rows.end(), triples);
    token_ends.push_back(static_cast<int64_t>(rows.size() / 3));
  };
  for (int32_t bin = 0; bin < alphabet->bins(0); ++bin) add_token({0, 0, bin});
  for (int32_t bin = 0; bin < kWidth; ++bin) add_token({0, 0, bin, are_runs ? 1 : 2, 0, 1});
  const auto shapes = std::make_shared<Shapes>(view(rows), view(token_ends), std::vector{alphabet->bins(0)}, are_runs);

  std::mt19937 random(1);
  for (int at = 0; at < kSequences * kSteps; ++at) cells.push_back(static_cast<int32_t>(random() % kWidth));
  for (int sequence = 1; sequence <= kSequences; ++sequence) ends.push_back(sequence * kSteps);
  const std::vector<double> residuals(cells.size(), 0.25);
  Monitor monitor;
  return Search(shapes, alphabet, {1, 1.0, 0.001, 0, 0, 4, 0.5})
      .run({view(cells), view(ends), 1}, {view(residuals), view(ends), 1}, {view(cells), view(ends)}, threads, monitor)
      .ids;
}

}  // namespace

int main() {
  for (const bool are_runs : {true, false}) {
    const std::vector<Token> expected = search(are_runs, 1);
    require(expected.size() < kSequences * kSteps);
    for (const int threads : {2, 3, 8}) {
      if (search(are_runs, threads) != expected) return std::printf("wrong at %d threads\n", threads), 1;
    }
  }
  return 0;
}

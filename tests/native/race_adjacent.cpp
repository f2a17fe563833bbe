// Drives the threaded parts of the adjacent engine, and checks that the thread count changes no result.
#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "adjacent/flat.hpp"
#include "adjacent/trainer.hpp"
#include "driver.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::adjacent;

constexpr int64_t kSteps = 270'000, kEpisodes = 9;

// Everything that training, encoding and decoding give, as one list. Empty if the round trip fails.
std::vector<int64_t> results(const std::vector<int32_t>& cells, int64_t bin_count, int64_t candidates, int threads) {
  const std::vector<int64_t> bins{bin_count};
  std::vector<int64_t> ends, weights, lefts, rights, all;
  for (int64_t episode = 1; episode <= kEpisodes; ++episode) {
    ends.push_back(kSteps / kEpisodes * episode);
    weights.push_back(episode);
  }
  std::vector<Token> atoms(cells.size());
  FlatCodec(view(bins), {}, {}).flatten(view(cells), view(ends), {atoms.data(), atoms.size()}, threads);

  Options options;
  options.first_token = static_cast<Token>(bin_count);
  options.cutoff = options.first_token + 3;
  options.limit = options.first_token + 60;
  options.candidates = candidates;
  options.lookahead = 3;
  options.threads = threads;
  Monitor monitor([](int64_t) {});
  for (const Merge& merge : train({view(atoms), view(ends), view(weights)}, options, monitor).merges) {
    lefts.push_back(merge.left);
    rights.push_back(merge.right);
    all.insert(all.end(), {merge.left, merge.right, merge.count, merge.gain});
  }

  const FlatCodec codec(view(bins), view(lefts), view(rights));
  const IdSequences encoded = codec.encode(view(cells), view(ends), threads, monitor);
  all.insert(all.end(), encoded.ids.begin(), encoded.ids.end());
  bool active[kEpisodes];
  std::fill_n(active, kEpisodes, true);
  const DecodedCells decoded =
      codec.decode(view(encoded.ids), view(encoded.ends), {active, kEpisodes}, threads, [](int64_t) {}, monitor);
  return decoded.values == cells ? all : std::vector<int64_t>{};
}

}  // namespace

int main() {
  // Runs of equal values make matches touch where the threads' shares meet. Only a large alphabet is counted by
  // hashing.
  for (const int64_t bin_count : {4, 2000}) {
    std::mt19937 random(1);
    std::vector<int32_t> cells{0};
    while (cells.size() < kSteps) {
      cells.push_back(random() % 2 ? cells.back() : static_cast<int32_t>(random() % (random() % 8 ? 4 : bin_count)));
    }
    for (const int64_t candidates : {1, 4}) {
      const std::vector<int64_t> alone = results(cells, bin_count, candidates, 1);
      for (const int threads : {2, 3, 8}) {
        if (alone.empty() || results(cells, bin_count, candidates, threads) != alone) {
          std::fprintf(stderr, "The results on %d threads differ from those on one.\n", threads);
          return 1;
        }
      }
    }
  }
  return 0;
}

// Trains, encodes and decodes with 1 to 8 threads, and stops a training from its monitor.
#include <algorithm>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "driver.hpp"
#include "set_bpe/decoder.hpp"
#include "set_bpe/encoder.hpp"
#include "set_bpe/training.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::set_bpe;

constexpr int kWidth = 6;
constexpr int kEpisodes = 240;
constexpr int kSteps = 100;

struct Data {
  Data() {
    std::mt19937 random(1);
    for (size_t at = 0; at < kEpisodes * kSteps * kWidth; ++at) {
      values.push_back(at >= kWidth && random() % 4 ? values[at - kWidth] : static_cast<int32_t>(random() % 5));
    }
    for (int episode = 1; episode <= kEpisodes; ++episode) ends.push_back(episode * kSteps);
  }

  Corpus corpus() const { return {values.data(), kEpisodes * kSteps, kWidth, view(ends)}; }

  std::vector<int32_t> values;
  std::vector<int64_t> ends;
  std::vector<int64_t> bins = std::vector<int64_t>(kWidth, 5);
};

// The ids, or nothing if they do not decode to the data.
std::vector<Token> round_trip(const Data& data, int threads) {
  Monitor monitor;
  Vocabulary vocabulary(view(data.bins), {});
  const auto learn = [&](const Training& training) {
    for (const Merge& merge : training.merges) vocabulary.add({merge.left, merge.right, merge.offset});
  };
  TiledSteps tiled;  // an odd number of threads hands it over, and an even one replays
  learn(train_spatial(data.corpus(), vocabulary, {{150, 1, threads}, threads, threads, 200}, monitor,
                      threads % 2 ? &tiled : nullptr));
  learn(train_temporal(data.corpus(), vocabulary, 24, {{300, 1, threads}, threads, threads, 100'000}, monitor,
                       std::move(tiled)));
  const IdSequences encoded = Encoder(vocabulary).encode(data.corpus(), threads, monitor);

  bool active[kEpisodes * kWidth];
  std::fill(std::begin(active), std::end(active), true);
  const IdBatch batch{view(encoded.ids), view(encoded.ends), {active, std::size(active)}};
  const Decoder decoder(vocabulary);
  std::vector<int32_t> decoded(data.values.size());
  decoder.decode(batch, decoder.step_ends(batch), decoded.data(), threads, monitor);
  return decoded == data.values ? encoded.ids : std::vector<Token>();
}

bool stops_when_told(const Data& data) {
  struct Stopped {};
  Monitor monitor([](int64_t) { throw Stopped{}; });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // so that its first call comes early in the training
  try {
    train_temporal(data.corpus(), {view(data.bins), {}}, 8, {{100'000, 1, 4}, 4, 4, 0}, monitor);
  } catch (const Stopped&) {
    return true;
  }
  return false;
}

}  // namespace

int main() {
  const Data data;
  const std::vector<Token> expected = round_trip(data, 1);
  for (const int threads : {2, 3, 8}) {
    if (expected.empty() || round_trip(data, threads) != expected) {
      return std::printf("wrong at %d threads\n", threads), 1;
    }
  }
  return stops_when_told(data) ? 0 : 1;
}

// Feeds arbitrary rules, ids and cells to the flat codec, and arbitrary sequences to the trainer.
// Each may refuse its input; what it accepts must be consistent.
#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "adjacent/flat.hpp"
#include "adjacent/trainer.hpp"
#include "core/error.hpp"
#include "fuzzing.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::adjacent;

template <class T>
std::vector<T> numbers(FuzzedDataProvider& input, size_t count, int64_t low, int64_t high) {
  std::vector<T> values(count);
  for (T& value : values) value = number<T>(input, low, high);
  return values;
}

std::vector<int64_t> two_ends(FuzzedDataProvider& input, int64_t total) {
  return {number<int64_t>(input, 0, total), number<int64_t>(input, total, total)};
}

void small_only(int64_t bytes) {
  if (bytes > 1 << 16) refuse("too large");
}

void decode_any(FuzzedDataProvider& input, const FlatCodec& codec, int64_t tokens, Monitor& monitor) {
  const auto ids = numbers<Token>(input, input.ConsumeIntegralInRange(0, 24), 0, tokens - 1);
  const auto ends = two_ends(input, static_cast<int64_t>(ids.size()));
  const size_t flags = 2 * codec.width();
  const auto active = std::make_unique<bool[]>(flags);
  std::generate_n(active.get(), flags, [&] { return !input.ConsumeBool(); });
  const DecodedCells cells = codec.decode(view(ids), view(ends), {active.get(), flags}, 1, small_only, monitor);
  const auto present = std::count_if(cells.values.begin(), cells.values.end(), [](int32_t cell) { return cell >= 0; });
  require(static_cast<size_t>(3 * present) == codec.spell(view(ids), [](int64_t) {}).values.size());
}

void round_trip_any(FuzzedDataProvider& input, const FlatCodec& codec, Monitor& monitor) {
  const size_t width = codec.width(), steps = input.ConsumeIntegralInRange(2, 60);
  const auto cells = numbers<int32_t>(input, steps * width, -1, 2);
  const auto ends = two_ends(input, static_cast<int64_t>(steps));
  const IdSequences encoded = codec.encode(view(cells), view(ends), 1, monitor);
  const auto active = std::make_unique<bool[]>(2 * width);
  for (size_t at = 0; at < 2 * width; ++at) active[at] = cells[at / width * ends[0] * width + at % width] != -1;
  try {
    const DecodedCells decoded =
        codec.decode(view(encoded.ids), view(encoded.ends), {active.get(), 2 * width}, 1, small_only, monitor);
    require(decoded.values == cells && decoded.ends == ends);
  } catch (const InputError&) {
    std::abort();
  }
}

void use_any_rules(FuzzedDataProvider& input, Monitor& monitor) {
  const auto bins = numbers<int64_t>(input, input.ConsumeIntegralInRange(0, 3), 1, 3);
  int64_t tokens = 1;
  for (const int64_t size : bins) {
    if (size > 1000 && size <= 1 << 24) return;  // legal, but slow to set up
    tokens += std::clamp<int64_t>(size, 0, 1000);
  }
  std::vector<int64_t> lefts, rights;
  for (int merges = input.ConsumeIntegralInRange(0, 40); merges > 0; --merges, ++tokens) {
    lefts.push_back(number<int64_t>(input, 0, tokens - 1));
    rights.push_back(number<int64_t>(input, 0, tokens - 1));
  }
  const FlatCodec codec(view(bins), view(lefts), view(rights));
  input.ConsumeBool() ? decode_any(input, codec, tokens, monitor) : round_trip_any(input, codec, monitor);
}

// The gains must add up to what the encoder saves with the learned rules.
void train_on_any(FuzzedDataProvider& input, Monitor& monitor) {
  Options options;
  options.first_token = input.ConsumeIntegralInRange(1, 4);
  options.limit = options.first_token + input.ConsumeIntegralInRange(0, 30);
  options.cutoff = number<Token>(input, 0, 12);
  options.min_count = number<int64_t>(input, 1, 3);
  options.max_atoms = number<int64_t>(input, 1, 100);
  options.never_merges = number<Token>(input, -1, 5);
  options.candidates = number<int64_t>(input, 1, 3);
  options.lookahead = number<int64_t>(input, 1, 5);
  const auto weights = numbers<int64_t>(input, 2, 1, 5000);
  const auto tokens = numbers<Token>(input, input.ConsumeIntegralInRange(0, 120), 0, options.first_token - 1);
  const auto ends = two_ends(input, static_cast<int64_t>(tokens.size()));
  const Training training = train({view(tokens), view(ends), view(weights)}, options, monitor);

  std::vector<Rule> rules;
  int64_t gains = 0;
  for (const Merge& merge : training.merges) {
    rules.push_back({merge.left, merge.right, options.first_token + static_cast<Token>(rules.size())});
    gains += merge.gain;
  }
  Encoder::Scratch scratch;
  for (int64_t sequence = 0, start = 0; sequence < 2; start = ends[sequence++]) {
    std::vector<Token> ids;
    const auto length = static_cast<size_t>(ends[sequence] - start);
    Encoder(rules).encode({tokens.data() + start, length}, scratch, ids);
    gains -= static_cast<int64_t>(length - ids.size()) * weights[sequence];
  }
  require(gains == 0);
}

}  // namespace

void fuzz(FuzzedDataProvider& input) {
  Monitor monitor;
  input.ConsumeBool() ? train_on_any(input, monitor) : use_any_rules(input, monitor);
}

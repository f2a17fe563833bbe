// Any merge table and any ids: either an InputError, or cells that are valid and that survive a second round trip.
#include <cstdlib>
#include <vector>

#include "core/error.hpp"
#include "fuzzing.hpp"
#include "set_bpe/decoder.hpp"
#include "set_bpe/encoder.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::set_bpe;

constexpr int kMostWidth = 5;
constexpr int kMostSequences = 3;

std::vector<int32_t> decode(const Decoder& decoder, const IdBatch& batch, int width, std::vector<int64_t>& ends) {
  Monitor monitor;
  ends = decoder.step_ends(batch);
  std::vector<int32_t> values(ends.back() * width);
  decoder.decode(batch, ends, values.data(), 1, monitor);
  return values;
}

// Outside any handler of InputError: what was decoded must never be refused.
void check_round_trip(const Vocabulary& vocabulary, const Decoder& decoder, Span<const bool> active,
                      const std::vector<int32_t>& values, const std::vector<int64_t>& ends) noexcept {
  Monitor monitor;
  const Corpus corpus{values.data(), ends.back(), vocabulary.width(), view(ends)};
  const IdSequences again = Encoder(vocabulary).encode(corpus, 1, monitor);
  std::vector<int64_t> ends_again;
  const IdBatch batch{view(again.ids), view(again.ends), active};
  if (decode(decoder, batch, vocabulary.width(), ends_again) != values || ends_again != ends) std::abort();
}

}  // namespace

void fuzz(FuzzedDataProvider& input) {
  std::vector<int64_t> bins(input.ConsumeIntegralInRange(1, kMostWidth)), rules;
  int64_t tokens = 0;
  for (int64_t& count : bins) tokens += count = input.ConsumeIntegralInRange(0, 3);
  for (int merges = input.ConsumeIntegralInRange(0, 24); merges > 0; --merges) {
    ++tokens;
    rules.insert(rules.end(), {number<int64_t>(input, 0, tokens - 1), number<int64_t>(input, 0, tokens - 1),
                               number<int64_t>(input, 0, 8)});
  }
  const Vocabulary vocabulary(view(bins), view(rules));
  const Decoder decoder(vocabulary);
  decoder.token_cells(number<int64_t>(input, 0, tokens - 1));

  bool active[kMostSequences * kMostWidth];
  for (bool& one : active) one = input.ConsumeIntegral<uint8_t>() < 200;
  std::vector<Token> ids;
  std::vector<int64_t> id_ends(input.ConsumeIntegralInRange(1, kMostSequences)), step_ends;
  bool has_empty_sequence = false;
  for (int64_t& end : id_ends) {
    const size_t begin = ids.size();
    for (int count = input.ConsumeIntegral<uint8_t>(); count > 0; --count)
      ids.push_back(number<Token>(input, 0, tokens - 1));
    has_empty_sequence |= ids.size() == begin;
    end = static_cast<int64_t>(ids.size());
  }
  if (input.ConsumeBool()) id_ends[0] = input.ConsumeIntegral<int64_t>(), has_empty_sequence = true;

  const IdBatch batch{view(ids), view(id_ends), {active, id_ends.size() * bins.size()}};
  const std::vector<int32_t> values = decode(decoder, batch, vocabulary.width(), step_ends);
  if (!has_empty_sequence) check_round_trip(vocabulary, decoder, batch.active, values, step_ends);
}

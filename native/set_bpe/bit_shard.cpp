#include "set_bpe/bit_shard.hpp"

#include <algorithm>
#include <cstring>

namespace tokexp::set_bpe {
namespace {

// Token 32 * k + j of a block is bit k of its byte j. So one bit of every byte gives 32 neighbouring counters.
constexpr size_t kBlockBytes = 32, kBlockTokens = 8 * kBlockBytes;
constexpr size_t kMostInNibble = 15, kMostInByte = 255;
constexpr size_t kTokensPerVisit = 128;   // bits that are added in the time that it takes to count one token
constexpr size_t kMostBitsPerToken = 64;  // with more, merges of few matches lose what the census gains
static_assert(kStrideUnit % kBlockBytes == 0, "the last counters of a distance stay inside its stride");

size_t blocks_for(Neighbourhood around) { return around.first_hole / kBlockTokens + 1; }

// Adds to the counters of a block's first `tokens` how many of the rows hold each. Every fourth bit is first added in a
// nibble of its own, which takes half the additions that bytes would.
template <class Count>
void add_block(const uint8_t* blocks, Span<const Row> rows, size_t tokens, Count* counters) {
  using Block = uint64_t __attribute__((vector_size(kBlockBytes)));
  Block bytes[8] = {};
  for (size_t begin = 0; begin < rows.size; begin += kMostInNibble) {
    Block nibbles[4] = {};
    for (size_t at = begin; at < std::min(begin + kMostInNibble, rows.size); ++at) {
      Block block;
      std::memcpy(&block, blocks + rows[at] * kBlockBytes, kBlockBytes);
      for (int bit = 0; bit < 4; ++bit) nibbles[bit] += block >> bit & 0x1111111111111111;
    }
    for (int bit = 0; bit < 4; ++bit) {
      bytes[bit] += nibbles[bit] & 0x0f0f0f0f0f0f0f0f;
      bytes[bit + 4] += nibbles[bit] >> 4 & 0x0f0f0f0f0f0f0f0f;
    }
  }
  uint8_t sums[kBlockTokens];
  std::memcpy(sums, bytes, kBlockTokens);
  for (size_t at = 0; at < tokens; ++at) counters[at] += sums[at];
}

class BitShard final : public Shard {
 public:
  BitShard(const Tiling& tiling, const Vocabulary& vocabulary, Neighbourhood around, Crew& crew)
      : vocabulary_(vocabulary),
        around_(around),
        occurrences_(tiling, vocabulary.size(), Pacer(crew)),
        rows_(tiling.rows()),
        bits_(blocks_for(around) * rows_ * kBlockBytes),
        tokens_(static_cast<int64_t>(tiling.tokens.size())),
        followers_(static_cast<double>(tokens_) / tiling.rows() * around.reach) {
    tiling.for_each_place(Pacer(crew), [&](Row row, size_t at) { flip(row, tiling.tokens[at]); });
  }

  int64_t live_tokens() const override { return tokens_; }
  int64_t live(Token token) const override { return occurrences_.count(token); }
  double followers() const override { return followers_; }
  double visits() const override { return static_cast<double>(vocabulary_.size()) / kTokensPerVisit * around_.reach; }
  uint32_t gain(Rule rule) override { return static_cast<uint32_t>(occurrences_.matches(rule).size); }

  void count_followers(Token token, std::vector<Row>& buffer, Tally& tally, Pacer& pacer) const override {
    count_around(occurrences_.rows_of(token, buffer), tally, pacer);
  }

  void merge(Rule rule, Token child, Tally& tally, Pacer& pacer) override {
    const Span<const Row> roots = occurrences_.merge(rule);
    for (const Row root : roots) {
      flip(root, rule.left);
      flip(root + rule.offset, rule.right);
      flip(root, child);
    }
    count_around(roots, tally, pacer);
  }

 private:
  // The rows of one block lie together, so all that is near a root shares a few cache lines.
  size_t place_of(size_t token, Row row) const { return (token / kBlockTokens * rows_ + row) * kBlockBytes; }

  void flip(Row row, size_t token) {
    bits_[place_of(token, row) + token % kBlockBytes] ^= 1 << token % kBlockTokens / kBlockBytes;
  }

  void count_around(Span<const Row> roots, Tally& tally, Pacer& pacer) const {
    const Scope scope = tally.scope();
    const size_t tokens = (scope.tokens + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
    const int distances = scope.last_distance - scope.first_distance + 1;
    for (size_t begin = 0; begin < roots.size; begin += kMostInByte) {
      Row rows[kMostInByte];
      const size_t count = std::min(kMostInByte, roots.size - begin);
      for (size_t at = 0; at < count; ++at) rows[at] = roots[begin + at] + scope.first_distance;
      for (size_t first = 0; first < tokens; first += kBlockTokens) {
        const size_t length = std::min(kBlockTokens, tokens - first);
        const auto add_distances = [&](auto* counters) {
          for (int step = 0; step < distances; ++step) {
            add_block(&bits_[place_of(first, step)], {rows, count}, length,
                      counters + around_.index(scope.first_distance + step, static_cast<Token>(first)));
          }
        };
        vectorized([&] { tally.write(add_distances); });
        pacer.advance(static_cast<int64_t>(count + kMostInNibble) * distances);
      }
    }
  }

  const Vocabulary& vocabulary_;
  Neighbourhood around_;
  Occurrences occurrences_;
  size_t rows_;
  BigVector<uint8_t> bits_;
  int64_t tokens_;
  double followers_;
};

}  // namespace

std::unique_ptr<Shard> make_bit_shard(const Tiling& tiling, const Vocabulary& vocabulary, Neighbourhood around,
                                      Crew& crew) {
  if (tiling.rows() * blocks_for(around) * kBlockTokens > tiling.tokens.size() * kMostBitsPerToken) return nullptr;
  return std::make_unique<BitShard>(tiling, vocabulary, around, crew);
}

}  // namespace tokexp::set_bpe

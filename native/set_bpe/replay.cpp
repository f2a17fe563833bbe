#include "set_bpe/replay.hpp"

#include <algorithm>
#include <queue>

#include "core/error.hpp"
#include "set_bpe/block.hpp"

namespace tokexp::set_bpe {

namespace {

constexpr int64_t kPieceRows = BlockTiler::kRows;

}  // namespace

Replay::Replay(const Corpus& corpus, const Vocabulary& vocabulary, int gap, Crew& crew) : corpus_(corpus), gap_(gap) {
  std::vector<std::vector<Stretch>> stretches;
  int64_t room = 0;
  for (int64_t index = 0; index < corpus.episode_count(); ++index) {
    for (Stretch rest{corpus.episode(index), gap}; rest.steps.size() + rest.gap > 0;) {
      if (room == 0) stretches.emplace_back(), room = kPieceRows;
      const int64_t steps = std::min(room, rest.steps.size());
      const int empty = static_cast<int>(std::min<int64_t>(room - steps, rest.gap));
      stretches.back().push_back({{rest.steps.begin, rest.steps.begin + steps}, empty});
      rest.steps.begin += steps;
      rest.gap -= empty;
      room -= steps + empty;
    }
  }
  pieces_.resize(stretches.size());
  const std::vector<Token> by_slot = vocabulary.tokens_by_slot();
  std::vector<BlockTiler> tilers(crew.size(), BlockTiler(corpus, vocabulary, by_slot));
  crew.for_each(static_cast<int64_t>(pieces_.size()), [&](int64_t index, int part) {
    Tiling piece;
    tilers[part].tile_spatial(stretches[index], piece, crew);
    pieces_[index] = std::move(piece);
  });
}

int64_t Replay::first_row(int64_t episode) const { return corpus_.episode(episode).begin + episode * gap_; }

// Calls visit(piece, begin, end) for the episode's rows in each piece.
template <class Visit>
void Replay::for_each_part(int64_t episode, Visit visit) const {
  const int64_t end = first_row(episode) + corpus_.episode(episode).size();
  for (int64_t row = first_row(episode); row < end;) {
    const int64_t begin = row % kPieceRows, count = std::min(end - row, kPieceRows - begin);
    visit(pieces_[row / kPieceRows], begin, begin + count);
    row += count;
  }
}

int64_t Replay::tokens() const {
  int64_t count = 0;
  for (const Tiling& piece : pieces_) count += static_cast<int64_t>(piece.tokens.size());
  return count;
}

int64_t Replay::tokens_of(int64_t episode) const {
  int64_t count = 0;
  for_each_part(episode, [&](const Tiling& piece, int64_t begin, int64_t end) {
    count += piece.starts[end] - piece.starts[begin];
  });
  return count;
}

// Each episode goes to the shard that has least so far. Neighbours, which tend to be alike, thus part, and every
// merge finds about the same work in each shard.
std::vector<std::vector<int64_t>> Replay::deal(int wanted) const {
  const int64_t episodes = corpus_.episode_count();
  const int64_t needed = (tokens() + episodes * gap_) / (kMaxTilingSize / 2) + 1;
  std::vector<std::vector<int64_t>> shares(std::clamp<int64_t>(episodes, 1, std::max<int64_t>(wanted, needed)));
  using Load = std::pair<int64_t, size_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> lightest;
  for (size_t shard = 0; shard < shares.size(); ++shard) lightest.push({0, shard});
  for (int64_t episode = 0; episode < episodes; ++episode) {
    auto [load, shard] = lightest.top();
    lightest.pop();
    load += tokens_of(episode) + gap_;
    if (load > kMaxTilingSize) refuse("Episode ", episode, " has too many cells. Cut it into shorter episodes.");
    shares[shard].push_back(episode);
    lightest.push({load, shard});
  }
  return shares;
}

Tiling Replay::join(const std::vector<int64_t>& episodes) const {
  int64_t tokens = 0, rows = gap_;
  for (const int64_t episode : episodes) tokens += tokens_of(episode), rows += corpus_.episode(episode).size() + gap_;
  Tiling tiling;
  tiling.tokens.reserve(tokens);
  tiling.starts.reserve(rows + 1);
  tiling.add_empty_rows(gap_);
  for (const int64_t episode : episodes) {
    for_each_part(episode, [&](const Tiling& piece, int64_t begin, int64_t end) {
      const uint32_t shift = tiling.starts.back() - piece.starts[begin];
      for (int64_t row = begin; row < end; ++row) tiling.starts.push_back(piece.starts[row + 1] + shift);
      tiling.tokens.insert(tiling.tokens.end(), piece.tokens.begin() + piece.starts[begin],
                           piece.tokens.begin() + piece.starts[end]);
    });
    tiling.add_empty_rows(gap_);
  }
  return tiling;
}

}  // namespace tokexp::set_bpe

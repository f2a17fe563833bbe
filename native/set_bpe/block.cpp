#include "set_bpe/block.hpp"

#include <algorithm>

#include "core/vectors.hpp"

namespace tokexp::set_bpe {

void BlockTiler::tile(const std::vector<Steps>& episodes, int gap, Tiling& tiling) {
  Row rows = 0;
  for (const Steps episode : episodes) {
    pieces_.push_back({episode, rows});
    rows += static_cast<Row>(episode.size() + gap);
  }
  tile_block(rows, vocabulary_.size(), tiling);
}

void BlockTiler::tile_spatial(const std::vector<Steps>& episodes, int gap, Tiling& tiling, Crew& crew) {
  const int64_t block_rows = std::clamp<int64_t>(kMaxBits / vocabulary_.spatial_size(), 64, kRows);
  int64_t rows = 0;
  const auto flush = [&] {
    const int64_t filled = std::min(rows, block_rows);
    tile_block(static_cast<Row>(filled), vocabulary_.spatial_size(), tiling);
    tiling.add_empty_rows(static_cast<Row>(rows - filled));
    rows = 0;
    crew.checkpoint();
  };
  for (const Steps episode : episodes) {
    for (int64_t begin = episode.begin; begin < episode.end;) {
      if (rows >= block_rows) flush();
      const Steps piece{begin, std::min(episode.end, begin + block_rows - rows)};
      pieces_.push_back({piece, static_cast<Row>(rows)});
      rows += piece.size();
      begin = piece.end;
    }
    rows += gap;
  }
  flush();
}

void BlockTiler::tile_block(Row rows, Token merge_end, Tiling& tiling) {
  words_ = words_for(rows);
  pitch_ = words_ + vocabulary_.longest_offset() / 64 + 1;
  bitset_of_.assign(vocabulary_.size(), 0);
  bitsets_ = 0;
  new_bitset();  // number 0 stays empty
  std::visit([&](const auto* values) { vectorized([&] { place_atoms(values); }); }, corpus_.values);
  vectorized([&] {
    for (Token child = vocabulary_.atom_count(); child < merge_end; ++child) merge(vocabulary_.rule(child), child);
    collect(rows, tiling);
  });
  pieces_.clear();
}

uint32_t BlockTiler::new_bitset() {
  if (pool_.size() < (bitsets_ + 1) * pitch_) pool_.resize((bitsets_ + 1) * pitch_ * 2);
  return bitsets_++;
}

template <class Value>
void BlockTiler::place_atoms(const Value* values) {
  const int64_t width = corpus_.width;
  for (const Piece& piece : pieces_) {
    for (int dimension = 0; dimension < width; ++dimension) {
      const Value* cell = values + piece.steps.begin * width + dimension;
      if (*cell == kAbsent) continue;
      uint32_t* bitset_of_value = &bitset_of_[vocabulary_.first_atom(dimension)];
      const Row end = piece.first_row + static_cast<Row>(piece.steps.size());
      for (Row row = piece.first_row; row < end; ++row) {
        uint32_t& number = bitset_of_value[cell[(row - piece.first_row) * width]];
        if (number == 0) number = new_bitset();
        set_bit(bitset(number), row);
      }
    }
  }
}

void BlockTiler::merge(Rule rule, Token child) {
  if (bitset_of_[rule.left] == 0 || bitset_of_[rule.right] == 0) return;
  const uint32_t number = new_bitset();
  const size_t words = words_;
  const int shift = rule.offset % 64;
  Word* __restrict roots = bitset(number);
  Word *left = bitset(bitset_of_[rule.left]), *right = bitset(bitset_of_[rule.right]) + rule.offset / 64;

  Word any = 0;
  for (size_t at = 0; at < words; ++at) any |= roots[at] = left[at] & bits_from(right + at, shift);
  if (any == 0) {
    --bitsets_;
    return;
  }
  bitset_of_[child] = number;

  if (rule.left == rule.right) {  // in ascending order, a match cancels the one that would start at its right end
    for (size_t at = 0; at < words; ++at) {
      for_each_bit(roots[at], at, [&](Row row) {
        if (has_bit(roots, row)) clear_bit(roots, row + rule.offset);
      });
    }
  }
  for (size_t at = 0; at < words; ++at) left[at] ^= roots[at];
  // The word before a bitset and the one after it are padding, so zero.
  for (size_t at = 0; at <= words; ++at) right[at] ^= roots[at] << shift | (roots - 1)[at] >> 1 >> (63 - shift);
}

void BlockTiler::collect(Row rows, Tiling& tiling) {
  const size_t words = words_;
  size_t count = 0;
  for (const Token token : by_slot_) {
    if (bitset_of_[token] == 0) continue;
    if (placed_.size() < count + rows) placed_.resize(2 * (count + rows));
    Placed* next = placed_.data() + count;
    Word* bits = bitset(bitset_of_[token]);
    // Most words are zero, at places that cannot be predicted, so the others are found without branches.
    for (size_t first = 0; first < words; first += 64) {
      Word occupied = 0;
      for (size_t at = 0; at < std::min<size_t>(64, words - first); ++at) occupied |= Word{bits[first + at] != 0} << at;
      for_each_bit(occupied, first / 64, [&](Row at) {
        for_each_bit(bits[at], at, [&](Row row) { *next++ = {token, row}; });
        bits[at] = 0;
      });
    }
    count = next - placed_.data();
  }
  tiling.add_rows(rows, {placed_.data(), count});
}

}  // namespace tokexp::set_bpe

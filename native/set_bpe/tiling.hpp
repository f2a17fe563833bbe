// The live tokens of some episodes, step by step.
//
// Episodes lie in rows, a step to a row. Empty rows between them, as many as the longest offset, keep every rule
// inside one episode without any test for the boundary.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "core/types.hpp"

namespace tokexp::set_bpe {

using Row = uint32_t;

inline constexpr int64_t kMaxTilingSize = 4'000'000'000;  // in rows and in tokens

struct Placed {
  Token token;
  Row row;
};

// Row r holds tokens[starts[r] : starts[r + 1]], in the order of their slots.
struct Tiling {
  std::vector<Token> tokens;
  std::vector<uint32_t> starts{0};

  Row rows() const { return static_cast<Row>(starts.size() - 1); }

  void add_empty_rows(Row count) { starts.resize(starts.size() + count, starts.back()); }

  // A counting sort: `placed` comes in the order of slots, and numbers the new rows from 0.
  void add_rows(Row count, Span<const Placed> placed) {
    starts.resize(starts.size() + count, 0);
    uint32_t* next = starts.data() + starts.size() - count;
    for (const Placed& one : placed) ++next[one.row];
    std::exclusive_scan(next, next + count, next, static_cast<uint32_t>(tokens.size()));
    tokens.resize(tokens.size() + placed.size);
    for (const Placed& one : placed) tokens[next[one.row]++] = one.token;
  }
};

// Sets of rows as bits.
using Word = uint64_t;

inline size_t words_for(size_t rows) { return (rows + 63) / 64; }
inline bool has_bit(const Word* bits, Row row) { return bits[row / 64] >> (row % 64) & 1; }
inline void set_bit(Word* bits, Row row) { bits[row / 64] |= Word{1} << (row % 64); }
inline void clear_bit(Word* bits, Row row) { bits[row / 64] &= ~(Word{1} << (row % 64)); }

// The 64 bits that start `shift` bits into words[0]. It reads words[1] too.
inline Word bits_from(const Word* words, int shift) { return words[0] >> shift | words[1] << 1 << (63 - shift); }

template <class Visit>
void for_each_bit(Word word, size_t word_index, Visit&& visit) {
  for (; word; word &= word - 1) visit(static_cast<Row>(word_index * 64 + __builtin_ctzll(word)));
}

}  // namespace tokexp::set_bpe

// Splits a document into words: the pieces that merges stay inside.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "text/unicode.hpp"

namespace tokexp::text {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "text is read eight bytes at a time, first byte lowest");

enum class Split {
  kGpt2,        // '(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
  kWhitespace,  // as Python's str.split(): the only one that drops text
  kMarked,      // at each kMark, which the caller put where its own pattern cuts
  kNone,
};

inline constexpr char kMark = '\xFF';  // UTF-8 never holds this byte

namespace detail {

// Skips ASCII letters eight at a time, so that a word's length costs no mispredicted branch. May stop early.
inline const char* skip_ascii_letters(const char* at, const char* end) {
  constexpr uint64_t kEach = 0x0101010101010101, kHigh = kEach * 0x80;
  for (; end - at >= 8; at += 8) {
    uint64_t bytes;
    std::memcpy(&bytes, at, 8);
    const uint64_t lower = (bytes | kEach * 0x20) & ~kHigh;
    const uint64_t letters = (lower + kEach * (0x80 - 'a')) & ~(lower + kEach * (0x7F - 'z')) & ~bytes;
    if (const uint64_t others = ~letters & kHigh) return at + __builtin_ctzll(others) / 8;
  }
  return at;
}

template <class Test>
const char* skip_while(const char* at, const char* end, Test&& test) {
  while (at < end) {
    const Character next = character_at(at, end);
    if (!test(next.code)) break;
    at += next.size;
  }
  return at;
}

// The size of 's, 'd, 'm, 't, 'll, 've or 're at `at`, which holds an apostrophe, or 0.
inline size_t contraction_size(const char* at, const char* end) {
  if (end - at >= 2 && (at[1] == 's' || at[1] == 'd' || at[1] == 'm' || at[1] == 't')) return 2;
  if (end - at < 3) return 0;
  const std::string_view pair(at + 1, 2);
  return pair == "ll" || pair == "ve" || pair == "re" ? 3 : 0;
}

// A run of whitespace leaves its last character to the word that follows, unless that is all there is.
inline const char* whitespace_end(const char* start, const char* end) {
  const char* last = start;
  for (const char* at = start; at < end;) {
    const Character next = character_at(at, end);
    if (class_of(next.code) != kSpace) return last > start ? last : at;
    last = at;
    at += next.size;
  }
  return end;
}

inline const char* gpt2_word_end(const char* start, const char* end) {
  if (*start == '\'') {
    if (const size_t size = contraction_size(start, end)) return start + size;
  }
  const char* at = start + (*start == ' ' && end - start > 1);
  const CharacterClass kind = class_of(character_at(at, end).code);
  if (kind == kSpace) return whitespace_end(start, end);
  if (kind == kLetter) at = skip_ascii_letters(at, end);
  return skip_while(at, end, [kind](uint32_t code) { return class_of(code) == kind; });
}

}  // namespace detail

// Calls visit(word) for each word of the document, in order. No word is empty.
template <class Visit>
void for_each_word(Split split, std::string_view document, Visit&& visit) {
  const char* const end = document.data() + document.size();
  for (const char* start = document.data(); start < end;) {
    const char* stop = end;
    if (split == Split::kGpt2) {
      stop = detail::gpt2_word_end(start, end);
    } else if (split == Split::kWhitespace) {
      start = detail::skip_while(start, end, separates_words);
      stop = detail::skip_ascii_letters(start, end);
      stop = detail::skip_while(stop, end, [](uint32_t code) { return !separates_words(code); });
    } else if (split == Split::kMarked) {
      while (start < end && *start == kMark) ++start;
      for (stop = start; stop < end && *stop != kMark;) ++stop;
    }
    if (stop > start) visit(std::string_view(start, static_cast<size_t>(stop - start)));
    start = stop;
  }
}

// Whether the text before and from 0 < position < size, each split alone, give the words of the whole.
// That is so where whitespace begins: the GPT-2 pattern never looks back, and looks ahead only from whitespace.
inline bool can_cut(Split split, std::string_view text, size_t position) {
  const char next = text[position];
  if (split == Split::kMarked) return next == kMark;
  if (split == Split::kNone || !(next == ' ' || next == '\n' || next == '\r' || next == '\t')) return false;
  size_t previous = position - 1;
  while (previous > 0 && position - previous < 4 && is_continuation(text[previous])) --previous;
  return class_of(character_at(&text[previous], &text[position]).code) != kSpace;
}

}  // namespace tokexp::text

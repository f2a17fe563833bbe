// Splits a document into words: the pieces that merges stay inside.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "text/scanner.hpp"
#include "text/unicode.hpp"

namespace tokexp::text {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "text is read eight bytes at a time, first byte lowest");

// By default, a document is one word.
struct Split {
  enum class Kind {
    kPatterns,    // each splits the words of the one before
    kWhitespace,  // as Python's str.split(): the only one that drops text
    kMarked,      // at each kMark, which the caller put where its own pattern cuts
  };

  Kind kind = Kind::kPatterns;
  std::vector<std::shared_ptr<Automaton>> patterns = {};

  bool keeps_documents_whole() const { return kind == Kind::kPatterns && patterns.empty(); }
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

template <class Visit>
size_t for_each_match(const Split& split, size_t stage, std::string_view text, Visit& visit) {
  Scanner scanner(*split.patterns[stage], text);
  size_t ends[Scanner::kBatch];
  const bool is_last = stage + 1 == split.patterns.size();
  for (size_t start = 0, count; (count = scanner.next(ends)) > 0;) {
    for (size_t index = 0; index < count; start = ends[index++]) {
      const std::string_view word(text.data() + start, ends[index] - start);
      if (is_last) {
        visit(word);
      } else {
        for_each_match(split, stage + 1, word, visit);
      }
    }
  }
  return scanner.skipped();
}

}  // namespace detail

// Calls visit(word) for each word of the document, in order. No word is empty.
// Returns how many bytes the first pattern skipped, if there is one.
template <class Visit>
size_t for_each_word(const Split& split, std::string_view document, Visit&& visit) {
  if (!split.patterns.empty()) return detail::for_each_match(split, 0, document, visit);
  const char* const end = document.data() + document.size();
  for (const char* start = document.data(); start < end;) {
    const char* stop = end;
    if (split.kind == Split::Kind::kWhitespace) {
      start = detail::skip_while(start, end, separates_words);
      stop = detail::skip_ascii_letters(start, end);
      stop = detail::skip_while(stop, end, [](uint32_t code) { return !separates_words(code); });
    } else if (split.kind == Split::Kind::kMarked) {
      while (start < end && *start == kMark) ++start;
      for (stop = start; stop < end && *stop != kMark;) ++stop;
    }
    if (stop > start) visit(std::string_view(start, static_cast<size_t>(stop - start)));
    start = stop;
  }
  return 0;
}

// Whether the text before and from 0 < position < size, each split alone, give the words of the whole.
inline bool can_cut(const Split& split, std::string_view text, size_t position) {
  if (split.kind == Split::Kind::kMarked) return text[position] == kMark;
  if (is_continuation(text[position])) return false;
  const uint32_t before = code_before(text, position);
  const uint32_t after = character_at(&text[position], text.data() + text.size()).code;
  if (split.kind == Split::Kind::kWhitespace) return separates_words(after) && class_of(before) != kSpace;
  for (const auto& pattern : split.patterns) {
    const Automaton::Joint joint = pattern->joint(before, after);
    if (joint != Automaton::Joint::kLoose) return joint == Automaton::Joint::kBoundary;
  }
  return false;
}

}  // namespace tokexp::text

// Characters of UTF-8 text and their classes. The table is fixed, so a stored tokenizer always splits alike.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tokexp::text {

// \p{L}, \p{N}, \s and the rest.
enum CharacterClass : uint8_t { kOther, kLetter, kNumber, kSpace };

inline constexpr uint32_t kCodePoints = 0x110000;
inline constexpr uint32_t kBasicPlane = 0x10000;

extern const std::array<CharacterClass, kBasicPlane> kBasicClasses;
CharacterClass supplementary_class(uint32_t code);

inline CharacterClass class_of(uint32_t code) {
  return code < kBasicPlane ? kBasicClasses[code] : supplementary_class(code);
}

// The first code point of each ASCII character and of each later run of one class.
std::vector<int32_t> class_ranges();

// What Python's str.split() splits on: \s and the four ASCII separators.
inline bool separates_words(uint32_t code) {
  return code < kBasicPlane && (kBasicClasses[code] == kSpace || code - 0x1C < 4);
}

struct Character {
  uint32_t code;
  uint32_t size;
};

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// The character that starts at `at` < `end`. Callers pass valid UTF-8; other bytes give some character within bounds.
inline Character character_at(const char* at, const char* end) {
  const auto byte = [at](int index) -> uint32_t { return static_cast<uint8_t>(at[index]); };
  const uint32_t lead = byte(0);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xE0 && end - at >= 2) return {(lead & 0x1F) << 6 | (byte(1) & 0x3F), 2};
  if (lead < 0xF0 && end - at >= 3) return {(lead & 0x0F) << 12 | (byte(1) & 0x3F) << 6 | (byte(2) & 0x3F), 3};
  if (end - at < 4) return {0xFFFD, 1};
  return {(lead & 0x07) << 18 | (byte(1) & 0x3F) << 12 | (byte(2) & 0x3F) << 6 | (byte(3) & 0x3F), 4};
}

// The character that ends at `position` > 0.
inline uint32_t code_before(std::string_view text, size_t position) {
  size_t start = position - 1;
  while (start > 0 && position - start < 4 && is_continuation(text[start])) --start;
  return character_at(&text[start], text.data() + position).code;
}

}  // namespace tokexp::text

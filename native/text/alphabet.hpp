// Turns a word into atoms.
#pragma once

#include <string_view>
#include <vector>

#include "core/types.hpp"
#include "text/block.hpp"
#include "text/word_table.hpp"

namespace tokexp::text {

class Alphabet {
 public:
  // Byte b is atom ids[b].
  static Alphabet of_bytes(Span<const Token> ids);
  // Character codes[i] is atom first + i and any other is `unknown`; `word_end` follows each word.
  static Alphabet of_characters(Span<const int32_t> codes, Token first, Token unknown, Token word_end);
  // A word is `unknown`, unless add_words names it.
  static Alphabet of_words(Token unknown);

  // These words become one atom each, whatever they are made of.
  void add_words(const Block& words, Span<const Token> ids);

  void append_atoms(std::string_view word, std::vector<Token>& out) const;

 private:
  enum class Unit { kByte, kCharacter, kWord };

  Unit unit_ = Unit::kWord;
  std::vector<Token> ids_;  // by byte or by code point
  Token unknown_ = 0;
  Token word_end_ = 0;
  WordTable<Token> words_;
};

}  // namespace tokexp::text

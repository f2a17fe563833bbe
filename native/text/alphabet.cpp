#include "text/alphabet.hpp"

#include "core/error.hpp"

namespace tokexp::text {
namespace {

Token checked(int64_t id) {
  if (id < 0 || id > INT32_MAX) refuse("The alphabet holds the id ", id, ". Restore the tokenizer from a copy.");
  return static_cast<Token>(id);
}

}  // namespace

Alphabet Alphabet::of_bytes(Span<const Token> ids) {
  if (ids.size != 256) refuse("A byte alphabet needs an id for each of the 256 bytes, not ", ids.size, ".");
  Alphabet alphabet;
  alphabet.unit_ = Unit::kByte;
  for (const Token id : ids) alphabet.ids_.push_back(checked(id));
  return alphabet;
}

Alphabet Alphabet::of_characters(Span<const int32_t> codes, Token first, Token unknown, Token word_end) {
  Alphabet alphabet = of_words(unknown);
  alphabet.unit_ = Unit::kCharacter;
  alphabet.word_end_ = checked(word_end);
  for (size_t index = 0; index < codes.size; ++index) {
    const auto code = static_cast<uint32_t>(codes[index]);
    if (code >= kCodePoints) refuse("The alphabet holds ", codes[index], ", which is no character.");
    if (code >= alphabet.ids_.size()) alphabet.ids_.resize(code + 1, unknown);
    alphabet.ids_[code] = checked(first + static_cast<int64_t>(index));
  }
  return alphabet;
}

Alphabet Alphabet::of_words(Token unknown) {
  Alphabet alphabet;
  alphabet.unknown_ = checked(unknown);
  return alphabet;
}

void Alphabet::add_words(const Block& words, Span<const Token> ids) {
  check_ends(words.ends, words.data.size());
  if (ids.size != words.ends.size) refuse("There are ", ids.size, " ids for ", words.ends.size, " words.");
  size_t index = 0;
  for_each_stretch(words, {0, words.data.size(), 0, ids.size}, [&](std::string_view word, bool) {
    if (!word.empty()) words_.at(word, word.data()) = checked(ids[index]);
    ++index;
  });
}

void Alphabet::append_atoms(std::string_view word, std::vector<Token>& out) const {
  if (const Token* whole = words_.size() ? words_.find(word) : nullptr) {
    out.push_back(*whole);
  } else if (unit_ == Unit::kByte) {
    for (const char byte : word) out.push_back(ids_[static_cast<uint8_t>(byte)]);
  } else if (unit_ == Unit::kCharacter) {
    for (const char *at = word.data(), *end = at + word.size(); at < end;) {
      const Character next = character_at(at, end);
      out.push_back(next.code < ids_.size() ? ids_[next.code] : unknown_);
      at += next.size;
    }
    out.push_back(word_end_);
  } else {
    out.push_back(unknown_);
  }
}

}  // namespace tokexp::text

// Ids to bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/types.hpp"
#include "text/block.hpp"

namespace tokexp::text {

class TextDecoder {
 public:
  // Document i of `tokens` holds the bytes of id i. An id without bytes is not in the vocabulary.
  explicit TextDecoder(const Block& tokens);

  // Writes the bytes of all sequences to what allocate(size) returns, and gives their ends. Thread-safe.
  std::vector<int64_t> decode(Span<const Token> ids, Span<const int64_t> ends, int threads,
                              const std::function<char*(size_t)>& allocate) const;

 private:
  size_t size_of(Token id) const {
    return static_cast<size_t>(id) < starts_.size() - 1 ? starts_[id + 1] - starts_[id] : 0;
  }

  std::string bytes_;  // padded, so that a short token is copied with one fixed-size move
  std::vector<size_t> starts_;
};

}  // namespace tokexp::text

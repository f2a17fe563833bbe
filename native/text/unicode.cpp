#include "text/unicode.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace tokexp::text {
namespace {

struct Range {
  uint32_t first;
  uint32_t last;
  CharacterClass kind;
};

constexpr Range kRanges[] = {
#include "text/unicode_ranges.inc"
};

std::array<CharacterClass, kBasicPlane> basic_classes() {
  std::array<CharacterClass, kBasicPlane> classes{};
  for (const Range& range : kRanges) {
    for (uint32_t code = range.first; code <= range.last && code < kBasicPlane; ++code) classes[code] = range.kind;
  }
  return classes;
}

}  // namespace

const std::array<CharacterClass, kBasicPlane> kBasicClasses = basic_classes();

CharacterClass supplementary_class(uint32_t code) {
  const Range* range = std::partition_point(std::begin(kRanges), std::end(kRanges),
                                            [code](const Range& candidate) { return candidate.last < code; });
  return range != std::end(kRanges) && range->first <= code ? range->kind : kOther;
}

std::vector<int32_t> class_ranges() {
  std::vector<int32_t> starts(0x81);
  std::iota(starts.begin(), starts.end(), 0);
  for (const Range& range : kRanges) {
    for (const uint32_t start : {range.first, range.last + 1}) {
      if (static_cast<int32_t>(start) > starts.back()) starts.push_back(static_cast<int32_t>(start));
    }
  }
  return starts;
}

}  // namespace tokexp::text

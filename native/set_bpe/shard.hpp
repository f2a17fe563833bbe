// A part of the corpus that no rule crosses, so that one thread can apply a merge to it alone.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

#include "core/crew.hpp"
#include "set_bpe/occurrences.hpp"
#include "set_bpe/rule_book.hpp"

namespace tokexp::set_bpe {

// Counters by index of a Neighbourhood. Pages that are never touched cost no memory.
class NeighbourCounts {
 public:
  explicit NeighbourCounts(size_t size)
      : values_(static_cast<uint32_t*>(std::calloc(size, sizeof(uint32_t))), std::free) {
    if (!values_) throw std::bad_alloc();
  }

  uint32_t* data() const { return values_.get(); }

 private:
  std::unique_ptr<uint32_t, void (*)(void*)> values_;
};

// Adds the weight to the counter of each id less the origin. Ids are read in groups: where a load may not pass an
// earlier store, as in many virtual machines, reading them one by one would make the whole run one chain of waits.
template <class Id>
void count_each(Span<const Id> ids, uint32_t origin, uint32_t weight, uint32_t* counters) {
  size_t at = 0;
  const auto count_groups = [&](auto size) {
    for (; at + size <= ids.size; at += size) {
      uint32_t group[size];
      for (size_t one = 0; one < size; ++one) group[one] = ids[at + one] - origin;
      for (uint32_t& id : group) asm volatile("" : "+r"(id));  // or the compiler moves the loads between the stores
      for (const uint32_t id : group) counters[id] += weight;
    }
  };
  count_groups(std::integral_constant<size_t, 8>());
  count_groups(std::integral_constant<size_t, 4>());
  count_groups(std::integral_constant<size_t, 1>());
}

// What one thread writes during a census.
struct CensusScratch {
  CensusScratch(Neighbourhood around, Crew& crew) : counters(around.index(around.reach + 1, 0)), pacer(crew) {}

  NeighbourCounts counters;
  Pacer pacer;
  std::vector<Row> rows;
  bool lists_touched = false;
  std::vector<uint32_t> touched;  // the counters that left zero, if lists_touched
};

class Shard {
 public:
  virtual ~Shard() = default;

  // The live tokens, and those of one kind, that a census has to visit.
  virtual int64_t live_tokens() const = 0;
  virtual int64_t live(Token token) const = 0;

  // How many tokens a census visits from each of them, on average.
  virtual double followers() const = 0;

  // Counts what follows each instance of the token. Every pair of live tokens is seen from exactly one of them.
  // Threads may call this at the same time.
  virtual void count_followers(Token token, CensusScratch& scratch) const = 0;

  // The tokens that merging a self-rule would save.
  virtual uint32_t gain(Rule rule) = 0;

  // Replaces the rule's matches by the child, and adds what then lies around each child to the counters.
  virtual void merge(Rule rule, Token child, uint32_t* counters, Pacer& pacer) = 0;
};

using Shards = std::vector<std::unique_ptr<Shard>>;

}  // namespace tokexp::set_bpe

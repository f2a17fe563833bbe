// Counts what lies around some roots, by index of a Neighbourhood. Nearly all the time of training is spent here.
//
// Invariants:
//   - Between two counts every counter is zero. So each count may take the memory as the narrowest integers that hold
//     its result, and most find their counters in the first cache.
//   - The indices of a short count stay listed, and only those are read and cleared. A long one sweeps all counters.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>

#include "core/big_vector.hpp"
#include "core/vectors.hpp"
#include "set_bpe/neighbourhood.hpp"

namespace tokexp::set_bpe {

// What one count covers.
struct Scope {
  int first_distance;
  int last_distance;
  Token tokens;   // all that occur are below this, or holes
  int64_t roots;  // with their weights, in the whole corpus. No token's counter can pass this; a hole's may wrap around
};

class Tally {
 public:
  // add_runs() may read this many entries past the end of a run.
  static constexpr size_t kOverread = 16;

  // Pages of counters that are never touched cost no memory.
  explicit Tally(Neighbourhood around) : around_(around), memory_(std::calloc(around.size(), 4), std::free) {
    if (!memory_) throw std::bad_alloc();
  }

  void open(Scope scope) {
    scope_ = scope;
    counter_bytes_ = scope.roots <= UINT8_MAX ? 1 : scope.roots <= UINT16_MAX ? 2 : 4;
    const size_t counters = static_cast<size_t>(scope.last_distance - scope.first_distance + 1) * scope.tokens;
    most_listed_ = counters * counter_bytes_ / kBytesSweptPerIndex;
    listed_ = 0;
    is_short_ = true;
  }

  const Scope& scope() const { return scope_; }

  // Calls use(counters), with their present type.
  template <class Use>
  void read(Use use) const {
    if (counter_bytes_ == 1) return use(static_cast<uint8_t*>(memory_.get()));
    if (counter_bytes_ == 2) return use(static_cast<uint16_t*>(memory_.get()));
    use(static_cast<uint32_t*>(memory_.get()));
  }

  // The same for a caller that adds to any counters of the scope.
  template <class Use>
  void write(Use use) {
    is_short_ = false;
    read(use);
  }

  template <class Id>
  void add(Span<const Id> indices, uint32_t weight) {
    if ((is_short_ = is_short_ && listed_ + indices.size <= most_listed_)) {
      std::copy(indices.begin(), indices.end(), room_for(indices.size));
      listed_ += indices.size;
    }
    read([&](auto* counters) { count_each(indices, 0, weight, counters); });
  }

  struct Run {
    Span<const uint32_t> entries;
    uint32_t origin;
  };

  // Counts the entries of the runs from run_at(0) to run_at(count - 1), each less its run's origin. While the count is
  // short they are listed first, end to end and in whole vectors, so that their lengths cause few branches.
  template <class RunAt>
  void add_runs(size_t count, size_t longest, RunAt run_at) {
    size_t at = 0;
    while (is_short_ && at < count) {
      uint32_t *const first = room_for(kBatch + longest + kOverread), *next = first;
      for (; at < count && next < first + kBatch; ++at) {
        const auto [entries, origin] = run_at(at);
        size_t copied = 0;
        do {
          uint32_t group[kOverread];
          std::memcpy(group, entries.data + copied, sizeof group);
          for (size_t one = 0; one < kOverread; ++one) next[copied + one] = group[one] - origin;
        } while ((copied += kOverread) < entries.size);
        next += entries.size;
      }
      const Span<const uint32_t> batch{first, static_cast<size_t>(next - first)};
      read([&](auto* counters) { count_each(batch, 0, 1, counters); });
      listed_ += batch.size;
      is_short_ = listed_ <= most_listed_;
    }
    read([&](auto* counters) {
      for (size_t rest = at; rest < count; ++rest) {
        const auto [entries, origin] = run_at(rest);
        count_each(entries, origin, 1, counters);
      }
    });
  }

  // Takes over what another has counted in the same scope.
  void absorb(Tally& other) {
    write([&](auto* mine) {
      const auto* theirs = static_cast<decltype(mine)>(other.memory_.get());
      for_each_distance([&](int, uint32_t first) {
        for (uint32_t at = first; at < first + scope_.tokens; ++at) mine[at] += theirs[at];
      });
    });
    other.clear();
  }

  // Calls visit(distance, token, count) for each token that was counted at least `least` times, and clears.
  template <class Visit>
  void drain(uint32_t least, Visit visit) {
    if (least <= scope_.roots) {
      read([&](auto* counters) { is_short_ ? walk(counters, least, visit) : sweep(counters, least, visit); });
    }
    if (!is_short_ || least > scope_.roots) clear();
  }

  void clear() {
    read([&](auto* counters) {
      const auto zero = [counters](size_t first, size_t count) {
        std::memset(counters + first, 0, count * sizeof *counters);
      };
      if (is_short_) {
        for (const uint32_t at : listed()) zero(at, 1);
        return;
      }
      for_each_distance([&](int, uint32_t first) {
        zero(first, scope_.tokens);
        zero(first + around_.first_hole, around_.stride - around_.first_hole);
      });
    });
  }

 private:
  static constexpr size_t kBatch = 1024;
  static constexpr size_t kBytesSweptPerIndex = 64;  // in the time that it takes to visit one from the list

  // Indices are read in groups: where a load may not pass an earlier store, as in many virtual machines, reading them
  // one by one would make the whole run one chain of waits.
  template <class Id, class Count>
  static void count_each(Span<const Id> indices, uint32_t origin, uint32_t weight, Count* counters) {
    size_t at = 0;
    const auto count_groups = [&](auto size) {
      for (; at + size <= indices.size; at += size) {
        size_t group[size];
        for (size_t one = 0; one < size; ++one) {
          size_t index = indices[at + one] - origin;
          asm volatile("" : "+r"(index));  // or the compiler moves the loads between the stores
          group[one] = index;
        }
        for (const size_t index : group) counters[index] += static_cast<Count>(weight);
      }
    };
    count_groups(std::integral_constant<size_t, 8>());
    count_groups(std::integral_constant<size_t, 4>());
    count_groups(std::integral_constant<size_t, 1>());
  }

  Span<const uint32_t> listed() const { return {list_.data(), listed_}; }

  uint32_t* room_for(size_t count) {
    if (list_.size() < listed_ + count) list_.resize(2 * (listed_ + count));
    return list_.data() + listed_;
  }

  // Calls visit(distance, the index of token 0 there).
  template <class Visit>
  void for_each_distance(Visit visit) const {
    for (int distance = scope_.first_distance; distance <= scope_.last_distance; ++distance) {
      visit(distance, around_.index(distance, 0));
    }
  }

  template <class Count, class Visit>
  void walk(Count* counters, uint32_t least, Visit visit) {
    for (const uint32_t at : listed()) {
      const uint32_t count = counters[at];
      std::memset(counters + at, 0, sizeof(Count));
      if (count >= least && around_.token(at) < scope_.tokens) visit(around_.distance(at), around_.token(at), count);
    }
  }

  template <class Count, class Visit>
  void sweep(const Count* counters, uint32_t least, Visit visit) const {
    for_each_distance([&](int distance, uint32_t first) {
      const Count *counts = counters + first, bar = static_cast<Count>(least);
      for_each_where(
          scope_.tokens, [counts, bar](size_t token) { return counts[token] >= bar; },
          [&](size_t token) { visit(distance, static_cast<Token>(token), counts[token]); });
    });
  }

  Neighbourhood around_;
  std::unique_ptr<void, void (*)(void*)> memory_;
  Scope scope_{};
  int counter_bytes_ = 4;
  Unfilled<uint32_t> list_;
  size_t listed_ = 0, most_listed_ = 0;
  bool is_short_ = true;
};

}  // namespace tokexp::set_bpe

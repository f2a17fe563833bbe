// A beam search over partial tilings, one token a round, each placed at the first free cell as the decoder does.
//
// Tilings that cover different cells are compared by an estimate of the tokens still needed, taken from the plain
// tiling: an untouched plain token counts 1, and one that is partly covered counts most of 1, since its remains are
// awkward. Every tiling kept can be finished within the radius by atoms, so there are no dead ends.
#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "actions/search.hpp"
#include "core/error.hpp"

namespace tokexp::actions {
namespace {

constexpr int16_t kFree = std::numeric_limits<int16_t>::min();
constexpr double kRemainsCost = 0.5;  // of a plain token with next to nothing left uncovered
constexpr size_t kTilingsPerBeam = 4;

class TileSearch {
 public:
  TileSearch(const Target& target, Span<const Token> plain, const SearchTools& tools)
      : target_(target), tools_(tools), slots_(target.slots), owner_(slots_.size(), kNoOwner) {
    window_ = static_cast<size_t>(tools.shapes.span()) * target.width;
    lay_out(plain);
    limit_changes();
  }

  std::vector<Token> run() {
    std::vector<Tiling> beam{{0, 0, 0, Trace::kStart, {}, std::vector<Drift>(target_.stride)}}, next;
    double best_cost = std::numeric_limits<double>::infinity();
    int64_t best_link = Trace::kStart;
    const size_t width = kTilingsPerBeam * static_cast<size_t>(tools_.options.beam);
    for (size_t round = 1; !beam.empty() && round <= sizes_.size(); ++round, std::swap(beam, next)) {
      tools_.monitor.poll();
      moves_.clear(), next.clear();
      for (size_t index = 0; index < beam.size(); ++index) list_moves(beam[index], index);
      std::make_heap(moves_.begin(), moves_.end(), is_worse);
      for (auto end = moves_.end(); end != moves_.begin() && next.size() < width; --end) {
        std::pop_heap(moves_.begin(), end, is_worse);
        const Move& move = end[-1];
        Tiling tiling = beam[move.parent];
        if (move.cost >= best_cost || !apply(move, tiling)) continue;
        if (std::any_of(next.begin(), next.end(), [&](const Tiling& kept) { return kept.is_like(tiling); })) continue;
        tiling.link = trace_.extend(tiling.link, move.token);
        if (tiling.frontier < slots_.size()) {
          next.push_back(std::move(tiling));
        } else {
          best_cost = tiling.cost, best_link = tiling.link;
        }
      }
    }
    // Where error is the price, the plain tiling, which adds none, may be the better buy.
    const bool is_dearer = std::isinf(tools_.options.radius) && best_cost > static_cast<double>(sizes_.size());
    return trace_.tokens(is_dearer ? Trace::kStart : best_link);
  }

 private:
  static constexpr size_t kNoOwner = std::numeric_limits<size_t>::max();

  struct Tiling {
    size_t frontier;
    double cost, progress;  // progress is how far the estimate has fallen
    int64_t link;
    std::vector<int16_t> changes;  // of the slots from the frontier to the last covered one
    std::vector<Drift> drifts;     // of the last `stride` levels before the frontier; level i at i % stride

    bool is_like(const Tiling& other) const {
      return frontier == other.frontier && changes == other.changes && drifts == other.drifts;
    }
    int16_t change_at(size_t slot) const { return slot - frontier < changes.size() ? changes[slot - frontier] : kFree; }
  };
  struct Range {
    int32_t low = 0, high = 0;
  };
  struct Move {
    double cost, progress;
    size_t parent;
    Token token;
  };
  struct Visit {
    const ShapeTrie::Node* node;
    double cost;
  };

  static bool is_worse(const Move& a, const Move& b) {
    return std::tuple(a.cost - a.progress, a.parent, a.token) > std::tuple(b.cost - b.progress, b.parent, b.token);
  }

  // Past the last slot if the token, rooted in the frontier's row, has no such active cell.
  size_t slot_of(size_t frontier, const ShapeCell& cell) const {
    const int32_t rank = target_.rank[cell.column];
    if (rank < 0) return slots_.size();
    return (frontier / target_.width + static_cast<size_t>(cell.step)) * target_.width + static_cast<size_t>(rank);
  }

  void lay_out(Span<const Token> plain) {
    size_t frontier = 0;
    for (const Token token : plain) {
      if (token < 0 || token >= tools_.shapes.size()) refuse("Id ", token, " is not in the vocabulary.");
      for (const ShapeCell& cell : tools_.shapes.of(token)) {
        const size_t slot = slot_of(frontier, cell);
        if (slot >= slots_.size() || owner_[slot] != kNoOwner) refuse("The ids do not tile the cells.");
        owner_[slot] = sizes_.size();
      }
      sizes_.push_back(static_cast<double>(tools_.shapes.of(token).size));
      while (frontier < slots_.size() && owner_[frontier] != kNoOwner) ++frontier;
    }
    if (frontier < slots_.size()) refuse("The ids do not tile the cells.");
    uncovered_.resize(sizes_.size());
  }

  // A change is a difference of drifts, so their ranges bound it. For order 0 that is the whole test; for
  // differences it only sifts, and `can_finish` decides.
  void limit_changes() {
    changes_.resize(slots_.size());
    if (target_.order && tools_.alphabet.line()) return;  // a stop hides levels that a drift would move
    std::vector<Range> last(target_.stride), before_last(target_.stride);
    for (size_t at = 0; at < slots_.size(); ++at) {
      const Slot& slot = slots_[at];
      if (slot.is_fixed) continue;
      Range& range = changes_[at] = {slot.low, slot.high};
      if (!target_.order) continue;
      may_drift_ |= slot.low < slot.high;
      const size_t dimension = static_cast<size_t>(slot.level) % target_.stride;
      Range &one = last[dimension], &two = before_last[dimension];
      if (slot.is_first) one = two = {};
      range = {range.low - target_.order * one.high + two.low, range.high - target_.order * one.low + two.high};
      if (target_.order == 2) two = one;
      one = {slot.low, slot.high};
    }
  }

  void list_moves(const Tiling& tiling, size_t parent) {
    // A token reaches one window ahead, and the plain tokens that it touches reach one more.
    const size_t end = std::min(slots_.size(), tiling.frontier + 2 * window_);
    for (size_t slot = tiling.frontier; slot < end; ++slot) uncovered_[owner_[slot]] = 0;
    for (size_t slot = tiling.frontier; slot < end; ++slot) uncovered_[owner_[slot]] += tiling.change_at(slot) == kFree;

    const double most = tiling.cost + tools_.options.margin + 2;
    for (visits_.push_back({&tools_.trie.root(), tiling.cost + 1}); !visits_.empty();) {
      const auto [node, cost] = visits_.back();
      visits_.pop_back();
      if (node->token >= 0) {
        moves_.push_back({cost, tiling.progress + progress_of(node->token, tiling.frontier), parent, node->token});
      }
      for (const ShapeTrie::Node& child : tools_.trie.children(*node)) {
        if (node == &tools_.trie.root() && child.cell.column != slots_[tiling.frontier].column) continue;
        const size_t at = slot_of(tiling.frontier, child.cell);
        if (at >= slots_.size() || !accepts(at, child.cell.bin) || tiling.change_at(at) != kFree) continue;
        const double added = tools_.options.weight * std::abs(slots_[at].excess(child.cell.bin - slots_[at].bin));
        if (cost + added <= most) visits_.push_back({&child, cost + added});
      }
    }
  }

  bool accepts(size_t at, int32_t bin) const {
    const int32_t change = bin - slots_[at].bin;
    return change >= changes_[at].low && change <= changes_[at].high &&
           (change == 0 || tools_.alphabet.is_ordinary(slots_[at].column, bin));
  }

  double progress_of(Token token, size_t frontier) {
    const auto cells = tools_.shapes.of(token);
    double progress = 0;
    for (const ShapeCell& cell : cells) {
      const size_t owner = owner_[slot_of(frontier, cell)];
      progress += (1 - kRemainsCost) / sizes_[owner] + (--uncovered_[owner] ? 0 : kRemainsCost);
    }
    for (const ShapeCell& cell : cells) ++uncovered_[owner_[slot_of(frontier, cell)]];
    return progress;
  }

  bool apply(const Move& move, Tiling& tiling) {
    for (const ShapeCell& cell : tools_.shapes.of(move.token)) {
      const size_t slot = slot_of(tiling.frontier, cell), index = slot - tiling.frontier;
      if (index >= tiling.changes.size()) tiling.changes.resize(index + 1, kFree);
      tiling.changes[index] = static_cast<int16_t>(target_.order ? cell.bin - slots_[slot].bin : 0);
    }
    if (may_drift_ && !can_finish(tiling)) return false;
    const auto free = std::find(tiling.changes.begin(), tiling.changes.end(), kFree);
    for (auto change = tiling.changes.begin(); change != free; ++change) {
      const Slot& slot = slots_[tiling.frontier++];
      if (target_.order) advance(slot, *change, tiling.drifts);
    }
    tiling.changes.erase(tiling.changes.begin(), free);
    tiling.cost = move.cost, tiling.progress = move.progress;
    return true;
  }

  // Whether the values stay within the radius if every free cell undoes the drift. Past the covered cells, `order`
  // levels of each dimension bring it to rest.
  bool can_finish(const Tiling& tiling) {
    trial_ = tiling.drifts;
    const size_t end = tiling.frontier + tiling.changes.size();
    const int64_t at_rest = slots_[end - 1].level + target_.order * static_cast<int64_t>(target_.stride);
    for (size_t at = tiling.frontier; at < slots_.size() && slots_[at].level <= at_rest; ++at) {
      if (!advance(slots_[at], tiling.change_at(at), trial_)) return false;
    }
    return true;
  }

  bool advance(const Slot& slot, int32_t change, std::vector<Drift>& drifts) const {
    if (slot.is_fixed) return true;
    Drift& drift = drifts[static_cast<size_t>(slot.level) % target_.stride];
    drift = target_.carried(slot, drift);
    if (change == kFree) change = -drift.offset;
    drift = target_.changed(drift, change);
    return drift.offset >= slot.low && drift.offset <= slot.high && slot.bin + change >= 0 &&
           tools_.alphabet.is_ordinary(slot.column, slot.bin + change);
  }

  const Target& target_;
  const SearchTools& tools_;
  const std::vector<Slot>& slots_;
  size_t window_;
  bool may_drift_ = false;
  std::vector<Range> changes_;      // those that each slot may take
  std::vector<size_t> owner_;       // for each slot, the plain token that covers it
  std::vector<double> sizes_;       // of the plain tokens
  std::vector<int32_t> uncovered_;  // their cells that the tiling at hand leaves free
  std::vector<Move> moves_;
  std::vector<Visit> visits_;
  std::vector<Drift> trial_;
  Trace trace_;
};

}  // namespace

std::vector<Token> search_tiles(const Target& target, Span<const Token> plain, const SearchTools& tools) {
  return TileSearch(target, plain, tools).run();
}

}  // namespace tokexp::actions

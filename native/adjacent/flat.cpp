#include "adjacent/flat.hpp"

#include <algorithm>

#include "core/big_vector.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"

namespace tokexp::adjacent {
namespace {

constexpr int kAbsent = -1;
constexpr int64_t kMostAtoms = 1 << 24;
constexpr int64_t kLongestToken = int64_t{1} << 32;  // more than any training corpus holds
constexpr int64_t kMostDecodedCells = int64_t{1} << 40;
constexpr size_t kParallelFrom = 1 << 14;  // cells; less work than this does not repay waking the threads

int64_t start_of(Span<const int64_t> ends, size_t index) { return index ? ends[index - 1] : 0; }

void check_ends(Span<const int64_t> ends, size_t total, int64_t shortest) {
  for (size_t index = 0; index < ends.size; ++index) {
    if (ends[index] < 0 || ends[index] - start_of(ends, index) < shortest) {
      refuse("Sequence ", index, " ends at ", ends[index], " and starts at ", start_of(ends, index),
             ". Ends must rise, and an episode has at least one step.");
    }
  }
  if (static_cast<size_t>(start_of(ends, ends.size)) != total) {
    refuse("The sequences end at ", start_of(ends, ends.size), ", but their data ends at ", total, ".");
  }
}

// Cells cut into episodes, with the ends checked.
template <class Cell>
struct Episodes {
  Span<const Cell> cells;
  Span<const int64_t> ends;
  size_t width;

  Episodes(Span<const Cell> all, Span<const int64_t> step_ends, size_t columns)
      : cells(all), ends(step_ends), width(columns) {
    if (cells.size % width) refuse("Cells must have ", width, " dimensions.");
    check_ends(ends, cells.size / width, 1);
  }

  Span<const Cell> operator[](size_t index) const {
    return {cells.data + start_of(ends, index) * width, (ends[index] - start_of(ends, index)) * width};
  }

  size_t active_cells(size_t index) const {
    const Span<const Cell> episode = (*this)[index];
    return episode.size / width * (width - std::count(episode.data, episode.data + width, kAbsent));
  }
};

int threads_for(size_t cells, int threads) { return cells < kParallelFrom ? 1 : std::max(threads, 1); }

}  // namespace

FlatCodec::FlatCodec(Span<const int64_t> bins, Span<const int64_t> lefts, Span<const int64_t> rights) {
  if (bins.size == 0) refuse("Cells need at least one dimension.");
  first_atoms_.push_back(0);
  for (size_t dimension = 0; dimension < bins.size; ++dimension) {
    if (bins[dimension] < 1 || bins[dimension] > kMostAtoms - atom_count()) {
      refuse("Dimension ", dimension, " has ", bins[dimension],
             " bins. Each needs at least 1, and all together at most ", kMostAtoms, ".");
    }
    for (int32_t value = 0; value < bins[dimension]; ++value)
      atoms_.push_back({static_cast<int32_t>(dimension), value});
    first_atoms_.push_back(static_cast<Token>(atoms_.size()));
  }
  if (lefts.size != rights.size || lefts.size > kMostAtoms)
    refuse("The merge table is damaged: restore it from a copy.");
  lengths_.assign(atoms_.size(), 1);
  std::vector<Rule> rules;
  for (size_t merge = 0; merge < lefts.size; ++merge) {
    const auto token = static_cast<Token>(lengths_.size());
    const int64_t left = lefts[merge], right = rights[merge];
    if (std::min(left, right) < 0 || std::max(left, right) >= token ||
        lengths_[left] + lengths_[right] > kLongestToken) {
      refuse("Token ", token, " cannot join ", left, " and ", right,
             ". The merge table is damaged: restore it from a copy.");
    }
    parents_.push_back({static_cast<Token>(left), static_cast<Token>(right)});
    rules.push_back({parents_.back().left, parents_.back().right, token});
    lengths_.push_back(lengths_[left] + lengths_[right]);
  }
  encoder_ = Encoder(rules);
}

template <class Cell>
void FlatCodec::flatten_episode(Span<const Cell> cells, size_t episode, Token* atoms) const {
  const size_t columns = width();
  if (std::all_of(cells.data, cells.data + columns, [](Cell value) { return value == kAbsent; })) {
    refuse("Episode ", episode, ", step 0: all dimensions are absent (-1). At least one must be active.");
  }
  for (size_t row = 0; row < cells.size; row += columns) {
    for (size_t dimension = 0; dimension < columns; ++dimension) {
      const int32_t value = cells[row + dimension], bins = first_atoms_[dimension + 1] - first_atoms_[dimension];
      const bool active = cells[dimension] != kAbsent;
      if (active ? value < 0 || value >= bins : value != kAbsent) {
        refuse("Episode ", episode, ", step ", row / columns, ", dimension ", dimension, ": ", value,
               active ? " is outside the " : " follows -1 at step 0, in a dimension of ", bins,
               " bins. Values run from 0 to ", bins - 1, ", or are -1 (absent) through the whole episode.");
      }
      if (active) *atoms++ = first_atoms_[dimension] + value;
    }
  }
}

template <class Cell>
std::vector<int64_t> FlatCodec::flatten(Span<const Cell> cells, Span<const int64_t> ends, Span<Token> atoms,
                                        int threads) const {
  const Episodes<Cell> episodes(cells, ends, width());
  if (atoms.size < cells.size) refuse("There is no room for the atoms.");
  std::vector<int64_t> atom_ends(ends.size);
  for (size_t index = 0, end = 0; index < ends.size; ++index) atom_ends[index] = end += episodes.active_cells(index);
  parallel_for(ends.size, threads_for(cells.size, threads), [&](size_t index, int) {
    flatten_episode(episodes[index], index, atoms.data + (index ? atom_ends[index - 1] : 0));
  });
  return atom_ends;
}

template <class Cell>
IdSequences FlatCodec::encode(Span<const Cell> cells, Span<const int64_t> ends, int threads, Monitor& monitor) const {
  struct alignas(64) Worker {
    Encoder::Scratch scratch;
    Unfilled<Token> atoms;
  };
  const Episodes<Cell> episodes(cells, ends, width());
  std::vector<Worker> workers(threads_for(cells.size, threads));
  std::vector<std::vector<Token>> encoded(ends.size);
  parallel_for(ends.size, static_cast<int>(workers.size()), [&](size_t index, int member) {
    Worker& worker = workers[member];
    worker.atoms.resize(episodes.active_cells(index));
    flatten_episode(episodes[index], index, worker.atoms.data());
    encoder_.encode({worker.atoms.data(), worker.atoms.size()}, worker.scratch, encoded[index], &monitor);
    monitor.poll();
  });
  IdSequences sequences;
  for (const std::vector<Token>& ids : encoded) {
    sequences.ids.insert(sequences.ids.end(), ids.begin(), ids.end());
    sequences.ends.push_back(static_cast<int64_t>(sequences.ids.size()));
  }
  return sequences;
}

int64_t FlatCodec::checked_length(Token id, size_t sequence, size_t position) const {
  if (id < 0 || static_cast<size_t>(id) >= lengths_.size()) {
    refuse("Sequence ", sequence, ", position ", position, ": id ", id, " is not in the vocabulary of ",
           lengths_.size(), " tokens. Decode with the tokenizer that made the ids.");
  }
  return lengths_[id];
}

template <class Visit>
void FlatCodec::visit_atoms(Token token, std::vector<Token>& stack, Visit&& visit) const {
  for (;; token = stack.back(), stack.pop_back()) {
    for (; token >= atom_count(); token = parents_[token - atom_count()].left) {
      stack.push_back(parents_[token - atom_count()].right);
    }
    visit(atoms_[token]);
    if (stack.empty()) return;
  }
}

DecodedCells FlatCodec::decode(Span<const Token> ids, Span<const int64_t> ends, Span<const bool> active, int threads,
                               const Reserve& reserve, Monitor& monitor) const {
  const auto columns = static_cast<int64_t>(width());
  check_ends(ends, ids.size, 0);
  if (active.size != ends.size * width()) refuse("Each sequence needs a mask of its ", columns, " dimensions.");
  DecodedCells decoded;
  int64_t steps = 0;
  for (size_t sequence = 0; sequence < ends.size; ++sequence) {
    const int64_t per_step = std::count(&active[sequence * columns], &active[sequence * columns] + columns, true);
    if (per_step == 0) refuse("Sequence ", sequence, " has no active dimension. At least one must be active.");
    int64_t cells = 0;
    for (int64_t start = start_of(ends, sequence), at = start; at < ends[sequence]; ++at) {
      cells = std::min(cells + checked_length(ids[at], sequence, at - start), 2 * kMostDecodedCells);
    }
    decoded.ends.push_back(steps += (cells + per_step - 1) / per_step);
    if (steps > kMostDecodedCells / columns) {
      refuse("Sequence ", sequence, " decodes to more than ", kMostDecodedCells, " cells. Its ids are damaged.");
    }
  }
  reserve(steps * columns * static_cast<int64_t>(sizeof(int32_t)));
  decoded.values.assign(steps * columns, kAbsent);

  parallel_for(ends.size, threads_for(decoded.values.size(), threads), [&](size_t sequence, int) {
    std::vector<int32_t> dimensions;
    for (int32_t dimension = 0; dimension < columns; ++dimension) {
      if (active[sequence * columns + dimension]) dimensions.push_back(dimension);
    }
    int32_t* row = decoded.values.data() + (sequence ? decoded.ends[sequence - 1] : 0) * columns;
    std::vector<Token> stack;
    size_t due = 0;
    const int64_t start = start_of(ends, sequence);
    for (int64_t at = start; at < ends[sequence]; ++at) {
      visit_atoms(ids[at], stack, [&](const Atom& atom) {
        if (atom.dimension != dimensions[due]) {
          refuse("Sequence ", sequence, ", position ", at - start, ": id ", ids[at], " holds dimension ",
                 atom.dimension, " where dimension ", dimensions[due],
                 " is due. The ids are damaged, or active_dims is not theirs.");
        }
        row[atom.dimension] = atom.value;
        if (++due == dimensions.size()) due = 0, row += columns;
      });
      if ((at & 0xffff) == 0) monitor.poll();
    }
    if (due != 0) {
      refuse("Sequence ", sequence, ", position ", ends[sequence] - start,
             ": the ids end inside a step, before dimension ", dimensions[due],
             ". They are cut short, or active_dims is not theirs.");
    }
  });
  return decoded;
}

DecodedCells FlatCodec::spell(Span<const Token> tokens, const Reserve& reserve) const {
  DecodedCells spelled;
  int64_t cells = 0;
  for (size_t at = 0; at < tokens.size; ++at) {
    spelled.ends.push_back(cells += checked_length(tokens[at], 0, at));
    if (cells > kMostDecodedCells) refuse("The tokens hold more than ", kMostDecodedCells, " cells. Ask for fewer.");
  }
  reserve(3 * cells * static_cast<int64_t>(sizeof(int32_t)));
  spelled.values.resize(3 * cells);
  int32_t* row = spelled.values.data();
  std::vector<Token> stack;
  for (const Token token : tokens) {
    int32_t step = 0, last_dimension = -1;
    visit_atoms(token, stack, [&](const Atom& atom) {
      if (atom.dimension <= last_dimension && __builtin_add_overflow(step, 1, &step)) {
        refuse("Token ", token, " spans too many steps. The merge table is damaged: restore it from a copy.");
      }
      last_dimension = atom.dimension;
      *row++ = step, *row++ = atom.dimension, *row++ = atom.value;
    });
  }
  return spelled;
}

#define TOKEXP_FLAT_CELLS(Cell)                                                                                    \
  template std::vector<int64_t> FlatCodec::flatten(Span<const Cell>, Span<const int64_t>, Span<Token>, int) const; \
  template IdSequences FlatCodec::encode(Span<const Cell>, Span<const int64_t>, int, Monitor&) const;
TOKEXP_FLAT_CELLS(int8_t)
TOKEXP_FLAT_CELLS(int16_t)
TOKEXP_FLAT_CELLS(int32_t)

}  // namespace tokexp::adjacent

#include "text/text_encoder.hpp"

#include <algorithm>
#include <utility>

#include "core/parallel.hpp"
#include "text/word_table.hpp"

namespace tokexp::text {
namespace {

// The last byte of the first LF, CR LF or CR from `start` on, or else the size of the text.
size_t find_line_end(std::string_view text, size_t start) {
  const char* const end = text.data() + text.size();
  const char* found = std::find_if(text.data() + start, end, [](char byte) { return byte == '\n' || byte == '\r'; });
  if (end - found > 1 && found[0] == '\r' && found[1] == '\n') ++found;
  return static_cast<size_t>(found - text.data());
}

}  // namespace

// One thread's memory, with a cache of encoded words. A worker that met an exception is not used again.
class alignas(64) TextEncoder::Worker {
 public:
  explicit Worker(const TextEncoder& owner) : owner_(owner) {}

  IdSequences run(const Block& block, const Task& task, bool by_line, Monitor& monitor) {
    if (cache_.bytes() + overflow_.size() * sizeof(Token) > kCacheBytes) forget();
    readable_ = block.data.data() + block.data.size();
    monitor_ = &monitor;
    IdSequences out;
    out.ids.reserve((task.end - task.begin) / 3);
    for_each_stretch(block, task, [&](std::string_view stretch, bool is_document_end) {
      if (by_line || owner_.has_phrases_) {
        append_lines(stretch, by_line, out);
      } else {
        for_each_word(owner_.split_, stretch, [&](std::string_view word) { append_word(word, out.ids); });
      }
      if (is_document_end && !by_line) out.ends.push_back(static_cast<int64_t>(out.ids.size()));
    });
    return out;
  }

 private:
  static constexpr size_t kCacheBytes = 24 << 20;
  static constexpr size_t kLongestCached = 128;

  // A word's ids: one is kept in place, more in overflow_.
  struct Entry {
    uint32_t count;
    Token id_or_offset;
  };

  void forget() {
    cache_ = {};
    overflow_.clear();
  }

  void append_word(std::string_view word, std::vector<Token>& out) {
    if (word.size() > kLongestCached) return merge_word(word, out);
    Entry& entry = cache_.at(word, readable_);
    if (entry.count == 1) {
      out.push_back(entry.id_or_offset);
    } else {
      append_rare_word(word, entry, out);
    }
  }

  __attribute__((noinline)) void append_rare_word(std::string_view word, Entry& entry, std::vector<Token>& out) {
    if (entry.count) {
      const auto first = overflow_.begin() + entry.id_or_offset;
      out.insert(out.end(), first, first + entry.count);
      return;
    }
    const size_t start = out.size();
    merge_word(word, out);
    entry.count = static_cast<uint32_t>(out.size() - start);
    entry.id_or_offset = entry.count == 1 ? out.back() : static_cast<Token>(overflow_.size());
    if (entry.count > 1) overflow_.insert(overflow_.end(), out.end() - entry.count, out.end());
    if (overflow_.size() * sizeof(Token) > kCacheBytes) forget();  // also within a task, which may be of any length
  }

  __attribute__((noinline)) void merge_word(std::string_view word, std::vector<Token>& out) {
    atoms_.clear();
    owner_.alphabet_.append_atoms(word, atoms_);
    owner_.word_encoder_.encode({atoms_.data(), atoms_.size()}, scratch_, out, monitor_);
  }

  void append_lines(std::string_view document, bool by_line, IdSequences& out) {
    const auto end_line = [&] {
      if (line_.empty()) return;
      owner_.phrase_encoder_.encode({line_.data(), line_.size()}, scratch_, out.ids, monitor_);
      line_.clear();
      if (by_line) out.ends.push_back(static_cast<int64_t>(out.ids.size()));
      if (++lines_ % 256 == 0) monitor_->poll();
    };
    size_t line_end = find_line_end(document, 0);
    for_each_word(owner_.split_, document, [&](std::string_view word) {
      const auto start = static_cast<size_t>(word.data() - document.data());
      if (start > line_end) {
        end_line();
        line_end = find_line_end(document, start);
      }
      append_word(word, line_);
    });
    end_line();
  }

  const TextEncoder& owner_;
  WordTable<Entry> cache_;
  std::vector<Token> overflow_;
  std::vector<Token> atoms_;
  std::vector<Token> line_;
  adjacent::Encoder::Scratch scratch_;
  size_t lines_ = 0;
  const char* readable_ = nullptr;
  Monitor* monitor_ = nullptr;
};

TextEncoder::TextEncoder(Split split, Alphabet alphabet, const std::vector<adjacent::Rule>& word_rules,
                         const std::vector<adjacent::Rule>& phrase_rules)
    : split_(std::move(split)),
      alphabet_(std::move(alphabet)),
      word_encoder_(word_rules),
      phrase_encoder_(phrase_rules),
      has_phrases_(!phrase_rules.empty()) {}

TextEncoder::~TextEncoder() = default;

std::unique_ptr<TextEncoder::Worker> TextEncoder::borrow_worker() const {
  const std::lock_guard<std::mutex> guard(fork_safe_lock());
  if (idle_workers_.empty()) return std::make_unique<Worker>(*this);
  std::unique_ptr<Worker> worker = std::move(idle_workers_.back());
  idle_workers_.pop_back();
  return worker;
}

IdSequences TextEncoder::encode(const Block& block, bool by_line, int threads, Monitor& monitor) const {
  // A cut between words could still divide a phrase.
  const std::vector<Task> tasks = plan_tasks(block, by_line || has_phrases_ ? Split{} : split_);
  const auto count = static_cast<int64_t>(tasks.size());
  threads = static_cast<int>(std::max<int64_t>(std::min<int64_t>(threads, count), 1));
  std::vector<IdSequences> parts(tasks.size());
  std::vector<std::unique_ptr<Worker>> workers(static_cast<size_t>(threads));
  parallel_for(count, threads, [&](int64_t index, int member) {
    if (!workers[member]) workers[member] = borrow_worker();
    parts[index] = workers[member]->run(block, tasks[index], by_line, monitor);
    monitor.poll();
  });
  {
    const std::lock_guard<std::mutex> guard(fork_safe_lock());
    for (auto& worker : workers) {
      if (worker) idle_workers_.push_back(std::move(worker));
    }
  }
  if (count == 1) return std::move(parts[0]);

  IdSequences all;
  size_t total = 0;
  for (const IdSequences& part : parts) total += part.ids.size();
  all.ids.reserve(total);
  for (IdSequences& part : parts) {
    for (const int64_t end : part.ends) all.ends.push_back(static_cast<int64_t>(all.ids.size()) + end);
    all.ids.insert(all.ids.end(), part.ids.begin(), part.ids.end());
    part = {};
  }
  return all;
}

}  // namespace tokexp::text

#include "text/text_encoder.hpp"

#include <algorithm>
#include <utility>

#include "core/parallel.hpp"
#include "text/word_cache.hpp"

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

// One thread's memory. A worker that met an exception is not used again.
class alignas(64) TextEncoder::Worker {
 public:
  explicit Worker(const TextEncoder& owner) : owner_(owner), words_(owner.alphabet_, owner.word_encoder_) {}

  void run(const Block& block, const Task& task, bool by_line, Monitor& monitor, IdSequences& out) {
    const bool has_lines = by_line || owner_.has_phrases_;
    words_.start(has_lines ? line_ : out, block.data.data() + block.data.size(), monitor);
    for_each_stretch(block, task, [&](std::string_view stretch, bool is_document_end) {
      if (has_lines) {
        append_lines(stretch, by_line, monitor, out);
        if (is_document_end && !by_line) out.ends.push_back(static_cast<int64_t>(out.ids.size()));
      } else {
        for_each_word(owner_.split_, stretch, [&words = words_](std::string_view word) { words.add(word); });
        if (is_document_end) words_.end_sequence();
      }
    });
    words_.finish();
  }

 private:
  void append_lines(std::string_view document, bool by_line, Monitor& monitor, IdSequences& out) {
    const auto end_line = [&] {
      words_.finish();
      if (line_.ids.empty()) return;
      owner_.phrase_encoder_.encode({line_.ids.data(), line_.ids.size()}, scratch_, out.ids, &monitor);
      line_.ids.clear();
      if (by_line) out.ends.push_back(static_cast<int64_t>(out.ids.size()));
      if (++lines_ % 256 == 0) monitor.poll();
    };
    size_t line_end = find_line_end(document, 0);
    for_each_word(owner_.split_, document, [&](std::string_view word) {
      const auto start = static_cast<size_t>(word.data() - document.data());
      if (start > line_end) {
        end_line();
        line_end = find_line_end(document, start);
      }
      words_.add(word);
    });
    end_line();
  }

  const TextEncoder& owner_;
  WordCache words_;
  IdSequences line_;
  adjacent::Encoder::Scratch scratch_;
  size_t lines_ = 0;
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
  std::vector<IdSequences> parts(threads == 1 ? 1 : tasks.size());  // one thread takes the tasks in order
  std::vector<std::unique_ptr<Worker>> workers(static_cast<size_t>(threads));
  parallel_for(count, threads, [&](int64_t index, int member) {
    if (!workers[member]) workers[member] = borrow_worker();
    const Task& task = tasks[index];
    IdSequences part = std::move(parts[threads == 1 ? 0 : index]);  // apart from other threads' cache lines
    part.ids.reserve((threads == 1 ? block.data.size() : task.end - task.begin) / 3);
    workers[member]->run(block, task, by_line, monitor, part);
    parts[threads == 1 ? 0 : index] = std::move(part);
    monitor.poll();
  });
  {
    const std::lock_guard<std::mutex> guard(fork_safe_lock());
    for (auto& worker : workers) {
      if (worker) idle_workers_.push_back(std::move(worker));
    }
  }
  if (threads == 1) return std::move(parts[0]);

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

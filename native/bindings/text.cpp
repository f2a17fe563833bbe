#include <pybind11/native_enum.h>

#include <string_view>

#include "bindings/convert.hpp"
#include "text/counter.hpp"
#include "text/text_decoder.hpp"
#include "text/text_encoder.hpp"

namespace {

using namespace tokexp;
using namespace tokexp::bindings;
using namespace tokexp::text;

Block block_of(const py::bytes& data, const Array<int64_t>& ends) { return {std::string_view(data), view(ends)}; }

std::vector<adjacent::Rule> rules_of(const Array<Token>& rows) {
  if (rows.ndim() != 2 || rows.shape(1) != 3) refuse("Rules are rows of (left, right, token).");
  std::vector<adjacent::Rule> rules;
  for (py::ssize_t row = 0; row < rows.shape(0); ++row) {
    rules.push_back({rows.at(row, 0), rows.at(row, 1), rows.at(row, 2)});
  }
  return rules;
}

void add_block(WordCounter& counter, const py::bytes& data, const Array<int64_t>& ends, const py::function& meanwhile) {
  const Block block = block_of(data, ends);
  Monitor monitor = python_monitor();
  const py::gil_scoped_release release;
  const auto call = [&] {
    const py::gil_scoped_acquire gil;
    meanwhile();
  };
  counter.add(block, call, monitor);
}

py::tuple finish_counting(WordCounter& counter) {
  WordCounts words;
  {
    const py::gil_scoped_release release;
    words = counter.finish();
  }
  return py::make_tuple(py::bytes(words.data), to_array(std::move(words.ends)), to_array(std::move(words.counts)));
}

py::tuple encode(const TextEncoder& encoder, const py::bytes& data, const Array<int64_t>& ends, bool by_line,
                 int threads) {
  const Block block = block_of(data, ends);
  Monitor monitor = python_monitor();
  IdSequences sequences;
  {
    const py::gil_scoped_release release;
    sequences = encoder.encode(block, by_line, threads, monitor);
  }
  return to_tuple(std::move(sequences));
}

py::tuple decode(const TextDecoder& decoder, const Array<Token>& ids, const Array<int64_t>& ends, int threads,
                 const py::function& require_memory) {
  py::bytes data;
  const auto allocate = [&](size_t size) {
    const py::gil_scoped_acquire gil;
    require_memory(size);
    data = py::bytes(nullptr, size);
    return PyBytes_AsString(data.ptr());
  };
  std::vector<int64_t> byte_ends;
  {
    const py::gil_scoped_release release;
    byte_ends = decoder.decode(view(ids), view(ends), threads, allocate);
  }
  return py::make_tuple(data, to_array(std::move(byte_ends)));
}

}  // namespace

PYBIND11_MODULE(text, module) {
  translate_input_errors();

  py::native_enum<Split>(module, "Split", "enum.Enum")
      .value("GPT2", Split::kGpt2)
      .value("WHITESPACE", Split::kWhitespace)
      .value("MARKED", Split::kMarked)
      .value("NONE", Split::kNone)
      .finalize();

  module.def("last_cut", [](Split split, const py::bytes& data, size_t start) {
    return last_cut(split, std::string_view(data), start);
  });
  module.def("count_words", [](Split split, const py::bytes& data, const Array<int64_t>& ends, int threads) {
    const Block block = block_of(data, ends);
    const py::gil_scoped_release release;
    return count_words(block, split, threads);
  });

  py::class_<WordCounter>(module, "WordCounter")
      .def(py::init<Split, int>())
      .def("add", add_block)
      .def("bytes_held", &WordCounter::bytes)
      .def("finish", finish_counting);

  py::class_<Alphabet>(module, "Alphabet")
      .def_static("of_bytes", [](const Array<Token>& ids) { return Alphabet::of_bytes(view(ids)); })
      .def_static("of_characters",
                  [](const Array<int32_t>& codes, Token first, Token unknown, Token word_end) {
                    return Alphabet::of_characters(view(codes), first, unknown, word_end);
                  })
      .def_static("of_words", &Alphabet::of_words)
      .def("add_words", [](Alphabet& alphabet, const py::bytes& data, const Array<int64_t>& ends,
                           const Array<Token>& ids) { alphabet.add_words(block_of(data, ends), view(ids)); });

  py::class_<TextEncoder>(module, "Encoder")
      .def(py::init([](Split split, const Alphabet& alphabet, const Array<Token>& words, const Array<Token>& phrases) {
        return std::make_unique<TextEncoder>(split, alphabet, rules_of(words), rules_of(phrases));
      }))
      .def("encode", encode);

  py::class_<TextDecoder>(module, "Decoder")
      .def(py::init([](const py::bytes& data, const Array<int64_t>& ends) { return TextDecoder(block_of(data, ends)); }))
      .def("decode", decode);
}

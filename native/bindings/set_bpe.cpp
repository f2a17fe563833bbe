#include "bindings/convert.hpp"
#include "core/vectors.hpp"
#include "set_bpe/decoder.hpp"
#include "set_bpe/encoder.hpp"
#include "set_bpe/training.hpp"

namespace tokexp::set_bpe {
namespace {

using namespace bindings;

// Borrows the arrays, so they must outlive it.
Corpus corpus_of(const py::array& values, const Array<int64_t>& ends) {
  if (values.ndim() != 2) refuse("Cells must have the shape [steps, dimensions].");
  Corpus corpus{{}, values.shape(0), values.shape(1), view(ends)};
  if (py::isinstance<Array<int8_t>>(values)) {
    corpus.values = static_cast<const int8_t*>(values.data());
  } else if (py::isinstance<Array<int16_t>>(values)) {
    corpus.values = static_cast<const int16_t*>(values.data());
  } else if (py::isinstance<Array<int32_t>>(values)) {
    corpus.values = static_cast<const int32_t*>(values.data());
  } else {
    refuse("Cells must be a contiguous array of int8, int16 or int32.");
  }
  return corpus;
}

struct Codec {
  Codec(Span<const int64_t> bins, Span<const int64_t> rules) : vocabulary(bins, rules) {}

  const Vocabulary vocabulary;
  const Encoder encoder{vocabulary};
  const Decoder decoder{vocabulary};
};

}  // namespace

void bind(py::module_ module) {
  module.def("has_wide_vectors", has_wide_vectors);

  py::class_<Options>(module, "Options")
      .def(py::init([](Token limit, int64_t min_count, int threads, int cores, int shards, size_t rules) {
             return Options{{limit, min_count, threads}, cores, shards, rules};
           }),
           py::arg("limit"), py::arg("min_count") = 1, py::arg("threads") = 1, py::arg("cores") = 1,
           py::arg("shards") = 0, py::arg("rules") = 0);

  module.def("check_cells",
             [](const py::array& values, const Array<int64_t>& ends, const Array<int64_t>& bins, int threads) {
               const Corpus corpus = corpus_of(values, ends);
               const Vocabulary atoms(view(bins), {});
               without_gil([&] { check_corpus(corpus, atoms, threads); });
             });

  py::class_<TiledSteps>(module, "TiledSteps").def(py::init<>());

  module.def(
      "train_spatial",
      [](const py::array& values, const Array<int64_t>& ends, const Array<int64_t>& bins, const Array<int64_t>& rules,
         const Options& options, const py::object& progress, TiledSteps* tiled) {
        const Corpus corpus = corpus_of(values, ends);
        Monitor monitor = python_monitor(progress);
        return to_tuple(without_gil([&] {
          return train_spatial(corpus, {view(bins), view(rules)}, options, monitor, tiled);
        }));
      },
      py::arg("values"), py::arg("ends"), py::arg("bins"), py::arg("rules"), py::arg("options"), py::arg("progress"),
      py::arg("tiled") = nullptr);

  module.def(
      "train_temporal",
      [](const py::array& values, const Array<int64_t>& ends, const Array<int64_t>& bins, const Array<int64_t>& rules,
         const Options& options, const py::object& progress, int lookahead, TiledSteps* tiled) {
        const Corpus corpus = corpus_of(values, ends);
        Monitor monitor = python_monitor(progress);
        TiledSteps taken = tiled ? std::exchange(*tiled, {}) : TiledSteps{};
        return to_tuple(without_gil([&] {
          return train_temporal(corpus, {view(bins), view(rules)}, lookahead, options, monitor, std::move(taken));
        }));
      },
      py::arg("values"), py::arg("ends"), py::arg("bins"), py::arg("rules"), py::arg("options"), py::arg("progress"),
      py::arg("lookahead"), py::arg("tiled") = nullptr);

  py::class_<Codec>(module, "Codec")
      .def(py::init([](const Array<int64_t>& bins, const Array<int64_t>& rules) {
        return without_gil([&] { return std::make_unique<Codec>(view(bins), view(rules)); });
      }))
      .def("encode",
           [](const Codec& codec, const py::array& values, const Array<int64_t>& ends, int threads) {
             const Corpus corpus = corpus_of(values, ends);
             Monitor monitor = python_monitor();
             return to_tuple(without_gil([&] { return codec.encoder.encode(corpus, threads, monitor); }));
           })
      .def("decode",
           [](const Codec& codec, const Array<Token>& ids, const Array<int64_t>& ends, const Array<bool>& active,
              int threads, const py::function& approve_bytes) {
             const IdBatch batch{view(ids), view(ends), view(active)};
             std::vector<int64_t> step_ends = without_gil([&] { return codec.decoder.step_ends(batch); });
             const int64_t steps = step_ends.empty() ? 0 : step_ends.back(), width = codec.vocabulary.width();
             approve_bytes(steps * width * sizeof(int32_t));
             Array<int32_t> values({steps, width});
             int32_t* cells = values.mutable_data();
             Monitor monitor = python_monitor();
             without_gil([&] { codec.decoder.decode(batch, step_ends, cells, threads, monitor); });
             return py::make_tuple(values, to_array(std::move(step_ends)));
           })
      .def("token_cells", [](const Codec& codec, int64_t token) {
        return to_array(codec.decoder.token_cells(token)).reshape({-1, 3});
      });
}

}  // namespace tokexp::set_bpe

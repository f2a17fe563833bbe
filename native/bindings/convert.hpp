// What every binding needs: arrays in and out, errors, and Ctrl-C.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/monitor.hpp"
#include "core/training.hpp"
#include "core/types.hpp"

namespace tokexp::bindings {

namespace py = pybind11;

// Without forcecast, numpy refuses a conversion that could change a value.
template <class T>
using Array = py::array_t<T, py::array::c_style>;

template <class T>
Span<const T> view(const Array<T>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

// Hands the vector's memory to numpy without a copy.
template <class T>
Array<T> to_array(std::vector<T>&& values) {
  auto owned = std::make_unique<std::vector<T>>(std::move(values));
  const py::capsule owner(owned.get(), [](void* vector) { delete static_cast<std::vector<T>*>(vector); });
  const std::vector<T>& kept = *owned.release();
  return Array<T>(static_cast<py::ssize_t>(kept.size()), kept.data(), owner);
}

inline py::tuple to_tuple(IdSequences&& sequences) {
  return py::make_tuple(to_array(std::move(sequences.ids)), to_array(std::move(sequences.ends)));
}

// Rows of (left, right, offset, count, gain), the stop reason, the size of the team, and the counters.
inline py::tuple to_tuple(const Training& training) {
  constexpr const char* kStopReasons[] = {"vocab_size", "no_rule_left", "min_count"};  // in the order of Stop
  std::vector<int64_t> rows;
  for (const Merge& merge : training.merges) {
    rows.insert(rows.end(), {merge.left, merge.right, merge.offset, merge.count, merge.gain});
  }
  return py::make_tuple(to_array(std::move(rows)).reshape({-1, 5}), kStopReasons[static_cast<int>(training.stop)],
                        training.threads, training.counters);
}

// A Monitor that raises KeyboardInterrupt after Ctrl-C, and calls `progress(done)` unless that is None.
// `progress` must outlive it.
inline Monitor python_monitor(py::handle progress = {}) {
  return Monitor([progress](int64_t done) {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (progress && !progress.is_none()) progress(done);
  });
}

template <class Work>
auto without_gil(Work&& work) {
  const py::gil_scoped_release released;
  return work();
}

}  // namespace tokexp::bindings

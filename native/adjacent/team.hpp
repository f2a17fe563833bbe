// The threads of one training run, and a record of how it used them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "core/monitor.hpp"
#include "core/parallel.hpp"

namespace tokexp::adjacent {

inline double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Team {
 public:
  Team(int threads, Monitor& monitor) : threads_(threads), monitor_(monitor) {}

  // How many parts to cut `work` into, when a part under `grain` would not repay a thread.
  size_t parts(size_t work, size_t grain) const { return std::clamp<size_t>(work / grain, 1, threads_); }

  // Runs body(part, member) for each part. Work that is `divisible` would go to several threads if there were any: it
  // counts as parallel time even on one, so a run on one thread measures the serial share.
  template <class Body>
  void run(size_t parts, bool divisible, Body&& body) {
    if (!divisible) {
      for (size_t part = 0; part < parts; ++part) body(part, 0);
      return;
    }
    const double start = clock_seconds();
    parallel_for(static_cast<int64_t>(parts), threads_, body);
    parallel_seconds_ += clock_seconds() - start;
  }

  // Runs body(worker) on at most `workers` threads, each under the same number at every call.
  template <class Body>
  void run_workers(size_t workers, Body&& body) {
    const double start = clock_seconds();
    // A team that keeps its size keeps its threads; the members that are not needed pass straight through.
    run_team(threads_, [&](int member, int) {
      if (static_cast<size_t>(member) < workers) body(member);
    });
    parallel_seconds_ += clock_seconds() - start;
  }

  double parallel_seconds() const { return parallel_seconds_; }
  Monitor& monitor() const { return monitor_; }

 private:
  int threads_;
  Monitor& monitor_;
  double parallel_seconds_ = 0;
};

}  // namespace tokexp::adjacent

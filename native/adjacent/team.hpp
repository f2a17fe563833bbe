// The threads that one piece of training may use: the whole crew, or only the member that runs a trial.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/crew.hpp"

namespace tokexp::adjacent {

class Team {
 public:
  explicit Team(Crew& crew) : crew_(crew) {}

  // For work inside a part.
  Team alone() const {
    Team team(crew_);
    team.is_alone_ = true;
    return team;
  }

  // How many parts to cut `work` into, when a part under `grain` would not repay a thread.
  size_t parts(size_t work, size_t grain) const {
    return is_alone_ ? 1 : std::clamp<size_t>(work / grain, 1, crew_.size());
  }

  // Runs body(part) for each part. Work that is `divisible` would go to several threads if there were any. It counts as
  // parallel time even in one part, so a run on one thread measures the serial share.
  template <class Body>
  void run(size_t parts, bool divisible, Body&& body) {
    if (parts == 1 && (is_alone_ || !divisible)) return body(0);
    crew_.run(static_cast<int>(parts), body);
  }

  void checkpoint() { crew_.checkpoint(); }

 private:
  Crew& crew_;
  bool is_alone_ = false;
};

}  // namespace tokexp::adjacent

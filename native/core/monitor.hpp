#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>

namespace tokexp {

// Tells the caller how far a long job is, and lets it stop the job by throwing from its callback.
// Any thread may call poll(); only the one that made the Monitor runs the callback, ten times a second at most.
class Monitor {
 public:
  using Callback = std::function<void(int64_t done)>;

  explicit Monitor(Callback callback = {}) : callback_(std::move(callback)) {}

  void report(int64_t done) {
    if (std::this_thread::get_id() != owner_) return;
    done_ = done;
    poll();
  }

  void poll() {
    if (!callback_ || std::this_thread::get_id() != owner_) return;
    const auto now = Clock::now();
    if (now - last_call_ < std::chrono::milliseconds(100)) return;
    last_call_ = now;
    callback_(done_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Callback callback_;
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point last_call_ = Clock::now();
  int64_t done_ = 0;
};

}  // namespace tokexp

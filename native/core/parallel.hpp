// The only file that names OpenMP.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <limits>
#include <mutex>

#ifdef _OPENMP
#include <omp.h>
#include <unistd.h>
#endif

namespace tokexp {

#ifdef _OPENMP
inline constexpr bool kHasOpenMp = true;
#else
inline constexpr bool kHasOpenMp = false;
#endif

#ifdef _OPENMP
// A process forked after a team has run, such as a data loader's worker, would wait for threads that it lacks.
inline bool can_start_team() {
  static const pid_t first_to_start_one = getpid();
  return getpid() == first_to_start_one;
}
#endif

// Runs body(member, team_size) on each member of a team of at most `threads`, and returns the size that the team
// really had. Member 0 is the calling thread. An exception that left the region would abort the process, so the
// first one is carried out and thrown here.
template <class Body>
int run_team([[maybe_unused]] int threads, Body&& body) {
#ifdef _OPENMP
  if (threads > 1 && can_start_team()) {
    std::exception_ptr failure;
    std::mutex failure_lock;
    int team_size = 1;
#pragma omp parallel num_threads(threads)
    {
      if (omp_get_thread_num() == 0) team_size = omp_get_num_threads();
      try {
        body(omp_get_thread_num(), omp_get_num_threads());
      } catch (...) {
        const std::lock_guard<std::mutex> guard(failure_lock);
        if (!failure) failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
    return team_size;
  }
#endif
  body(0, 1);
  return 1;
}

// Runs body(index, member) for each index below `count`, handed out in order; member < threads.
// Of several failures the one at the lowest index is thrown, so an error does not depend on the thread count.
template <class Body>
int parallel_for(int64_t count, int threads, Body&& body) {
  std::atomic<int64_t> next{0};
  std::exception_ptr failure;
  int64_t failed_index = std::numeric_limits<int64_t>::max();
  std::mutex failure_lock;
  const int team_size = run_team(count > 1 ? threads : 1, [&](int member, int) {
    for (int64_t index; (index = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
      try {
        body(index, member);
      } catch (...) {
        next.store(count, std::memory_order_relaxed);
        const std::lock_guard<std::mutex> guard(failure_lock);
        if (index < failed_index) failed_index = index, failure = std::current_exception();
      }
    }
  });
  if (failure) std::rethrow_exception(failure);
  return team_size;
}

}  // namespace tokexp

// Tests ThreadSanitizer itself: with an argument, two threads of a team add to one number, and it must say so.
// With none, each has its own, and it must see that the team's start and end order all other accesses.
#include <vector>

#include "core/parallel.hpp"

int main(int argument_count, char**) {
  std::vector<long> sums(2);
  for (int round = 0; round < 100; ++round) {
    tokexp::run_team(2, [&](int member) { ++sums[argument_count > 1 ? 0 : member]; });
  }
  return sums[0] + sums[1] == 200 ? 0 : 1;
}

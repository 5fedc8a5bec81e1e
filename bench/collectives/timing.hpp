// Times the collectives of bench/python/training.py, from C++. Rank 0 prints the microseconds of each as
// JSON.
#pragma once
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <span>
#include <vector>

namespace bench {

// The median of five batches, each of which ends in a barrier.
template <class Library, class Run>
double microseconds_of(Library& library, int repeats, Run run) {
  std::array<double, 6> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int repeat = 0; repeat < repeats; ++repeat) run();
    library.barrier();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / repeats;
  }
  std::ranges::sort(std::span(times).subspan(1));  // the first has warmed it up
  return times[3];
}

template <class Library>
void time_collectives(Library& library, int rank, int size) {
  std::vector<float> memory(5'000'000);
  const std::span all(memory);
  const std::span ours = all.subspan(all.size() / size * rank, all.size() / size);
  const std::array times{microseconds_of(library, 1000, [&] { library.all_reduce(all.first(10)); }),
                         microseconds_of(library, 1000, [&] { library.barrier(); }),
                         microseconds_of(library, 100, [&] { library.all_reduce(all.first(64'000)); }),
                         microseconds_of(library, 100, [&] { library.broadcast(all.first(64'000)); }),
                         microseconds_of(library, 3, [&] { library.all_reduce(all); }),
                         microseconds_of(library, 3, [&] { library.all_gather(ours, all); })};
  if (rank == 0)
    fmt::print("[{}, {}, {}, {}, {}, {}]\n", times[0], times[1], times[2], times[3], times[4], times[5]);
}

}  // namespace bench

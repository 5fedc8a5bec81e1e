#include <doctest/doctest.h>
#include <list>

#include "tests/conformance/collectives/team.hpp"
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

struct TrainingJob : Cluster {
  TrainingJob(std::uint64_t seed, const Fabric& fabric, int size) : Cluster(seed, fabric) {
    std::vector<std::string> addresses;
    for (int rank = 0; rank < size; ++rank) {
      Process& process = start(network.add_host(), {.threads = 1, .spin = 0s, .connect_timeout = 1min});
      listeners.push_back(process.runtime().listen("0.0.0.0:7000"));
      addresses.push_back(process.host().name + ":7000");
    }
    for (int rank = 0; rank < size; ++rank)
      team.ranks.emplace_back(processes[rank].runtime(), "job", rank, addresses);
  }

  void drive(const std::function<bool()>& done) {
    const TimePoint deadline = world.now() + 5min;
    for (Duration step = 100us; !done(); step = std::min<Duration>(step * 5 / 4, 50ms)) {
      REQUIRE(world.now() < deadline);
      world.run_for(step);
    }
  }

  std::vector<Listener> listeners;
  test::Team team{[this](const std::function<bool()>& done) { drive(done); }};
};

TEST_CASE("collectives are right on up to 64 ranks through storms") {
  std::uint64_t seed = 0;
  for (const auto& [size, count] : {std::pair(3, 90'000), {8, 9'000}, {9, 5'000}, {13, 7}, {64, 600}}) {
    for (const Fabric& fabric : {Fabric::rdma_and_tcp(), Fabric::stream()}) {
      TrainingJob job(++seed, fabric, size);
      job.network.odds = {.break_link = 150,
                          .break_first_send = 20,
                          .lose_handshake = 50,
                          .delay_handshake = 30,
                          .repeat_hello = 30,
                          .delay = 100,
                          .fail_queue_pair = 100};
      // It goes on until the storm has broken as many links as there are ranks.
      for (std::uint64_t round = 0, recoveries = 0; std::cmp_less(recoveries, size); ++round) {
        REQUIRE(round < 10);
        CHECK_MESSAGE(job.team.try_each(count, size / 2) == "", job.team.size(), " ranks");
        recoveries = 0;
        for (Process& process : job.processes) recoveries += process.metric("verbline_recoveries_total");
      }
      job.network.odds = {};
    }
  }
}

TEST_CASE("a rank that crashes fails all the others within the bound for a dead peer, and is named") {
  constexpr int kRanks = 20;
  TrainingJob job(1, Fabric::stream(), kRanks);
  REQUIRE(job.team.try_each(1, 0) == "");
  std::list<Work> works;
  for (int rank = 0; rank < kRanks; ++rank)
    if (rank != 11) works.push_back(job.team.ranks[rank].barrier());
  const TimePoint crashed_at = job.world.now();
  job.processes[11].crash();
  job.drive([&] {
    works.remove_if([](const Work& work) {
      try {
        CHECK_FALSE(work.test());
        return false;
      } catch (const Error& error) {
        CHECK_MESSAGE(std::string_view(error.what()).starts_with("rank 11 is lost"), error.what());
        return true;
      }
    });
    return works.empty();
  });
  CHECK(job.world.now() - crashed_at <= 3s);
}

}  // namespace
}  // namespace verbline::sim

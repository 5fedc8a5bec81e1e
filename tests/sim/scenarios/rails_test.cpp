// Several links to one peer, which share its large messages and transfers.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

constexpr double kRailGigabits = 10;

Setting with_rails(std::size_t rails) {
  Setting setting{.rails = rails};
  setting.fabric.gigabits_per_second = kRailGigabits;
  setting.fabric.one_way = 5us;
  setting.fabric.latency = 1us;
  return setting;
}

HandoverPlan pages_of(std::size_t bytes, bool writes) {
  return {{{.writes = writes, .pages = bytes / (64 * kKiB), .page_bytes = 64 * kKiB}}};
}

// In rails' worth of bandwidth.
double rate_of(std::size_t bytes, Duration time) {
  return 8.0 * static_cast<double>(bytes) / static_cast<double>(time.count()) / kRailGigabits;
}

double transfer_rate(Scene& scene, bool writes, std::size_t bytes = 16 * kMiB) {
  const TimePoint start = scene.world.now();
  const Handover& handover =
      scene.add_handover(scene.server, scene.link.accepted, scene.client, pages_of(bytes, writes));
  REQUIRE(scene.world.run_until([&] { return handover.all_succeeded(); }, start + 1min));
  return rate_of(bytes, scene.world.now() - start);
}

std::uint64_t read_over(Process& process, std::string_view peer) {
  return process.metric(fmt::format("verbline_rail_read_bytes_total{{device=\"\",peer=\"{}\"}}", peer));
}

TEST_CASE("a stream that is accepted during an outage does not read with the keys of the link before") {
  Scene scene(with_rails(2));
  const TalkPlan plan{.opener = {{200 * kKiB}}, .acceptor = {}, .accepts_after = 50ms};
  const Talk& talk = scene.add_talk(scene.client, scene.link.dialled, scene.server, plan);
  scene.world.run_for(20ms);
  scene.network.block({&scene.server.host(), nullptr, Outage::kEveryRail, scene.world.now() + 100ms});
  scene.network.block({&scene.server.host(), nullptr, 0, scene.world.now() + 1min});
  scene.link.accepted.replace_link();
  scene.settle(30s);
  CHECK(talk.delivered() == 1);
}

TEST_CASE("a transfer uses every rail, whichever side reads, and by how fast each is") {
  for (const bool writes : {false, true}) {
    Scene scene(with_rails(2));
    CHECK(scene.network.traffic.dials == 1);
    transfer_rate(scene, writes);
    CHECK(transfer_rate(scene, writes) > 1.8);
    for (const std::size_t slow : {0, 1}) {
      for (Process* each : {&scene.client, &scene.server}) {
        each->host().devices[slow].speed = 0.25;
        each->host().devices[1 - slow].speed = 1;
      }
      transfer_rate(scene, writes);
      CHECK(transfer_rate(scene, writes) > 0.9 * 1.25);
    }
    CHECK(scene.network.traffic.dials == 2);
    scene.close_all();
  }
}

TEST_CASE("large messages use every rail, and stay in order with small ones") {
  for (const std::size_t size : {100 * kKiB, 8 * kMiB}) {
    Scene scene(with_rails(3));
    Stream& stream = scene.upstream(scene.link, {.kind = Kind::buffer});
    const auto rate = [&] {
      const std::size_t count = 96 * kMiB / size;
      for (std::size_t sent = 0; sent < count; ++sent) {
        stream.offer(size);
        stream.offer(10);
      }
      const TimePoint start = scene.world.now();
      scene.world.run_until([&] { return stream.settled(); }, start + 1s);
      return rate_of(count * size, scene.world.now() - start);
    };
    rate();
    CHECK(rate() > 2.5);
    scene.close_all();
  }
}

TEST_CASE("the lower max_rails of the two sides holds") {
  for (const auto& [server, client] :
       {std::pair(1U, 4U), std::pair(4U, 1U), std::pair(2U, 4U), std::pair(4U, 3U)}) {
    Setting setting = with_rails(5);
    setting.server.max_rails = server;
    setting.client.max_rails = client;
    Scene scene(setting);
    transfer_rate(scene, false);
    CHECK(scene.client.metric("verbline_rail_links") == std::min(server, client));
  }
}

TEST_CASE("a failed rail's work moves to the rest with no recovery, and it rejoins when it heals") {
  for (const bool writes : {false, true}) {
    Setting setting = with_rails(2);
    setting.fabric.retry_budget = writes ? 1min : 100ms;  // so it is silent, or fails
    Scene scene(setting);
    Process& reader = writes ? scene.server : scene.client;
    const std::string far = writes ? "10.0.1.2" : "10.0.1.1";
    scene.world.after(3ms, scene.network.scope(),
                      [&] { scene.network.block({.host = &scene.client.host(), .rail = 1}); });
    const TimePoint start = scene.world.now();
    transfer_rate(scene, writes);
    CHECK(scene.world.now() - start < reader.config().link_timeout + 1s);
    CHECK(reader.metric("verbline_rail_failures_total") == 1);
    CHECK(reader.warnings().size() == 1);
    const std::uint64_t before = read_over(reader, far);
    CHECK(transfer_rate(scene, writes) > 0.9);
    CHECK(read_over(reader, far) == before);

    scene.network.unblock_all();
    scene.world.run_for(10s);
    // The keys of the new rail wait behind up to 4 MiB of READs on the first.
    CHECK(transfer_rate(scene, writes, 48 * kMiB) > 1.8);
    CHECK(read_over(reader, far) > before);
    CHECK(scene.link.dialled.stats().recoveries == 0);
    scene.close_all();
  }
}

TEST_CASE("when the rail with the messages fails, the rest carry on where it stopped") {
  Scene scene(with_rails(3));
  scene.world.after(2ms, scene.network.scope(), [&] { Network::remove_device(scene.client.host(), 0); });
  transfer_rate(scene, false);
  CHECK(scene.client.metric("verbline_transfer_bytes_total{via=\"read\"}") <= 16 * kMiB);
  CHECK(scene.client.metric("verbline_copy_fallbacks_total") == 0);
  CHECK(transfer_rate(scene, false) > 1.8);
  scene.close_all();
}

}  // namespace
}  // namespace verbline::sim

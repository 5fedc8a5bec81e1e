// Fast and long links, in simulated time. The simulated hosts copy for free, so this shows only that no
// window, queue or credit is in the way.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

constexpr std::size_t kRoom = 256 * kMiB;

Setting link_of(double gigabits_per_second, Duration round_trip) {
  Setting setting;
  setting.fabric.gigabits_per_second = gigabits_per_second;
  setting.fabric.one_way = round_trip / 2;
  setting.fabric.latency = 1us;
  setting.server.max_pool_bytes = setting.client.max_pool_bytes = 8 * kRoom;
  return setting;
}

// Of the link's bandwidth, what arrives as payload once the endpoint has had time to adapt.
double share_filled(const Setting& setting, std::size_t message_bytes, bool upstream, Duration to_adapt) {
  Scene scene(setting);
  Process& sender = upstream ? scene.client : scene.server;
  Process& receiver = upstream ? scene.server : scene.client;
  std::uint64_t arrived = 0;
  const Registration handler =
      receiver.runtime().on<Buffer>("flood", [&](auto& message) { arrived += message->size(); });
  auto outbox = (upstream ? scene.link.dialled : scene.link.accepted).outbox<Buffer>("flood");
  const Buffer message = sender.runtime().allocate(message_bytes);
  const auto flood_for = [&](Duration time) {
    const auto top_up = [&] {
      while (outbox.try_send(message) == SendResult::sent) continue;
      return false;
    };
    scene.world.run_until(top_up, scene.world.now() + time);
  };
  flood_for(to_adapt);
  const Duration measured = std::max<Duration>(40 * setting.fabric.one_way, 4ms);
  const std::uint64_t before = arrived;
  flood_for(measured);
  CHECK(scene.link.dialled.stats().recoveries == 0);
  CHECK(sender.warnings().empty());
  CHECK(receiver.warnings().empty());
  const double share = static_cast<double>(8 * (arrived - before)) /
                       (setting.fabric.gigabits_per_second * static_cast<double>(measured.count()));
  MESSAGE(setting.fabric.gigabits_per_second, " Gb/s, ", message_bytes, " bytes a message: ", share);
  CHECK(share < 1.1);
  return share;
}

TEST_CASE("one endpoint fills 400 Gb/s with a round trip of 10 us") {
  const Setting setting = link_of(400, 10us);
  CHECK(share_filled(setting, 4 * kKiB, true, 8ms) >= 0.9);
  CHECK(share_filled(setting, 64 * kKiB, false, 8ms) >= 0.9);
  CHECK(share_filled(setting, kMiB, true, 8ms) >= 0.9);
}

TEST_CASE("one endpoint fills 100 Gb/s with a round trip of 1 ms") {
  const Setting setting = link_of(100, 1ms);
  CHECK(share_filled(setting, 4 * kKiB, false, 120ms) >= 0.9);
  CHECK(share_filled(setting, 64 * kKiB, true, 120ms) >= 0.9);
  CHECK(share_filled(setting, 4 * kMiB, true, 60ms) >= 0.9);
}

TEST_CASE("a device that gives no deeper queue is not asked again and again") {
  Setting setting = link_of(100, 1ms);
  setting.fabric.max_depth = kFirstDepth;
  Scene scene(setting);
  scene.upstream(scene.link).offer(4 * kKiB, 20'000);
  scene.deliver_all();
  CHECK(scene.network.traffic.dials == 2);
}

TEST_CASE("a slow link keeps its first queues") {
  Scene scene(link_of(10, 100us));
  scene.upstream(scene.link).offer(4 * kKiB, 10'000);
  scene.downstream(scene.link, {.kind = Kind::buffer}).offer(kMiB, 40);
  scene.deliver_all();
  CHECK(scene.network.traffic.dials == 1);
}

TEST_CASE("links that break while they are deep lose nothing") {
  Scene scene(link_of(25, 1ms));
  Stream& up = scene.upstream(scene.link);
  up.offer(7 * kKiB, 40'000);
  scene.downstream(scene.link, {.kind = Kind::buffer}).offer(100 * kKiB, 1000);
  const auto deepest = [&] {
    std::size_t most = 0;
    for (const auto& [id, link] : scene.network.links()) most = std::max(most, link->posted_receives());
    return most;
  };
  for (int breaks = 0; breaks < 3; ++breaks) {
    REQUIRE(scene.world.run_until([&] { return deepest() > 2 * kFirstDepth; }, scene.world.now() + 5s));
    scene.world.run_for(3ms);
    REQUIRE(up.confirmed() < 40'000);
    scene.network.break_any_link();
    scene.world.run_until([&] { return deepest() <= kFirstDepth; }, scene.world.now() + 5s);
  }
  scene.deliver_all();
  scene.close_all();
}

}  // namespace
}  // namespace verbline::sim

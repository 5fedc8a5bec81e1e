// How windows and large messages fit themselves to the path.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

Setting stream_with_latency(Duration latency) {
  Setting setting{.fabric = Fabric::stream()};
  setting.fabric.latency = latency;
  return setting;
}

Duration time_for_stream(const MailboxOptions& options) {
  Scene scene(stream_with_latency(5ms));
  scene.upstream(scene.link, {.kind = Kind::text, .handler = true, .options = options}).offer(8 * kKiB, 4000);
  return scene.deliver_all();
}

TEST_CASE("on a long path the default window grows, and one that was set does not") {
  const Duration fixed = time_for_stream({.window_bytes = 256 * kKiB});
  const Duration best = time_for_stream({.window_bytes = 8 * kMiB});
  CHECK(fixed > 4 * best);
  CHECK(time_for_stream({}) < 2 * best);
}

TEST_CASE("a lone large message of a middle size takes one trip") {
  const auto frames_back = [](const MailboxOptions& options) {
    Scene scene(stream_with_latency(1ms));
    const auto frames = [&] { return scene.server.metric("verbline_frames_sent_total"); };
    std::uint64_t frames_at_arrival = 0;
    const Registration handler = scene.server.runtime().on<Buffer>(
        "blocks", [&](auto& /*block*/) { frames_at_arrival = frames(); }, options);
    auto outbox = scene.link.dialled.outbox<Buffer>("blocks");
    std::uint64_t before = 0;
    for (int round = 0; round < 2; ++round) {  // the first widens the window
      before = frames();
      outbox.send(scene.client.runtime().allocate(40 * kKiB));
      scene.world.run_for(1s);
    }
    REQUIRE(outbox.confirmed() == 2);
    return frames_at_arrival - before;
  };
  CHECK(frames_back({}) == 0);
  CHECK(frames_back({.window_bytes = 16 * kKiB}) != 0);
}

TEST_CASE("little of a stream of large messages is ever ahead of a small one") {
  Scene scene(stream_with_latency(20us));
  const auto frames = [](Process& at, const char* way) {
    return at.metric(std::string("verbline_frames_") + way + "_total");
  };
  scene.upstream(scene.link, {.kind = Kind::buffer, .handler = true}).offer(2 * kMiB, 8);
  std::uint64_t most_on_their_way = 0;
  scene.world.run_until(
      [&] {
        const std::uint64_t on_their_way = frames(scene.client, "sent") - frames(scene.server, "received");
        most_on_their_way = std::max(most_on_their_way, on_their_way);
        return frames(scene.server, "received") > 200;
      },
      scene.world.now() + 1min);
  CHECK(most_on_their_way > 1);
  CHECK(most_on_their_way <= 16);  // of the 32 that one message fills
  scene.deliver_all();
}

}  // namespace
}  // namespace verbline::sim

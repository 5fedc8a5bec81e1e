// Paged transfers and large messages on links that break or go silent, with the real timeouts.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

constexpr Duration kGiveBackBound = 3s;  // link_timeout + 1 s

// 8 MiB take 67 ms.
Setting slow(Setting setting) {
  setting.fabric.gigabits_per_second = 1;
  setting.fabric.one_way = 5us;
  setting.fabric.retry_budget = 1min;
  return setting;
}

Handover& begin(Scene& scene, bool writes, MemoryOptions memory = {}) {
  return scene.add_handover(scene.server, scene.link.accepted, scene.client,
                            {{{writes, 512, 16 * kKiB, memory}}, memory});
}

std::uint64_t on_both(Scene& scene, std::string_view series) {
  return scene.client.metric(series) + scene.server.metric(series);
}

TEST_CASE("cancel and revoke give memory back in time, though the path or the peer has gone silent") {
  for (const Setting& setting : every_setting()) {
    for (unsigned variant = 0; variant < 8; ++variant) {
      const bool writes = (variant & 1) != 0;
      const bool cancels = (variant & 2) != 0;
      CAPTURE(variant);
      Scene scene(slow(setting));
      Handover& handover = begin(scene, writes);
      scene.world.run_for(20ms);
      if ((variant & 4) != 0) {
        scene.network.block({.host = &scene.client.host(), .until = scene.world.now() + 10s});
      } else {
        (cancels ? scene.server : scene.client).freeze(10s);
      }
      cancels ? handover.cancel(0) : handover.revoke();
      CHECK(scene.world.run_until([&] { return cancels ? handover.settled() : handover.is_free(); },
                                  scene.world.now() + kGiveBackBound));
      scene.world.run_for(15s);
      scene.settle(1min);
      const Errc if_cancelled = writes ? Errc::unreachable : Errc::cancelled;
      CHECK(handover.error(0).value().errc() == (cancels ? if_cancelled : Errc::revoked));
      scene.close_all();
    }
  }
}

TEST_CASE("a cancel gives memory back in time though its READs would trickle in for longer") {
  Setting setting = slow({});
  setting.fabric.gigabits_per_second = 0.008;
  Scene scene(setting);
  Handover& handover =
      scene.add_handover(scene.server, scene.link.accepted, scene.client, {{{false, 64, 256 * kKiB}}});
  scene.world.run_for(1s);
  handover.cancel(0);
  CHECK(scene.world.run_until([&] { return handover.settled(); }, scene.world.now() + kGiveBackBound));
  scene.world.run_for(10s);
  CHECK(scene.link.dialled.stats().recoveries == 1);
}

Handover& read_in_turn(Scene& scene, std::size_t reads) {
  HandoverPlan plan{{reads, {.follows = true}}};
  plan.transfers.front().follows = false;
  return scene.add_handover(scene.server, scene.link.accepted, scene.client, plan);
}

TEST_CASE("short reads of one Share need no frames, and go on while its owner is frozen") {
  Scene scene(slow({}));
  const Handover& handover = read_in_turn(scene, 1000);
  scene.world.run_for(5ms);
  REQUIRE_FALSE(handover.settled());
  const std::uint64_t frames = scene.client.metric("verbline_frames_sent_total");
  scene.server.freeze(1s);
  scene.world.run_for(500ms);
  CHECK(handover.all_succeeded());
  CHECK(scene.client.metric("verbline_frames_sent_total") == frames);
  scene.settle(1min);
}

TEST_CASE("a revoke stops short reads of its Share in time, also if their reader is frozen") {
  for (const bool frozen : {false, true}) {
    Scene scene(slow({}));
    Handover& handover = read_in_turn(scene, 1000);
    scene.world.run_for(5ms);
    if (frozen) scene.client.freeze(10s);
    handover.revoke();
    CHECK(scene.world.run_until([&] { return handover.is_free(); },
                                scene.world.now() + (frozen ? kGiveBackBound : 5ms)));
    scene.world.run_for(15s);
    scene.settle(1min);
    CHECK(handover.error(999).value().errc() == Errc::revoked);
    CHECK(scene.link.dialled.stats().recoveries <= 1);
  }
}

TEST_CASE("a cancel on a sound link does not break it") {
  for (const Setting& setting : every_setting()) {
    Scene scene(slow(setting));
    for (const bool writes : {false, true}) {
      Handover& handover = begin(scene, writes);
      scene.world.run_for(20ms);
      handover.cancel(0);
      CHECK(scene.deliver_all() < 50ms);
    }
    scene.world.run_for(10s);
    CHECK(scene.link.dialled.stats().recoveries == 0);
  }
}

TEST_CASE("closing a mailbox gives back the memory that a message was landing in, on a silent link") {
  for (const Setting& setting : every_setting()) {
    Scene scene(slow(setting));
    auto mailbox = scene.server.runtime().mailbox<Buffer>(
        "pages", {.allocate = [&](std::size_t size) { return scene.server.make_buffer({}, size); }});
    auto outbox = scene.link.dialled.outbox<Buffer>("pages");
    REQUIRE(outbox.try_send(scene.client.runtime().allocate(8 * kMiB)) == SendResult::sent);
    scene.world.run_for(20ms);
    const auto in_use = [&] {
      return scene.server.unreleased_buffers() +
             scene.server.metric("verbline_pool_used_bytes{use=\"buffers\"}");
    };
    REQUIRE(in_use() != 0);
    scene.network.block({.host = &scene.client.host()});
    mailbox.close();
    scene.world.run_for(kGiveBackBound);
    CHECK(in_use() == 0);
  }
}

TEST_CASE("transfers and large messages go on by READ from where a broken link stopped them") {
  Scene scene(slow({}));
  const Handover& read = begin(scene, false);
  const Handover& written = begin(scene, true);
  scene.upstream(scene.link, {.kind = Kind::buffer}).offer(8 * kMiB);
  for (int breaks = 0; breaks < 6; ++breaks) {
    scene.world.run_for(10ms);
    scene.link.dialled.replace_link();
  }
  scene.deliver_all();
  CHECK(read.all_succeeded());
  CHECK(written.all_succeeded());
  CHECK(scene.link.dialled.stats().recoveries == 6);
  CHECK(scene.server.metric("verbline_large_transfers_total{via=\"read\"}") == 1);
  CHECK(on_both(scene, "verbline_transfer_bytes_total{via=\"frames\"}") == 0);
  CHECK(on_both(scene, "verbline_rail_read_bytes_total") <= 24 * kMiB);
}

TEST_CASE("transfers and large messages go on in frames from where the loss of RDMA stopped them") {
  Scene scene(slow({.fabric = Fabric::rdma_and_tcp()}));
  const Handover& written = begin(scene, true);
  scene.upstream(scene.link, {.kind = Kind::buffer}).offer(16 * kMiB);
  scene.world.run_for(100ms);
  Network::remove_rdma(scene.client.host(), 0);
  scene.deliver_all();
  CHECK(written.all_succeeded());
  CHECK(scene.server.metric("verbline_large_transfers_total{via=\"resumed\"}") == 1);
  CHECK(scene.server.metric("verbline_transfer_bytes_total") == doctest::Approx(8 * kMiB).epsilon(0.1));
  CHECK(scene.server.metric("verbline_transfer_bytes_total{via=\"frames\"}") > 0);
}

TEST_CASE(
    "memory that cannot be pinned is copied, with a warning and a count, unless the other side's is pinned") {
  Setting setting;
  setting.server_pin_limit = 2 * kMiB;
  Scene scene(setting);
  const Handover& copied = begin(scene, false);
  scene.world.run_for(1s);
  CHECK(copied.all_succeeded());
  CHECK(scene.server.metric("verbline_copy_fallbacks_total") == 1);
  REQUIRE(scene.server.warnings().size() == 1);
  CHECK(scene.server.warnings()[0].find("ulimit -l") != std::string::npos);

  for (const bool writes : {false, true}) {
    const Handover& refused = begin(scene, writes, {.pin = true});
    scene.world.run_for(1s);
    CHECK(refused.error(0).value().errc() == Errc::out_of_memory);
  }
  ByteVector memory(4 * kMiB);
  bool released = false;
  CHECK_THROWS_AS(scene.server.runtime().register_memory(memory, [&] { released = true; }, {.pin = true}),
                  Error);
  scene.world.run_for(1s);
  CHECK_FALSE(released);
}

TEST_CASE(
    "on a path that carries only short packets a transfer moves to TCP, or else fails and names the MTU") {
  for (const bool pinned : {false, true}) {
    Scene scene({.fabric = Fabric::rdma_and_tcp()});
    scene.server.host().rdma_mtu = 1024;
    const Handover& handover = begin(scene, false, {.pin = pinned});
    scene.world.run_for(kLossBound);
    REQUIRE(handover.settled());
    CHECK(handover.all_succeeded() == !pinned);
    if (pinned)
      CHECK(std::string_view(handover.error(0).value().what()).find("MTU") != std::string_view::npos);
  }
}

}  // namespace
}  // namespace verbline::sim

#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

// Small messages, messages of several frames and large ones, in both directions.
class MixedLoad {
 public:
  MixedLoad(Scene& scene, const Scene::Connection& over)
      : up(scene.upstream(over, {.kind = Kind::buffer})),
        down(scene.downstream(over, {.kind = Kind::text})) {}

  void offer() {
    for (Stream* stream : {&up, &down}) {
      stream->offer(100, 1000);
      stream->offer(20 * kKiB, 10);
      stream->offer(300 * kKiB, 2);
    }
  }

  Stream& up;
  Stream& down;
};

constexpr std::array kWaysToFailEveryNewLink{&Odds::break_first_send, &Odds::fail_queue_pair,
                                             &Odds::lose_handshake};

TEST_CASE("when every new link fails, redials back off, logs stay few, and one final error follows") {
  for (const Setting& setting : every_setting()) {
    for (const auto fault : kWaysToFailEveryNewLink) {
      Scene scene(setting);
      Stream& bystander = scene.upstream(scene.connect(scene.start_client()));
      MixedLoad load(scene, scene.link);
      scene.network.odds.*fault = 1;
      scene.link.dialled.replace_link();
      load.offer();
      bystander.offer(100, 1000);

      CHECK(scene.wait_for_failure(scene.link.dialled, kLossBound) == Errc::peer_lost);
      CHECK(scene.wait_for_failure(scene.link.accepted, 14s) == Errc::peer_lost);
      CHECK(scene.network.traffic.dials > 10);
      CHECK(scene.network.traffic.dials < 200);
      CHECK(scene.client.warnings().size() < 15);
      CHECK(scene.server.warnings().size() < 15);
      CHECK(bystander.delivered() == 1000);
      CHECK(bystander.endpoint().stats().recoveries == 0);
    }
  }
}

TEST_CASE("backoff is capped: a link that works again after 25 s is used within seconds") {
  for (const Setting& setting : every_setting()) {
    for (const auto fault : kWaysToFailEveryNewLink) {
      Scene scene(setting);
      MixedLoad load(scene, scene.link);
      scene.network.odds.*fault = 1;
      scene.link.accepted.replace_link();
      load.offer();
      scene.world.run_for(25s);
      scene.network.odds = {};
      scene.deliver_all(4s);
    }
  }
}

TEST_CASE("a client that loses power and returns is a new endpoint at once, and the old one fails") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    MixedLoad old_load(scene, scene.link);
    old_load.offer();
    scene.world.run_until([&] { return old_load.up.delivered() > 0; }, kNever);
    scene.client.lose_power();
    scene.world.run_for(1s);
    const std::uint64_t delivered_before = old_load.up.delivered();

    scene.client.host().powered = true;
    const Scene::Connection fresh = scene.connect(scene.start(scene.client.host(), setting.client));
    CHECK(fresh.accepted.id() != scene.link.accepted.id());
    CHECK(fresh.accepted.peer_instance() != scene.link.accepted.peer_instance());
    MixedLoad new_load(scene, fresh);
    new_load.offer();

    CHECK(scene.wait_for_failure(scene.link.accepted, kLossBound - 1s) == Errc::peer_lost);
    CHECK(old_load.up.delivered() == delivered_before);
    CHECK(new_load.up.delivered() == 1012);
    CHECK(new_load.down.delivered() == 1012);
  }
}

TEST_CASE("a server that restarts is reported as peer_restarted, and gets nothing meant for the old one") {
  for (const Setting& setting : every_setting()) {
    for (const auto die : {&Node::crash, &Node::lose_power}) {
      Scene scene(setting);
      Stream& stream = scene.upstream(scene.link);
      (scene.server.*die)();
      stream.offer(100, 10);
      scene.server.host().powered = true;
      Process& successor = scene.start(scene.server.host(), setting.server);
      const Listener listener = successor.runtime().listen("0.0.0.0:7000");

      CHECK(scene.wait_for_failure(scene.link.dialled, 10s) == Errc::peer_restarted);
      CHECK(stream.confirmed() == 0);
      CHECK(successor.peers().empty());
    }
  }
}

TEST_CASE("a dead host is peer_lost within the stated bound, busy or idle, and blocked calls return") {
  for (std::uint64_t seed = 0; seed < 48; ++seed) {
    Scene scene({.seed = seed, .rails = 1 + seed % 3});
    const bool server_dies = seed % 2 == 0;
    Stream& stream = server_dies ? scene.upstream(scene.link) : scene.downstream(scene.link);
    scene.world.run_for(scene.world.random().up_to(12s));
    const TimePoint death = scene.world.now();
    stream.sink().home().lose_power();
    if (seed % 4 < 2) {
      stream.offer(100 * kKiB);
      stream.flush(forever);
    }
    CHECK(scene.wait_for_failure(stream.endpoint(), death + kLossBound - scene.world.now()) ==
          Errc::peer_lost);
    CHECK(scene.world.now() <= death + kLossBound);
    CHECK(scene.world.now() >= death + 30s);
  }
}

TEST_CASE("packets dropped for any time short of recovery_timeout lose nothing, and the pool refills") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    MixedLoad load(scene, scene.link);
    load.offer();
    const Duration usual = scene.deliver_all();
    for (const Duration outage : std::array<Duration, 5>{100ms, 1s, 3s, 29900ms, 29900ms}) {
      load.offer();
      scene.world.run_for(usual / 8);
      scene.network.block({.host = &scene.client.host(), .until = scene.world.now() + outage});
      load.offer();
      scene.deliver_all();
      load.offer();
      CHECK(scene.deliver_all() <= 3 * usual);
    }
    CHECK(scene.link.dialled.stats().recoveries >= 4);
    scene.close_all();
  }
}

TEST_CASE("a port that flaps ten times under load, at either end, returns to full speed each time") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    MixedLoad load(scene, scene.link);
    load.offer();
    const Duration usual = scene.deliver_all();
    for (int flap = 0; flap < 10; ++flap) {
      Host& host = flap % 2 == 0 ? scene.client.host() : scene.server.host();
      load.offer();
      scene.world.run_for(scene.world.random().up_to(usual / 4));
      flap % 4 < 2 ? Network::remove_device(host, 0) : scene.network.block({.host = &host});
      scene.world.run_for(3s);
      Network::restore_device(host, 0);
      scene.network.unblock_all();
      scene.deliver_all();
      load.offer();
      CHECK(scene.deliver_all() <= 3 * usual);
    }
    CHECK(scene.link.dialled.stats().recoveries >= 10);
    scene.close_all();
  }
}

TEST_CASE("with one rail gone in mid-transfer, delivery goes on over the other in link_timeout plus 2 s") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Setting setting{.seed = seed, .rails = 2, .server_pin_limit = 8 * kMiB};
    setting.fabric.retry_budget = 1min;  // so that only the runtime's own timers can notice
    Scene scene(setting);
    const bool acceptor_sends = seed % 2 == 0;
    Stream& stream = acceptor_sends ? scene.downstream(scene.link, {.kind = Kind::buffer})
                                    : scene.upstream(scene.link, {.kind = Kind::buffer});
    stream.offer(kMiB, 4);
    scene.world.run_until([&] { return scene.network.traffic.reads > 0; }, kNever);
    if (seed % 3 == 0) scene.network.block({.host = &scene.server.host(), .rail = 0});
    if (seed % 3 != 0) Network::remove_device(seed % 3 == 1 ? scene.client.host() : scene.server.host(), 0);
    scene.deliver_all(acceptor_sends ? 9s : 4s);
    CHECK(scene.link.dialled.peer_address() == "rdma://10.0.1.1:7000");
  }
}

TEST_CASE("a call that outlives its Caller still ends when the service closes without running it") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    Service& service = scene.add_service(scene.server);
    Client& client = scene.add_client(scene.client, scene.link.dialled, service);
    service.pause_for(1h);
    client.offer({});
    client.drop_caller();
    scene.world.run_for(1s);
    service.close();
    scene.settle(1s);
    CHECK(client.calls().front().error.value().errc() == Errc::mailbox_closed);
    CHECK_FALSE(client.calls().front().error.value().may_have_run());
  }
}

TEST_CASE("a name look-up that fails during a reconnect is retried") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    MixedLoad load(scene, scene.link);
    scene.network.odds.fail_lookup = 1;
    scene.server.host().devices[0].address = SocketAddress::numeric("10.0.0.99", 0).value();
    scene.link.dialled.replace_link();
    load.offer();
    scene.world.run_for(20s);
    CHECK(scene.link.dialled.state() == State::recovering);
    scene.network.odds = {};
    scene.deliver_all(5s);
    CHECK(scene.link.dialled.peer_address().ends_with("10.0.0.99:7000"));
  }
}

TEST_CASE("both sides flood at the smallest windows, then only one, and every credit returns") {
  for (const Setting& setting : every_setting()) {
    for (const std::size_t window : {std::size_t{1}, 256 * kKiB}) {
      Scene scene(setting);
      scene.network.odds.fail_pin = 1;  // links keep their four receives and two send frames
      const SinkPlan plan{.options = {.window_bytes = window}};
      Stream& up = scene.upstream(scene.link, plan);
      Stream& down = scene.downstream(scene.link, plan);
      for (const std::size_t size : {std::size_t{0}, 3 * kKiB, 20 * kKiB, 40 * kKiB}) {
        up.offer(size, 50);
        down.offer(size, 50);
      }
      scene.deliver_all();
      for (Stream* alone : {&up, &down}) {
        alone->offer(5 * kKiB, 200);
        scene.deliver_all();
      }
      CHECK(scene.link.dialled.stats().credit_stalls > 0);
      CHECK(scene.link.dialled.stats().recoveries == 0);
      scene.close_all();
    }
  }
}

TEST_CASE("messages of every size around a frame, the push limit and the largest READ arrive intact") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    for (const Kind kind : {Kind::text, Kind::buffer, Kind::parcel}) {
      Stream& stream = scene.upstream(scene.link, {.kind = kind}, {.options = {kMiB}});
      const Fabric& fabric = setting.fabric;
      for (const std::size_t edge : {std::size_t{48}, std::size_t{fabric.frame_bytes}, kMaxEagerBytes,
                                     std::size_t{fabric.wire_frame_bytes}}) {
        for (std::size_t size = edge - 48; size <= edge + 24; ++size) stream.offer(size);
      }
      for (const std::size_t edge : {kFirstReadBytes, kMaxReads * kFirstReadBytes}) {
        for (const std::size_t size : {edge - 1, edge, edge + 1}) stream.offer(size);
      }
      scene.deliver_all();
      CHECK(stream.delivered() == 4 * 73 + 6);
    }
    scene.close_all();
  }
}

TEST_CASE("a message past either side's max_message_bytes is refused, and the endpoint lives") {
  for (const std::size_t limit : {kKiB, 20 * kKiB, 100 * kKiB}) {
    for (Setting setting : every_setting()) {
      setting.server.max_message_bytes = limit;
      Scene scene(setting);
      Stream& too_large_to_send = scene.downstream(scene.link);
      Stream& too_large_to_take = scene.upstream(scene.link);
      for (const std::size_t size : {limit - 1, limit, limit + 1, limit}) {
        too_large_to_send.offer(size);
        too_large_to_take.offer(size);
      }
      Stream& later = scene.upstream(scene.link);
      later.offer(limit);
      scene.world.run_for(1s);

      CHECK(too_large_to_send.delivered() == 3);
      CHECK(too_large_to_take.delivered() == 2);
      CHECK(too_large_to_take.confirmed() == 2);
      CHECK(too_large_to_take.error().value().errc() == Errc::too_large);
      CHECK(later.delivered() == 1);
    }
  }
}

TEST_CASE("a cancel gives Buffers back although the peer is silent, and no changed byte arrives later") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    bool changed = false;
    const auto handler = scene.server.runtime().on<Buffer>("frames", [&](Message<Buffer>& frame) {
      changed |= std::count(frame->data(), frame->data() + frame->size(), std::byte{1}) != 0;
    });
    auto outbox = scene.link.dialled.outbox<Buffer>("frames");
    const Buffer memory = scene.client.runtime().allocate(40 * kKiB);
    for (int round = 0; round < 4; ++round, scene.world.run_for(10ms)) outbox.send(memory);
    scene.network.block({&scene.server.host(), nullptr, Outage::kEveryRail, scene.world.now() + 10s});
    bool released = false;
    outbox.send(memory.slice(0, memory.size(), [&] { released = true; }));
    scene.world.run_for(10ms);
    outbox.cancel();
    REQUIRE(scene.world.run_until([&] { return released && outbox.error(); }, scene.world.now() + 3s));
    CHECK(outbox.error().value().errc() == Errc::cancelled);
    std::fill_n(memory.data(), memory.size(), std::byte{1});
    scene.world.run_for(20s);
    CHECK(scene.link.dialled.state() == State::connected);
    CHECK_FALSE(changed);
  }
}

}  // namespace
}  // namespace verbline::sim

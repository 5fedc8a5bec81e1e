// Names, replicas, shared addresses and unproved links: an endpoint talks only to its own peer.
#include "runtime/wire/frame.hpp"
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

bool error_says(const Endpoint& endpoint, std::string_view words) {
  return std::string_view(endpoint.error().value().what()).find(words) != std::string_view::npos;
}

Endpoint await_connection(Scene& scene, const std::string& address) {
  const Peer& peer = scene.client.connect(address);
  scene.world.run_until([&] { return peer.state != State::connecting; }, kNever);
  REQUIRE(peer.state == State::connected);
  return peer.endpoint;
}

void check_resumes(Scene& scene, const Endpoint& endpoint) {
  Sink& sink = scene.add_sink(scene.server);
  sink.open();
  Stream& stream = scene.add_stream(scene.client, endpoint, sink);
  for (int breaks = 0; breaks < 5; ++breaks) {
    stream.offer(100, 10);
    endpoint.replace_link();
    scene.world.run_for(5s);
    REQUIRE(endpoint.state() == State::connected);
  }
  CHECK(endpoint.stats().recoveries == 5);
  CHECK(stream.delivered() == 50);
}

Config with_secret(const std::string& secret) {
  Config config{.spin = 0s};
  config.secret = secret;
  return config;
}

struct Replica {
  Replica(Scene& scene, Host& host, const std::string& secret = {})
      : process(scene.start(host, with_secret(secret))), listener(process.runtime().listen("0.0.0.0:7000")) {}

  Process& process;
  Listener listener;
};

TEST_CASE("with a replica in the list, an endpoint resumes with its own peer") {
  for (const Setting& setting : every_setting()) {
    for (const char* secret : {"", "another secret"}) {
      Scene scene(setting);
      const Replica replica(scene, scene.network.add_host(), secret);
      check_resumes(scene, await_connection(scene, "host1:7000,host3:7000"));
      CHECK(replica.process.peers().empty());
    }
  }
}

TEST_CASE("a replica that took the first greeting of an endpoint is not resumed with") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    Host& host = scene.network.add_host();
    const Replica replica(scene, host);
    host.tamper = [](ByteVector& frame) { frame.resize(1); };
    const Endpoint endpoint = await_connection(scene, "host3:7000,host1:7000");
    host.tamper = {};
    REQUIRE(replica.process.peers().size() == 1);
    endpoint.replace_link();
    scene.world.run_for(1s);
    CHECK(endpoint.state() == State::connected);
    CHECK(replica.process.peers().begin()->second.endpoint.stats().recoveries == 0);
  }
}

TEST_CASE("a peer that its name no longer leads to is still resumed with") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const Replica replica(scene, scene.network.add_host());
    std::swap(scene.server.host().name, replica.process.host().name);
    scene.network.block({.host = &scene.server.host(), .until = scene.world.now() + 10s});
    scene.link.dialled.replace_link();
    scene.world.run_for(15s);
    CHECK(scene.link.dialled.state() == State::connected);
    check_resumes(scene, await_connection(scene, "host3:7000,host1:7000"));
  }
}

TEST_CASE("beside a replica, a peer that is replaced is peer_restarted, and one that is gone peer_lost") {
  for (const Setting& setting : every_setting()) {
    for (const bool replaced : {false, true}) {
      Scene scene(setting);
      const Replica replica(scene, scene.network.add_host());
      const Endpoint endpoint = await_connection(scene, "host1:7000,host3:7000");
      scene.server.crash();
      std::optional<Replica> successor;
      if (replaced) successor.emplace(scene, scene.server.host());
      CHECK(scene.wait_for_failure(endpoint, replaced ? 10s : kLossBound) ==
            (replaced ? Errc::peer_restarted : Errc::peer_lost));
      CHECK(error_says(endpoint, "acknowledge having processed") == replaced);
    }
  }
}

TEST_CASE("a name that does not resolve is retried until connect_timeout") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const Endpoint late = scene.client.connect("late:7000").endpoint;
    const Endpoint deaf = scene.client.connect("late:9").endpoint;
    const Endpoint never = scene.client.connect("never:7000").endpoint;
    scene.world.run_for(8s);
    CHECK(never.state() == State::connecting);
    scene.server.host().name = "late";
    CHECK(scene.wait_for_failure(never, 3s) == Errc::bad_address);
    CHECK(error_says(never, "no such name"));
    CHECK(scene.wait_for_failure(deaf, 3s) == Errc::unreachable);
    CHECK(!error_says(deaf, "no such name"));
    CHECK(late.state() == State::connected);
  }
}

TEST_CASE("a listener's own list leads to that listener, also once it has restarted, or to an error") {
  for (Setting setting : every_setting()) {
    for (const char* secret : {"", "another secret"}) {
      setting.rails = 2;
      Scene scene(setting);
      const std::string address = scene.listener.address();
      CHECK(address == "10.0.0.1:7000/507a0ffc0a3abf76,10.0.1.1:7000/507a0ffc0a3abf76");
      // The first address now leads elsewhere, as that of a bridge does.
      Host& other_host = scene.network.add_host(2);
      const auto swap_addresses = [&] {
        std::swap(scene.server.host().devices[0].address, other_host.devices[0].address);
      };
      swap_addresses();
      const Replica other(scene, other_host, secret);
      const Endpoint endpoint = await_connection(scene, address);
      CHECK(endpoint.peer_name() == scene.server.config().name);
      check_resumes(scene, endpoint);

      scene.server.crash();
      const Endpoint astray = scene.client.connect(address).endpoint;
      const bool refuses = *secret != '\0';
      CHECK(scene.wait_for_failure(astray, 11s) == (refuses ? Errc::refused : Errc::unreachable));
      CHECK(error_says(astray, refuses ? "secret" : "10.0.0.1:7000: another listener answered"));
      CHECK(other.process.peers().empty());

      swap_addresses();
      const Replica successor(scene, scene.server.host());
      CHECK(await_connection(scene, "host9:1," + address + "," + other.listener.address()).peer_name() ==
            successor.process.config().name);
    }
  }
}

TEST_CASE("no field of a frame counts before a valid greeting") {
  constexpr std::array<std::uint16_t, 4> kFlags{0, FrameHeader::kAbort, FrameHeader::kDone,
                                                FrameHeader::kGreeting | FrameHeader::kAbort};
  for (const Setting& setting : every_setting()) {
    for (const std::uint16_t flags : kFlags) {
      for (const bool from_dialler : {false, true}) {
        Scene scene(setting);
        Stream& up = scene.upstream(scene.link);
        Stream& down = scene.downstream(scene.link);
        Host& host = from_dialler ? scene.client.host() : scene.server.host();
        bool forged = false;
        host.tamper = [&](ByteVector& frame) {
          auto header = load<FrameHeader>(frame.data());
          if ((header.flags & FrameHeader::kGreeting) == 0 || std::exchange(forged, true)) return;
          store_header(frame.data(), FrameHeader{flags, header.credit, header.sequence + 1, header.ack + 1});
          frame[sizeof header] ^= std::byte{1};
        };
        scene.link.dialled.replace_link();
        up.offer(100, 10);
        down.offer(100, 10);
        scene.world.run_for(10s);
        CHECK(forged);
        CHECK(up.delivered() == 10);
        CHECK(down.delivered() == 10);
        CHECK(scene.link.dialled.state() == State::connected);
        host.tamper = {};
      }
    }
  }
}

}  // namespace
}  // namespace verbline::sim

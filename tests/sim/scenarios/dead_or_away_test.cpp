// An endpoint gives its peer up quickly where there is proof of its death, and patiently where there is none.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

constexpr Duration kProofBound = 3s;  // link_timeout + 1 s

bool is_tcp(const Setting& setting) { return !setting.fabric.pins_memory; }

bool names_its_peer(const Endpoint& endpoint) {
  const std::string_view words = endpoint.error().value().what();
  return words.find(endpoint.peer_name()) != std::string_view::npos;
}

// Both ends must still be there, and carry messages both ways.
void check_survived(Scene& scene, const Scene::Connection& link) {
  REQUIRE(link.dialled.error().value_or(Error(Errc::closed, "none")).what() == std::string("none"));
  REQUIRE(link.accepted.error().value_or(Error(Errc::closed, "none")).what() == std::string("none"));
  scene.upstream(link).offer(100, 10);
  scene.downstream(link).offer(100, 10);
  scene.deliver_all(10s);
}

// A process that holds port 7000 of a host, and knows nothing of the scene's endpoints.
struct Stranger {
  Stranger(Scene& scene, Host& host, Config config = {.spin = 0s})
      : process(scene.start(host, std::move(config))), listener(process.runtime().listen("0.0.0.0:7000")) {}

  Process& process;
  Listener listener;
};

TEST_CASE("a peer on this host that dies is peer_lost within 0.5 s, on either side") {
  for (const Setting& setting : every_setting()) {
    for (const bool server_dies : {false, true}) {
      Scene scene(setting);
      const Scene::Connection link = scene.connect(scene.start(scene.server.host(), setting.client));
      (server_dies ? scene.server : link.client).crash();
      const Endpoint& survivor = server_dies ? link.dialled : link.accepted;
      CHECK(scene.wait_for_failure(survivor, 500ms) == Errc::peer_lost);
      CHECK(names_its_peer(survivor));
    }
  }
}

TEST_CASE("a peer on this host that is frozen for 25 s is waited for, on either side") {
  for (const Setting& setting : every_setting()) {
    for (const bool server_freezes : {false, true}) {
      Scene scene(setting);
      const Scene::Connection link = scene.connect(scene.start(scene.server.host(), setting.client));
      (server_freezes ? scene.server : link.client).freeze(25s);
      (server_freezes ? link.dialled : link.accepted).replace_link();
      scene.world.run_for(26s);
      check_survived(scene, link);
    }
  }
}

TEST_CASE("a dead peer whose own host refuses the redial or ends the link is lost in link_timeout + 1 s") {
  for (Setting setting : every_setting()) {
    for (const std::size_t rails : {1, 3}) {
      for (const bool server_dies : {false, true}) {
        setting.rails = rails;
        Scene scene(setting);
        (server_dies ? scene.server : scene.client).crash();
        const Endpoint& survivor = server_dies ? scene.link.dialled : scene.link.accepted;
        // A living dialler ends an RDMA link in the same way.
        const bool has_proof = server_dies || is_tcp(setting);
        scene.world.run_for(has_proof ? 1900ms : 29s);
        CHECK(survivor.state() == State::recovering);
        CHECK(scene.wait_for_failure(survivor, has_proof ? kProofBound - 1900ms : 15s) == Errc::peer_lost);
        CHECK(names_its_peer(survivor));
      }
    }
  }
}

TEST_CASE("a dialler that has left its link, and is then cut off or frozen for 25 s, is waited for") {
  for (const Setting& setting : every_setting()) {
    for (const bool freezes : {false, true}) {
      Scene scene(setting);
      const std::uint64_t dials = scene.network.traffic.dials;
      scene.link.dialled.replace_link();
      scene.world.run_until([&] { return scene.network.traffic.dials > dials; }, kNever);
      if (freezes) scene.client.freeze(25s);
      if (!freezes) scene.network.block({.host = &scene.client.host(), .until = scene.world.now() + 25s});
      scene.world.run_for(26s);
      check_survived(scene, scene.link);
    }
  }
}

TEST_CASE("a proxy that ends its links and refuses for 25 s does not make its living peers dead") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    Host& proxy = scene.network.add_proxy({&scene.server.host()});
    const Scene::Connection link = scene.connect(scene.client, proxy);
    scene.network.hang_up(proxy);
    proxy.refuses = true;
    scene.world.run_for(25s);
    CHECK(link.dialled.state() == State::recovering);
    CHECK(link.accepted.state() == State::recovering);
    proxy.refuses = false;
    check_survived(scene, link);
  }
}

TEST_CASE("behind a proxy a death proves nothing, and is peer_lost within the bound for an outage") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const Scene::Connection link =
        scene.connect(scene.client, scene.network.add_proxy({&scene.server.host()}));
    scene.server.crash();
    scene.world.run_for(29s);
    CHECK(link.dialled.state() == State::recovering);
    CHECK(scene.wait_for_failure(link.dialled, kLossBound - 29s) == Errc::peer_lost);
  }
}

TEST_CASE("behind a balancer a redial finds its own peer among 16, or ends as peer_restarted") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    std::deque<Stranger> replicas;
    std::vector<Host*> backends{&scene.server.host()};
    while (backends.size() < 16)
      backends.push_back(&replicas.emplace_back(scene, scene.network.add_host()).process.host());
    const Scene::Connection link = scene.connect(scene.client, scene.network.add_proxy(backends));
    for (const Endpoint& end : {link.dialled, link.accepted}) {
      end.replace_link();
      scene.world.run_for(5s);
      check_survived(scene, link);
    }
    CHECK(all_of(replicas, [](const Stranger& replica) { return replica.process.peers().empty(); }));

    const TimePoint death = scene.world.now();
    scene.server.crash();
    const Stranger successor(scene, scene.server.host());
    CHECK(scene.wait_for_failure(link.dialled, kProofBound) == Errc::peer_restarted);
    CHECK(scene.world.now() >= death + 2s);
  }
}

TEST_CASE(
    "when another process takes its peer's IP address, an endpoint follows the name or gives up in time") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const Stranger stranger(scene, scene.network.add_host());
    const Endpoint by_number = scene.client.connect("10.0.0.1:7000").endpoint;
    scene.world.run_for(1s);
    scene.network.swap_addresses(scene.server.host(), stranger.process.host());
    for (const Endpoint& end : {by_number, scene.link.dialled}) end.replace_link();
    scene.world.run_for(1900ms);
    CHECK(by_number.state() == State::recovering);
    CHECK(scene.wait_for_failure(by_number, kProofBound - 1900ms) == Errc::peer_restarted);
    CHECK(scene.link.dialled.peer_address().ends_with("10.0.0.3:7000"));
    CHECK(scene.link.dialled.state() == State::connected);
    CHECK(stranger.process.peers().empty());
  }
}

TEST_CASE("a successor at the peer's own port is peer_restarted at once, if its host can prove that") {
  for (const Setting& setting : every_setting()) {
    for (const bool rebooted : {false, true}) {
      Scene scene(setting);
      rebooted ? scene.server.lose_power() : scene.server.crash();
      scene.server.host().powered = true;
      const Stranger successor(scene, scene.server.host());
      const TimePoint start = scene.world.now();
      scene.link.dialled.replace_link();
      CHECK(scene.wait_for_failure(scene.link.dialled, rebooted ? kProofBound : 100ms) ==
            Errc::peer_restarted);
      CHECK((scene.world.now() >= start + 2s) == rebooted);
    }
  }
}

TEST_CASE("a stranger at the first address of a name is passed over, and its refusal is the last word") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const Stranger stranger(scene, scene.network.add_host(), {.spin = 0s, .secret = "another secret"});
    const Endpoint endpoint = scene.client.connect("host3.host1:7000").endpoint;
    const Endpoint astray = scene.client.connect("host3.host2:7000").endpoint;
    CHECK(scene.wait_for_failure(astray, 1s) == Errc::refused);
    scene.world.run_for(1s);
    CHECK(endpoint.state() == State::connected);
    CHECK(endpoint.peer_name() == scene.server.config().name);
  }
}

TEST_CASE("with a sign that its peer is dead and nothing to deliver, a shutdown returns at once") {
  for (const Setting& setting : every_setting()) {
    for (const bool server_dies : {false, true}) {
      Scene scene(setting);
      (server_dies ? scene.server : scene.client).crash();
      scene.world.run_for(10ms);
      const TimePoint start = scene.world.now();
      (server_dies ? scene.client : scene.server).stop(20s);
      const bool has_sign = server_dies || is_tcp(setting);
      CHECK((scene.world.now() < start + 500ms) == has_sign);
    }
  }
}

TEST_CASE("a close that has something to deliver waits for a peer that is only away") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    Host& proxy = scene.network.add_proxy({&scene.server.host()});
    const Scene::Connection link = scene.connect(scene.client, proxy);
    Stream& stream = scene.upstream(link);
    scene.network.hang_up(proxy);
    proxy.refuses = true;
    stream.offer(100, 10);
    link.dialled.close(20s);
    scene.world.run_for(10s);
    proxy.refuses = false;
    scene.settle(5s);
    CHECK(stream.delivered() == 10);
    CHECK(link.dialled.state() == State::closed);
  }
}

TEST_CASE("a Caller works again after its service has been gone for longer than connect_timeout") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    Service& service = scene.add_service(scene.server);
    Client& client = scene.add_client(scene.client, scene.link.dialled, service);
    const auto call = [&] {
      const std::size_t known = client.calls().size();
      client.offer({});
      scene.settle(11s);
      REQUIRE(client.calls().size() == known + 1);
      return !client.calls().back().error;
    };
    CHECK(call());
    service.close();
    scene.world.run_for(1s);
    CHECK(!call());
    scene.world.run_for(1min);
    service.open();
    CHECK(call());
  }
}

TEST_CASE("the timeouts of a connect or a listen hold for its endpoints, and for no others") {
  const Timeouts brief{.link = 100ms, .heartbeat = 200ms, .recovery = 1s};
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const Listener listener = scene.server.runtime().listen("0.0.0.0:7001", {.timeouts = brief});
    const Endpoint dialled = scene.client.connect("host1:7001", {.timeouts = brief}).endpoint;
    scene.world.run_for(1s);
    const Endpoint accepted = scene.server.peers().rbegin()->second.endpoint;
    scene.network.block({.host = &scene.client.host(), .until = scene.world.now() + 10s});
    scene.world.run_for(900ms);
    CHECK(dialled.state() == State::recovering);
    CHECK(accepted.state() == State::recovering);
    scene.world.run_for(700ms);
    CHECK(dialled.state() == State::failed);
    CHECK(accepted.state() == State::failed);
    scene.world.run_for(10s);
    check_survived(scene, scene.link);
  }
}

TEST_CASE("the log names each peer whose link broke, however its lines are folded") {
  Scene scene({});
  std::vector<Process*> clients{&scene.client};
  while (clients.size() < 5) clients.push_back(&scene.connect(scene.start_client()).client);
  for (Process* client : clients) client->crash();
  scene.world.run_for(kLossBound);
  scene.server.stop(0s);
  for (const Process* client : clients) {
    CHECK(any_of(scene.server.warnings(), [&](const std::string& line) {
      return line.find("broke") != std::string::npos && line.find(client->config().name) != std::string::npos;
    }));
  }
}

}  // namespace
}  // namespace verbline::sim

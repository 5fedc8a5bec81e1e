// Groups and topics while their peers restart, die or fall silent, with Config's real timeouts.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

// Servers on hosts of their own, and a client that calls them through a group.
class Farm : public Cluster {
 public:
  struct Server {
    Host& host;
    Process* process = nullptr;
    Listener listener{};
  };

  Farm(const Setting& setting, std::size_t size, const GroupOptions& options = {})
      : Cluster(setting.seed, setting.fabric, std::getenv("VERBLINE_SIM_TRACE") != nullptr),
        servers(add_hosts(size)),
        fleet(add_fleet(start(network.add_host(), setting.client), addresses(), options)) {
    for (Server& server : servers) boot(server);
    await_members(size);
  }

  void boot(Server& server) {
    server.process = &start(server.host, {.spin = 0s});
    fleet.serve_at(*server.process);
    server.listener = server.process->runtime().listen("0.0.0.0:7000");
  }

  void await_members(std::size_t count) {
    fleet.home().block_in([&] { fleet.group().wait_ready(count, 3s); });
  }

  void keep_calling(const CallPlan& plan, Duration pause) {
    if (!is_loaded) return;
    fleet.client().offer(plan);
    fleet.home().act(pause, [this, plan, pause] { keep_calling(plan, pause); });
  }

  // Once all calls have ended.
  std::size_t failures() {
    is_loaded = false;
    settle(1min);
    return static_cast<std::size_t>(std::ranges::count_if(
        fleet.client().calls(), [](const Client::Call& call) { return call.error.has_value(); }));
  }

  std::deque<Server> servers;
  Fleet& fleet;
  bool is_loaded = true;

 private:
  std::deque<Server> add_hosts(std::size_t count) {
    std::deque<Server> added;
    while (added.size() < count) added.push_back({network.add_host()});
    return added;
  }

  std::vector<std::string> addresses() const {
    std::vector<std::string> all;
    for (const Server& server : servers) all.push_back(server.host.name + ":7000");
    return all;
  }
};

TEST_CASE(
    "five servers under load are drained and restarted in turn 50 times, and no call fails or runs twice") {
  for (const Setting& setting : every_setting()) {
    Farm farm(setting, 5);
    farm.keep_calling({.thinking = 10ms}, 1ms);
    for (std::size_t restart = 0; restart < 50; ++restart) {
      Farm::Server& server = farm.servers[restart % 5];
      Process& old = *server.process;
      farm.world.run_for(20ms);
      REQUIRE(old.drain(1s));
      farm.boot(server);  // while the old process is still there
      old.stop({});
      farm.await_members(5);
    }
    CHECK(farm.failures() == 0);
    CHECK(farm.fleet.client().calls().size() > 1000);
  }
}

TEST_CASE("when servers are killed in turn, only calls that may have run on the dead one fail") {
  for (const Setting& setting : every_setting()) {
    for (const bool idempotent : {false, true}) {
      Farm farm(setting, 5);
      farm.keep_calling({.thinking = 50ms, .idempotent = idempotent}, 5ms);
      for (Farm::Server& server : farm.servers) {
        farm.world.run_for(500ms);
        farm.fleet.expect_losses_at(*server.process);
        server.process->crash();
        farm.world.run_for(3s);
        CHECK(farm.fleet.group().members().size() == 4);
        farm.boot(server);
        farm.await_members(5);
      }
      const std::size_t failures = farm.failures();
      CHECK((failures == 0) == idempotent);
      CHECK(failures <= 5 * 4);  // each had two or three calls in hand
    }
  }
}

TEST_CASE("calls avoid a member that is cut off, and those that it holds end when it returns") {
  for (const Setting& setting : every_setting()) {
    Farm farm(setting, 3, {.balance = Balance::round_robin});
    farm.keep_calling({}, 50ms);
    farm.network.block({.host = &farm.servers[0].host, .until = farm.world.now() + 20s});
    farm.world.run_for(3s);
    CHECK(farm.fleet.group().members().size() == 2);
    const auto& calls = farm.fleet.client().calls();
    const std::size_t known = calls.size();
    farm.world.run_for(10s);
    for (std::size_t call = known; call + 1 < calls.size(); ++call) REQUIRE(calls[call].ended);
    CHECK(farm.failures() == 0);
    CHECK(farm.fleet.group().members().size() == 3);
  }
}

TEST_CASE("a group follows its name as servers join it and leave it") {
  for (const Setting& setting : every_setting()) {
    Farm farm(setting, 2);
    Host& first = farm.servers[0].host;
    Host& second = farm.servers[1].host;
    farm.fleet.group().set({"host1:7000"});
    farm.keep_calling({.thinking = 100ms}, 20ms);
    for (const Farm::Server& server : {std::cref(farm.servers[1]), std::cref(farm.servers[0])}) {
      std::swap(first.name, second.name);
      farm.world.run_for(5500ms);
      REQUIRE(farm.fleet.group().members().size() == 1);
      CHECK(farm.fleet.group().members()[0].peer_name() == server.process->config().name);
    }
    farm.network.odds.fail_lookup = 1;
    farm.world.run_for(20s);
    CHECK(farm.fleet.group().members().size() == 1);
    CHECK(farm.failures() == 0);
  }
}

TEST_CASE("a dead subscriber holds up the others for the topic's patience, and no longer") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const Scene::Connection doomed = scene.connect(scene.start_client());
    Broadcast& broadcast = scene.add_broadcast(scene.server, {.max_bytes = 64 * kKiB});
    const std::size_t healthy = broadcast.add_follower(scene.client, scene.link.dialled);
    broadcast.wait_subscribed(healthy, 1s);
    broadcast.wait_subscribed(broadcast.add_follower(doomed.client, doomed.dialled), 1s);
    doomed.client.lose_power();
    broadcast.offer(1000, 5000);
    scene.world.run_for(1500ms);
    CHECK(broadcast.published() == 5000);
    CHECK(broadcast.has_all(healthy));
  }
}

TEST_CASE("a subscriber gets every message through an outage of 25 s, or is told that it was too slow") {
  for (const Setting& setting : every_setting()) {
    for (const WhenSlow when_slow : {WhenSlow::disconnect, WhenSlow::wait, WhenSlow::skip}) {
      Scene scene(setting);
      Broadcast& broadcast = scene.add_broadcast(scene.server, {when_slow, 64 * kKiB});
      const std::size_t follower = broadcast.add_follower(scene.client, scene.link.dialled);
      broadcast.wait_subscribed(follower, 1s);
      scene.network.block({.host = &scene.client.host(), .until = scene.world.now() + 25s});
      broadcast.offer(1000, 2000);
      scene.settle(40s);
      CHECK((broadcast.delivered() == 2000) == (when_slow == WhenSlow::wait));
      CHECK(broadcast.has_all(follower) == (when_slow != WhenSlow::disconnect));
      if (!broadcast.has_all(follower)) CHECK(broadcast.end_of(follower).value().errc() == Errc::too_slow);
    }
  }
}

}  // namespace
}  // namespace verbline::sim

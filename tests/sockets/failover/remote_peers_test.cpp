// A peer on another host is given up early only where there is proof. No endpoint here has a
// recovery_timeout, so one that ends did so on proof.
#include "tests/sockets/failover/proxy.hpp"
#include "tests/sockets/failover/two_hosts.hpp"

namespace verbline::test {
namespace {

const std::string kFar = "tcp://198.51.100.2:7000";
const Timeouts kBrisk{.link = 300ms, .heartbeat = 100ms};
constexpr Duration kLongOutage = 2s;  // more than link_timeout + 1 s

struct PatientHosts : TwoHosts {
  PatientHosts() : TwoHosts([](Config& config) { config.recovery_timeout = forever; }) {}
  ~PatientHosts() {
    (*client)->shutdown(0s);
    (*server)->shutdown(0s);
  }

  static std::unique_ptr<Peer> start_peer(const Host& host, const std::string& address,
                                          const std::string& setting = "dial=0") {
    return host.run([&] { return std::make_unique<Peer>(address, std::vector{setting}); });
  }
  Registration serve_echo() {
    return (*server)->serve<Number, Number>("echo", [](auto& call) { return *call; });
  }
  Endpoint dial(const std::string& address, const Timeouts& timeouts = kBrisk) {
    Endpoint endpoint = (*client)->connect(address, {.timeouts = timeouts});
    CHECK(echo(world, endpoint, 1) == 1);
    return endpoint;
  }
  Listener listen_briskly() {
    return far.run([&] { return (*server)->listen(kFar, {.timeouts = kBrisk}); });
  }
  void check_both_wait(const Endpoint& dialled, const Endpoint& accepted) {
    for (const Endpoint& side : {dialled, accepted}) REQUIRE(world.reaches(side, State::recovering));
    world.sleep(kLongOutage);
    for (const Endpoint& side : {dialled, accepted})
      CHECK_MESSAGE(side.state() == State::recovering, Failure(side.error()));
  }

  // work(runtime) runs on the near host, where /etc/hosts is what set_names() last wrote.
  void with_own_names(const std::function<void(Runtime&)>& work) {
    near.run([&] {
      use_own_hosts_file();
      FullRuntime named([](Config& config) { config.recovery_timeout = forever; });
      work(*named);
      named->shutdown(0s);
    });
  }
};

TEST_SUITE("namespaces") {
  TEST_CASE_FIXTURE(PatientHosts, "a dialler loses a dead peer whose own host refuses the redial") {
    const auto peer = start_peer(far, kFar);
    const Endpoint endpoint = dial(kFar);
    peer->kill();
    const Failure failure = world.failure_of(endpoint);
    CHECK(failure == Errc::peer_lost);
    CHECK_MESSAGE(failure.mentions(R"("peer")"), failure);
  }

  TEST_CASE_FIXTURE(PatientHosts, "a listener loses a dead peer whose own host ends the link") {
    const Listener listener = listen_briskly();
    const auto peer = start_peer(near, kFar, "dial=1");
    const Endpoint endpoint = only_endpoint(world, **server);
    CHECK(echo(world, endpoint, 1) == 1);
    peer->kill();
    CHECK(world.failure_of(endpoint) == Errc::peer_lost);
  }

  TEST_CASE_FIXTURE(PatientHosts, "a close with nothing to deliver does not wait for a dead peer") {
    const auto peer = start_peer(far, kFar);
    const Endpoint endpoint = dial(kFar, {.link = 1h});
    peer->kill();
    REQUIRE(world.eventually([&] { return endpoint.state() != State::connected; }));
    endpoint.close(forever);
    CHECK(world.eventually([&] { return endpoint.state() >= State::closed; }));
  }

  TEST_CASE_FIXTURE(PatientHosts, "neither side gives up in a partition") {
    const Registration service = serve_echo();
    const Listener listener = listen_briskly();
    const Endpoint endpoint = dial(kFar);
    const Endpoint accepted = only_endpoint(world, **server);
    blackhole();
    check_both_wait(endpoint, accepted);
    mend();
    CHECK(echo(world, endpoint, 2) == 2);
  }

  TEST_CASE_FIXTURE(PatientHosts, "neither side gives up while a proxy between them restarts") {
    const Host* home = &far;
    std::string door = "tcp://198.51.100.2:7001";
    SUBCASE("on the listener's host") {}
    SUBCASE("on the dialler's host") {
      home = &near;
      door = "tcp://127.0.0.1:7001";
    }
    const auto start_proxy = [&] {
      return home->run([&] { return std::make_unique<Proxy>(door, std::vector{kFar}); });
    };
    const Registration service = serve_echo();
    const Listener listener = listen_briskly();
    auto proxy = start_proxy();
    const Endpoint endpoint = dial(door);
    const Endpoint accepted = only_endpoint(world, **server);
    proxy.reset();
    check_both_wait(endpoint, accepted);
    proxy = start_proxy();
    CHECK(echo(world, endpoint, 2) == 2);
  }

  TEST_CASE_FIXTURE(PatientHosts,
                    "an endpoint finds its own replica again behind a balancer, until that dies") {
    const std::vector<std::string> addresses{"tcp://127.0.0.1:7001", "tcp://127.0.0.1:7002",
                                             "tcp://127.0.0.1:7003"};
    std::vector<std::unique_ptr<Peer>> replicas;
    for (const std::string& address : addresses) replicas.push_back(start_peer(far, address));
    const auto balancer = far.run([&] { return std::make_unique<Proxy>(kFar, addresses); });
    const Endpoint endpoint = dial(kFar, {.link = 3s});
    for (Number round = 1; round <= 3; ++round) {
      endpoint.replace_link();
      REQUIRE(world.eventually([&] { return endpoint.stats().recoveries >= round || endpoint.error(); }));
      CHECK(echo(world, endpoint, round) == round);
    }
    replicas.front()->kill();
    CHECK(world.failure_of(endpoint) == Errc::peer_restarted);
  }

  TEST_CASE_FIXTURE(PatientHosts, "an endpoint follows its peer's name when a stranger is given the old IP") {
    const Host other;
    near.shell("ip link add spare type veth peer name wire netns " + other.path() + "; ip link set spare up");
    other.shell("ip address add 198.51.100.2/24 dev wire; ip link set wire up");
    const auto ours = start_peer(far, "tcp://0.0.0.0:7000");
    const auto stranger = start_peer(other, kFar);
    with_own_names([&](Runtime& runtime) {
      set_names("198.51.100.2 server.test");
      const Endpoint endpoint = runtime.connect("tcp://server.test:7000", {.timeouts = {.link = 20s}});
      CHECK(echo(world, endpoint, 1) == 1);
      far.shell("ip address delete 198.51.100.2/24 dev wire; ip address add 198.51.100.3/24 dev wire");
      near.shell("ip route add 198.51.100.2 dev spare src 198.51.100.1");
      CHECK(dial(kFar).peer_instance() != endpoint.peer_instance());
      endpoint.replace_link();
      world.sleep(500ms);  // the stranger answers meanwhile
      set_names("198.51.100.3 server.test");
      CHECK(echo(world, endpoint, 2) == 2);
      CHECK(endpoint.peer_address() == "tcp://198.51.100.3:7000");
    });
  }

  TEST_CASE_FIXTURE(PatientHosts, "a first connect goes past a stranger who has one of a name's addresses") {
    std::string ours = kFar;
    std::string theirs = "tcp://198.51.100.3:7000";
    SUBCASE("the second") {}
    SUBCASE("the first") { ours.swap(theirs); }
    far.shell("ip address add 198.51.100.3/24 dev wire");
    const auto stranger = start_peer(far, theirs, "secret=1");
    const auto peer = start_peer(far, ours);
    with_own_names([&](Runtime& runtime) {
      set_names("198.51.100.2 pods.test\n198.51.100.3 pods.test");
      CHECK(world.failure_of(runtime.connect(theirs)) == Errc::refused);
      const Endpoint endpoint = runtime.connect("tcp://pods.test:7000");
      CHECK(echo(world, endpoint, 1) == 1);
      CHECK(endpoint.peer_address() == ours);
    });
  }

  TEST_CASE_FIXTURE(PatientHosts,
                    "a group follows the addresses of a name, and goes on without a dead member") {
    far.shell("ip address add 198.51.100.3/24 dev wire; ip address add 198.51.100.4/24 dev wire");
    std::vector<std::unique_ptr<Peer>> peers;
    for (const std::string host : {"2", "3", "4"})
      peers.push_back(start_peer(far, "tcp://198.51.100." + host + ":7000"));
    with_own_names([&](Runtime& runtime) {
      set_names("198.51.100.2 pods.test\n198.51.100.3 pods.test");
      const Group group =
          runtime.group({"tcp://pods.test:7000"}, {.resolve_every = 20ms, .connect = {.timeouts = kBrisk}});
      const auto comes_to = [&](std::string_view hosts) {
        return world.eventually([&] {
          std::string last_digits;
          for (const Endpoint& member : group.members())
            last_digits += member.peer_address().at(kFar.rfind(':') - 1);
          return std::ranges::is_permutation(last_digits, hosts);
        });
      };
      CHECK(comes_to("23"));
      set_names("198.51.100.3 pods.test\n198.51.100.4 pods.test");
      CHECK(comes_to("34"));
      peers.at(1)->kill();
      CHECK(comes_to("4"));
      CHECK(group.caller<Number, Number>("echo").call(7, world.patience()) == 7);
    });
  }

  TEST_CASE_FIXTURE(PatientHosts, "a Caller works again once its service is back") {
    Registration service = serve_echo();
    const Listener listener = listen(kFar);
    const auto caller = (*client)->connect(kFar).caller<Number, Number>("echo");
    CHECK(caller.call(1, world.patience()) == 1);
    service = {};
    CHECK(thrown([&] { caller.call(2, world.moment()); }).error.has_value());
    service = serve_echo();
    CHECK(world.eventually([&] { return !thrown([&] { caller.call(3, world.patience()); }).error; }));
  }
}

}  // namespace
}  // namespace verbline::test

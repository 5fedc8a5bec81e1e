// Endpoints that leave RDMA for TCP, and come back.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

constexpr Duration kLongestPause = 4s;  // link_timeout + 2 s

Setting both_transports(std::uint64_t seed = 1) { return {.seed = seed, .fabric = Fabric::rdma_and_tcp()}; }

bool is_on(const Endpoint& endpoint, std::string_view scheme) {
  return endpoint.peer_address().starts_with(scheme);
}

bool both_get_to(Scene& scene, std::string_view scheme, Duration within) {
  return scene.world.run_until(
      [&] { return is_on(scene.link.dialled, scheme) && is_on(scene.link.accepted, scheme); },
      scene.world.now() + within);
}

std::ptrdiff_t warnings_with(const Process& process, std::string_view words) {
  return std::ranges::count_if(
      process.warnings(), [&](const std::string& line) { return line.find(words) != std::string::npos; });
}

TEST_CASE("an endpoint goes on over TCP while the only RDMA device is away, and returns") {
  for (const unsigned threads : {0U, 2U}) {
    Setting setting = both_transports(threads + 1);
    setting.server.threads = setting.client.threads = threads;
    Scene scene(setting);
    const std::array streams{&scene.upstream(scene.link), &scene.downstream(scene.link),
                             &scene.upstream(scene.link, {.kind = Kind::buffer}),
                             &scene.downstream(scene.link, {.kind = Kind::buffer})};
    Client& client = scene.add_client(scene.client, scene.link.dialled, scene.add_service(scene.server));
    const auto load = [&] {
      for (Stream* stream : streams)
        stream->sink().plan().kind == Kind::buffer ? stream->offer(200 * kKiB, 4)
                                                   : stream->offer(3 * kKiB, 100);
      client.offer({.request_bytes = 100, .reply_bytes = 40 * kKiB});
      scene.world.run_for(scene.world.random().spread(10us, 400us));
    };
    for (int removal = 0; removal < 20; ++removal) {
      Host& host = removal % 2 == 0 ? scene.server.host() : scene.client.host();
      load();
      Network::remove_rdma(host, 0);
      load();
      REQUIRE(both_get_to(scene, "tcp://", kLongestPause));
      scene.deliver_all(100ms);
      CHECK(scene.server.metric("verbline_transport_endpoints{transport=\"tcp\"}") == 1);
      Network::restore_rdma(host, 0);
      const std::uint64_t dials = scene.network.traffic.dials;
      scene.world.run_until([&] { return scene.network.traffic.dials != dials; }, scene.world.now() + 1s);
      load();  // so that frames made for TCP are on their way when it is left
      REQUIRE(both_get_to(scene, "rdma://", 3s));
    }
    scene.deliver_all();
    CHECK(none_of(client.calls(), [](const Client::Call& call) { return call.error || call.runs != 1; }));
    const std::uint64_t reads = scene.network.traffic.reads;
    load();
    scene.deliver_all();
    CHECK(scene.network.traffic.reads > reads);
    for (Process* process : {&scene.client, &scene.server}) {
      CHECK(process->metric("verbline_transport_moves_total{to=\"tcp\"}") == 20);
      CHECK(process->metric("verbline_transport_moves_total{to=\"rdma\"}") == 20);
      CHECK(process->metric("verbline_transport_endpoints{transport=\"rdma\"}") == 1);
      CHECK(process->metric("verbline_transport_endpoints") == 1);
    }
    scene.close_all();
    CHECK(scene.server.metric("verbline_transport_endpoints") == 0);
  }
}

TEST_CASE("a long stay on TCP gives one warning, and few probes") {
  Scene scene(both_transports());
  Network::remove_rdma(scene.server.host(), 0);
  scene.upstream(scene.link).offer(100);
  REQUIRE(both_get_to(scene, "tcp://", kLongestPause));
  const std::size_t warnings = scene.client.warnings().size();
  scene.world.run_for(1h);
  CHECK(scene.client.warnings().size() == warnings);
  CHECK(warnings_with(scene.client, "from RDMA to TCP") == 1);
  CHECK(warnings_with(scene.server, "from RDMA to TCP") == 1);
  CHECK(scene.network.traffic.dials < 200);
  Network::restore_rdma(scene.server.host(), 0);
  CHECK(both_get_to(scene, "rdma://", 35s));
}

TEST_CASE(
    "an endpoint that began on TCP moves up once the listener has a device, and no application is told") {
  Cluster cluster(1, Fabric::rdma_and_tcp());
  Process& server = cluster.start(cluster.network.add_host(), {.spin = 0s});
  Process& client = cluster.start(cluster.network.add_host(), {.spin = 0s});
  Network::remove_rdma(server.host(), 0);
  const Listener listener = server.runtime().listen("0.0.0.0:7000");
  const Peer& peer = client.connect(listener.address());
  cluster.world.run_for(5s);
  REQUIRE(is_on(peer.endpoint, "tcp://"));
  unsigned changes = 0;
  client.on_change = server.on_change = [&](Peer& /*peer*/, bool /*first*/) { ++changes; };
  Network::restore_rdma(server.host(), 0);
  cluster.world.run_for(5s);
  CHECK(is_on(peer.endpoint, "rdma://"));
  CHECK(changes == 0);
  CHECK(server.warnings().empty());
  client.on_change = server.on_change = {};
}

// With nobody on the first port, it seems that the listener opened in the middle of the round.
TEST_CASE("a first connect that loses RDMA after its greeting gives the listener one endpoint") {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    Cluster cluster(seed, Fabric::rdma_and_tcp());
    Process& server = cluster.start(cluster.network.add_host(), {.spin = 0s});
    Process& client = cluster.start(cluster.network.add_host(), {.spin = 0s});
    const Listener listener = server.runtime().listen("0.0.0.0:7000");
    const Peer& peer =
        client.connect(fmt::format("{0}:6999,{0}:7000", server.host().devices[0].address.host()));
    REQUIRE(cluster.world.run_until([&] { return !server.peers().empty(); }, cluster.world.now() + 1s));
    Network::remove_rdma(client.host(), 0);
    cluster.world.run_for(10s);
    CHECK(peer.state == State::connected);
    CHECK(server.peers().size() == 1);
  }
}

TEST_CASE("a scheme in the address pins the transport") {
  Setting setting = both_transports();
  setting.scheme = "tcp://";
  Scene on_tcp(setting);
  on_tcp.link.dialled.replace_link();
  on_tcp.world.run_for(1min);
  CHECK(is_on(on_tcp.link.dialled, "tcp://"));
  CHECK(on_tcp.network.traffic.dials == 2);

  setting.scheme = "rdma://";
  Scene on_rdma(setting);
  Network::remove_rdma(on_rdma.client.host(), 0);
  CHECK(on_rdma.wait_for_failure(on_rdma.link.dialled, kLossBound) == Errc::peer_lost);
  CHECK(on_rdma.client.metric("verbline_transport_moves_total") == 0);
}

TEST_CASE("another RDMA rail is preferred to TCP") {
  Setting setting = both_transports();
  setting.rails = 2;
  Scene scene(setting);
  Network::remove_rdma(scene.server.host(), 0);
  scene.upstream(scene.link).offer(100);
  scene.deliver_all(kLongestPause);
  CHECK(scene.link.dialled.peer_address() == "rdma://10.0.1.1:7000");
  CHECK(scene.client.metric("verbline_transport_moves_total") == 0);
}

TEST_CASE("many endpoints to one peer fall to TCP in the time of a few") {
  Scene scene(both_transports());
  scene.upstream(scene.link);
  for (int more = 0; more < 200; ++more) scene.upstream(scene.connect(scene.client));
  scene.world.run_for(1s);
  Network::remove_rdma(scene.server.host(), 0);
  for (Stream& stream : scene.streams) stream.offer(100);
  scene.deliver_all(kLongestPause);
  Network::restore_rdma(scene.server.host(), 0);
  scene.world.run_for(30s);
  CHECK(scene.client.metric("verbline_transport_endpoints{transport=\"rdma\"}") == 201);
}

TEST_CASE(
    "links that connect and carry nothing are dialled less and less often, and both ends name the MTU") {
  for (const bool upstream : {true, false}) {
    Setting setting = both_transports();
    setting.scheme = "rdma://";
    setting.fabric.retry_budget = 20ms;
    Scene scene(setting);
    Stream& stuck = upstream ? scene.upstream(scene.link) : scene.downstream(scene.link);
    Stream& other_way = upstream ? scene.downstream(scene.link) : scene.upstream(scene.link);
    scene.world.run_for(1s);
    scene.server.host().rdma_mtu = 1024;
    scene.server.host().long_frames_fail = true;
    stuck.offer(6000);
    const TimePoint start = scene.world.now();
    while (scene.link.dialled.state() != State::failed && scene.world.now() < start + kLossBound) {
      other_way.offer(10);  // which gets through, and must not pass for a recovery
      scene.world.run_for(1s);
    }
    for (const Endpoint& end : {scene.link.dialled, scene.link.accepted}) {
      CHECK(scene.wait_for_failure(end, start + kLossBound - scene.world.now()) == Errc::peer_lost);
      CHECK(std::string_view(end.error().value().what()).find("MTU") != std::string_view::npos);
    }
    CHECK(scene.network.traffic.dials < 40);
  }
}

TEST_CASE("an endpoint whose RDMA links carry nothing settles on TCP") {
  Scene scene(both_transports());
  scene.server.host().rdma_mtu = 1024;
  scene.server.host().long_frames_fail = true;
  Stream& stream = scene.downstream(scene.link);
  for (int second = 0; second < 600; ++second) {
    stream.offer(6000);
    scene.world.run_for(1s);
  }
  scene.deliver_all();
  CHECK(warnings_with(scene.client, "MTU") != 0);
  CHECK(scene.client.metric("verbline_transport_moves_total{to=\"tcp\"}") <= 8);
}

TEST_CASE("a wildcard listener's address follows its devices, and lists that it gave out go on working") {
  Cluster cluster(1, Fabric::rdma());
  Process& server = cluster.start(cluster.network.add_host(3), {.spin = 0s});
  Process& client = cluster.start(cluster.network.add_host(3), {.spin = 0s});
  Network::remove_rdma(server.host(), 2);
  const Listener listener = server.runtime().listen("rdma://0.0.0.0:7000");
  std::vector<std::string> given{listener.address()};
  Network::restore_rdma(server.host(), 2);
  given.push_back(listener.address());
  Network::remove_rdma(server.host(), 0);
  given.push_back(listener.address());
  CHECK(given[0] ==
        "rdma://10.0.0.1:7000/8717e5311a8e1bc0,"
        "rdma://10.0.1.1:7000/8717e5311a8e1bc0");
  CHECK(given[1] ==
        "rdma://10.0.0.1:7000/d124fa34088ce99f,"
        "rdma://10.0.1.1:7000/d124fa34088ce99f,"
        "rdma://10.0.2.1:7000/d124fa34088ce99f");
  CHECK(given[2] ==
        "rdma://10.0.1.1:7000/30bd041e9753c7c4,"
        "rdma://10.0.2.1:7000/30bd041e9753c7c4");
  for (const std::string& address : given) client.connect(address);
  const Peer& never_given = client.connect("rdma://10.0.1.1:7000/0123456789abcdef");
  cluster.world.run_for(5s);
  CHECK(server.peers().size() == given.size());
  CHECK(!never_given.was_connected);
  server.stop(0s);
  CHECK(listener.address() == given[2]);
}

TEST_CASE("a listener keeps the one id that it is given with its addresses") {
  Cluster cluster(1, Fabric::rdma());
  Process& server = cluster.start(cluster.network.add_host(2), {.spin = 0s});
  Process& client = cluster.start(cluster.network.add_host(2), {.spin = 0s});
  const std::string first = "rdma://10.0.0.1:7000/0123456789abcdef";
  CHECK_THROWS_WITH_AS((void)server.runtime().listen(first + ",rdma://10.0.1.1:7000/1123456789abcdef"),
                       doctest::Contains("listener id differs"), Error);
  const Listener listener = server.runtime().listen(first + ",rdma://10.0.1.1:7000");
  CHECK(listener.address() == first + ",rdma://10.0.1.1:7000/0123456789abcdef");
  const Endpoint endpoint = client.connect(first).endpoint;
  cluster.world.run_for(1s);
  CHECK(endpoint.state() == State::connected);
}

}  // namespace
}  // namespace verbline::sim

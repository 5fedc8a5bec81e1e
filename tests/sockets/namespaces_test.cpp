// TCP between two hosts.
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>

#include <future>
#include <set>

#include "tests/conformance/ordeals.hpp"
#include "tests/sockets/failover/two_hosts.hpp"
#include "transport/tcp/tcp_socket.hpp"

namespace verbline::test {
namespace {

// The TCP packets that cross one interface.
class Capture {
 public:
  Capture(const Host& host, const char* interface) {
    host.run([&] {
      socket_.reset(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
      const sockaddr_ll all{AF_PACKET, htons(ETH_P_ALL), static_cast<int>(if_nametoindex(interface)), 0, 0, 0,
                            {}};
      REQUIRE(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&all), sizeof all) == 0);
    });
  }

  // Of those so far: the last byte of the source's address, and the traffic class.
  using Senders = std::set<std::pair<int, int>>;
  Senders senders() const {
    Senders seen;
    for (std::array<std::uint8_t, 40> ip{}; recv(socket_.get(), ip.data(), ip.size(), MSG_DONTWAIT) > 0;) {
      if (ip[0] >> 4 == 4 && ip[9] == IPPROTO_TCP) seen.emplace(ip[15], ip[1]);
      if (ip[0] >> 4 == 6 && ip[6] == IPPROTO_TCP) seen.emplace(ip[23], (ip[0] & 15) << 4 | ip[1] >> 4);
    }
    return seen;
  }

 private:
  detail::Descriptor socket_;
};

std::variant<detail::Descriptor, detail::Fault> open_from(const Host& host, const char* source,
                                                          const char* peer) {
  const auto address = [](const char* text) { return detail::SocketAddress::numeric(text, 7000).value(); };
  return host.run([&] { return detail::dial_tcp({.socket = address(peer), .from = address(source)}, {}); });
}

std::string address_reached(Runtime& runtime, const std::string& dialled) {
  const Endpoint endpoint = runtime.connect(dialled);
  endpoint.wait_connected(30s);
  return endpoint.peer_address();
}

void stream_through_blackholes(Number messages, Number blackholes) {
  TwoHosts hosts([](Config& config) {
    config.link_timeout = 300ms;
    config.heartbeat = 100ms;
  });
  const StateLog states(**hosts.server);
  const auto listener = hosts.listen("tcp://198.51.100.2:7000");
  const Endpoint endpoint = (*hosts.client)->connect(listener.address());
  REQUIRE(hosts.world.eventually([&] { return !states.endpoints().empty(); }));
  Feed out(endpoint, **hosts.server, "out");
  Feed back(states.endpoints().front(), **hosts.client, "back");
  const Number share = messages / 2 / blackholes;
  for (Number round = 0; round < blackholes; ++round) {
    std::promise<void> cut;
    const auto send = [&, was_cut = cut.get_future().share()](Feed* stream) {
      stream->send(share - 10);
      was_cut.wait_for(30s);  // so that some are always sent into the hole
      stream->send(10);
    };
    const Number recoveries = endpoint.stats().recoveries;
    std::array senders{std::async(std::launch::async, send, &out),
                       std::async(std::launch::async, send, &back)};
    CHECK(hosts.world.eventually([&] { return out.arrived() > round * share; }));
    hosts.blackhole();
    cut.set_value();
    CHECK(hosts.world.reaches(endpoint, State::recovering));
    hosts.world.sleep(400ms);  // a redial goes unanswered too
    CHECK(out.arrived() < (round + 1) * share);
    hosts.mend();
    for (auto& sender : senders) sender.get();
    out.check_all_arrive(hosts.world);
    back.check_all_arrive(hosts.world);
    CHECK(endpoint.stats().recoveries > recoveries);
  }
  CHECK(out.arrived() + back.arrived() == messages);
}

TEST_SUITE("namespaces") {
  TEST_CASE("TCP loses nothing in a blackhole") { stream_through_blackholes(100'000, 2); }

  TEST_CASE("a wildcard is reached by shared memory from its own host, and by TCP from another") {
    TwoHosts hosts;
    const auto dual = hosts.listen("[::]:7000");
    const auto ipv4 = hosts.listen("0.0.0.0:7001");
    CHECK(dual.address() == "198.51.100.2:7000,[2001:db8::2]:7000");
    CHECK(ipv4.address() == "198.51.100.2:7001");
    for (const std::string address : {"198.51.100.2:7000", "[2001:db8::2]:7000", "198.51.100.2:7001"}) {
      CHECK(address_reached(**hosts.client, address) == "tcp://" + address);
      CHECK(address_reached(**hosts.server, address).starts_with("shm://"));
    }
    CHECK(address_reached(**hosts.server, "[::1]:7000").starts_with("shm://"));

    // The dialler's own wildcard on that port is not the peer.
    const auto own = hosts.near.run([&] { return (*hosts.client)->listen("0.0.0.0:7001"); });
    CHECK(address_reached(**hosts.client, "198.51.100.2:7001") == "tcp://198.51.100.2:7001");
    CHECK(!hosts.client->lines_with("another host").empty());
  }

  TEST_CASE("a wildcard's address follows its own host, whichever host's thread asks") {
    TwoHosts hosts;
    const auto listener = hosts.listen("tcp://0.0.0.0:7000");
    const auto address = [&] { return listener.address(); };
    hosts.far.shell("ip address flush dev wire; ip address add 198.51.100.9/24 dev wire");
    CHECK(hosts.far.run(address) == "tcp://198.51.100.9:7000");
    CHECK(hosts.near.run(address) == "tcp://198.51.100.9:7000");
  }

  TEST_CASE("a wildcard's address leads to its own listener, though the dialler's host shares its bridge") {
    TwoHosts hosts([](Config& config) { config.connect_timeout = 3s; });
    for (const Host* host : {&hosts.near, &hosts.far}) {
      host->shell("ip link add bridge0 type veth peer name guest0");
      host->shell("ip address add 172.17.0.1/16 dev bridge0; ip link set bridge0 up; ip link set guest0 up");
    }
    std::string scheme;
    SUBCASE("plain, which tries shared memory first") {}
    SUBCASE("tcp") { scheme = "tcp://"; }
    const auto neighbour = hosts.near.run([&] { return (*hosts.client)->listen(scheme + "0.0.0.0:7000"); });
    const StateLog seen_nearby(**hosts.client);
    Listener listener = hosts.listen(scheme + "0.0.0.0:7000");
    const std::string address = listener.address();
    const std::string id = address.substr(address.rfind('/'));
    const std::string wire = scheme + "198.51.100.2:7000" + id;
    const std::string bridge = scheme + "172.17.0.1:7000" + id;
    const std::string bridge_first = bridge + "," + wire;
    CHECK((address == wire + "," + bridge || address == bridge_first));

    const auto dialler = hosts.near.run([] { return std::make_unique<FullRuntime>(); });
    CHECK(address_reached(**dialler, address) == "tcp://198.51.100.2:7000");
    CHECK(address_reached(**dialler, bridge_first) == "tcp://198.51.100.2:7000");
    CHECK(address_reached(**dialler, wire) == "tcp://198.51.100.2:7000");
    (*hosts.server)->shutdown(0s);
    CHECK(seen_nearby.endpoints().empty());
    const Failure failure = hosts.world.failure_of((*hosts.client)->connect(address));
    CHECK(failure == Errc::unreachable);
    CHECK(failure.mentions("172.17.0.1:7000: another listener answered"));

    for (const std::string& again : {scheme + "0.0.0.0:7000", address}) {
      hosts.server = hosts.far.run([] { return std::make_unique<FullRuntime>(); });
      listener = hosts.listen(again);
      CHECK(listener.address() == address);
      CHECK(address_reached(**dialler, address) == "tcp://198.51.100.2:7000");
      (*hosts.server)->shutdown(0s);
    }
  }

  TEST_CASE("TCP packets carry Config::traffic_class in both directions") {
    static constexpr int kClass = 26 << 2;
    TwoHosts hosts([](Config& config) { config.traffic_class = kClass; });
    const auto ipv4 = hosts.listen("tcp://198.51.100.2:7000");
    const auto dual = hosts.listen("tcp://[::]:7001");
    const Capture capture(hosts.far, "wire");
    for (const std::string address : {"198.51.100.2:7000", "198.51.100.2:7001", "[2001:db8::2]:7001"}) {
      address_reached(**hosts.client, "tcp://" + address);
      CHECK_MESSAGE((capture.senders() == Capture::Senders{{1, kClass}, {2, kClass}}), address);
    }
  }

  TEST_CASE("a TCP dial leaves by its source's NIC if the peer is on that subnet, and else by the route") {
    TwoHosts hosts;
    hosts.near.shell("ip link add spare type veth peer name spare netns " + hosts.far.path());
    hosts.near.shell(
        "ip address add 198.51.100.3/24 dev spare metric 9; ip address add 203.0.113.4/24 dev spare");
    hosts.near.shell("ip link set spare up");
    hosts.far.shell("ip link set spare up; echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter");
    for (const auto& [source, nic, sender] :
         {std::tuple("198.51.100.3", "spare", 3), std::tuple("203.0.113.4", "wire", 4)}) {
      const Capture capture(hosts.far, nic);
      const auto dialled = open_from(hosts.near, source, "198.51.100.2");
      CHECK(hosts.world.eventually([&, from = sender] { return capture.senders().contains({from, 0}); }));
    }
    for (const char* source : {"198.51.100.9", "2001:db8::1"}) {
      const auto fault = std::get<detail::Fault>(open_from(hosts.near, source, "198.51.100.2"));
      CHECK(fault.errc == Errc::bad_address);
      CHECK(fault.text.find(source) != std::string::npos);
    }
  }

  TEST_CASE("with two NICs on one subnet, an endpoint goes on by the second when the first goes silent") {
    TwoHosts hosts([](Config& config) { config.link_timeout = 300ms; });
    hosts.near.shell("ip link add spare type veth peer name spare netns " + hosts.far.path());
    hosts.near.shell("ip address add 198.51.100.3/24 dev spare metric 9; ip link set spare up");
    hosts.far.shell("ip link set spare up; ip route add 198.51.100.3 dev spare");
    for (const Host* host : {&hosts.near, &hosts.far})
      host->shell("echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter");
    const auto listener = hosts.listen("tcp://198.51.100.2:7000");
    const auto service = (*hosts.server)->serve<int, std::string>("source", [](auto& request) {
      return request.sender().peer_address();
    });
    const auto dial = [&](const ConnectOptions& options) {
      return (*hosts.client)->connect(listener.address(), options).caller<int, std::string>("source");
    };
    CHECK(dial({.from = {"198.51.100.3"}}).call(0, 30s).starts_with("tcp://198.51.100.3:"));
    auto caller = dial({});
    CHECK(caller.call(0, 30s).starts_with("tcp://198.51.100.1:"));
    hosts.blackhole();
    CHECK(caller.call(0, 30s).starts_with("tcp://198.51.100.3:"));

    const Endpoint stray = (*hosts.client)->connect(listener.address(), {.from = {"198.51.100.9"}});
    CHECK(hosts.world.failure_of(stray).mentions("198.51.100.9"));
  }

  TEST_CASE("listening on a host name that is a loopback address gives a warning") {
    const Host host;
    host.run([] {
      use_own_hosts_file();
      set_names("127.0.1.1 db7 localhost");
      FullRuntime server;
      const auto meant = server->listen("tcp://localhost:7000");
      CHECK(server.lines_with("/etc/hosts").empty());
      const auto not_meant = server->listen("tcp://db7:7001");
      const auto lines = server.lines_with("/etc/hosts");
      REQUIRE(lines.size() == 1);
      CHECK(lines[0].find("127.0.1.1") != std::string::npos);
    });
  }

  TEST_CASE("no route and a silent host are unreachable") {
    TwoHosts hosts([](Config& config) { config.connect_timeout = 300ms; });
    const Failure no_route = hosts.world.failure_of((*hosts.client)->connect("tcp://203.0.113.1:7000"));
    CHECK(no_route == Errc::unreachable);
    CHECK(no_route.mentions("ip route"));
    hosts.blackhole();
    CHECK(hosts.world.failure_of((*hosts.client)->connect("tcp://198.51.100.2:7000")) == Errc::unreachable);
  }

  TEST_CASE("a dialler that meets itself on an ephemeral port leaves that port to the listener") {
    TwoHosts hosts;
    const auto dial_from = [&](const std::string& ports) {
      hosts.near.shell("echo " + ports + " > /proc/sys/net/ipv4/ip_local_port_range");
    };
    dial_from("40000 40000");
    const Endpoint endpoint = (*hosts.client)->connect("tcp://127.0.0.1:40000");
    CHECK_FAILS(Errc::timed_out, endpoint.wait_connected(100ms));
    dial_from("41000 42000");
    const auto listener = hosts.near.run([&] { return (*hosts.client)->listen("tcp://127.0.0.1:40000"); });
    CHECK_NOTHROW(endpoint.wait_connected(30s));
  }
}

TEST_CASE("10,000,000 messages on TCP survive 10 blackholes" * doctest::test_suite("soak")) {
  stream_through_blackholes(10'000'000, 10);
}

TEST_CASE("a path on which one frame takes longer than link_timeout is slow, and not dead") {
  TwoHosts hosts([](Config& config) {
    config.link_timeout = 500ms;
    config.recovery_timeout = 5s;
  });
  hosts.near.shell("tc qdisc add dev wire root tbf rate 400kbit burst 4k latency 10s");
  auto mailbox = (*hosts.server)->mailbox<std::string>("files");
  const auto listener = hosts.listen("tcp://198.51.100.2:7000");
  auto outbox = (*hosts.client)->connect(listener.address()).outbox<std::string>("files");
  outbox.send(pattern(120 * KiB));
  outbox.flush(hosts.world.patience());
  CHECK(has_pattern(*mailbox.try_receive(), 120 * KiB));
}

}  // namespace
}  // namespace verbline::test

// Which transport an address leads to, on one host.
#include <filesystem>

#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

TEST_CASE("a plain address serves shared memory and TCP at once, and picks shared memory on one host") {
  FullRuntime server;
  FullRuntime client;
  auto mailbox = server->mailbox<std::string>("schemes");
  const auto listener = server->listen("127.0.0.1:0");
  const std::string address = listener.address();
  const std::string port = address.substr(address.find(':'));
  CHECK(address.starts_with("127.0.0.1:"));
  const std::vector<std::pair<std::string, std::string>> cases{
      {address, "shm://"}, {"tcp://" + address, "tcp://"}, {"localhost" + port, "shm://"}};
  for (const auto& [dialled, scheme] : cases) {
    const Endpoint endpoint = client->connect(dialled);
    endpoint.outbox<std::string>("schemes").send(scheme);
    const auto message = mailbox.receive(30s);
    CHECK(message.sender().peer_address().starts_with(*message));
    CHECK(endpoint.peer_address().starts_with(scheme));
  }
}

TEST_CASE("a plain address falls back to TCP, says why once, and keeps to it") {
  World world(make_host_fixture("tcp"));
  const std::string address = fresh_loopback_address();
  const Peer peer("tcp://" + address);
  FullRuntime client;
  const Endpoint endpoint = client->connect(address);
  CHECK(echo(world, endpoint, 1) == 1);
  endpoint.replace_link();
  CHECK(echo(world, endpoint, 2) == 2);
  CHECK(endpoint.peer_address() == "tcp://" + address);
  const auto lines = client.lines_with("shm");
  REQUIRE(lines.size() == 1);
  CHECK(lines[0].find("nobody is listening") != std::string::npos);
  CHECK(lines[0].find("over tcp") != std::string::npos);
}

TEST_CASE("an explicit scheme never falls back") {
  World world(make_host_fixture("tcp"));
  const std::string address = fresh_loopback_address();
  FullRuntime server;
  const auto listener = server->listen("tcp://" + address);
  FullRuntime client([&](Config& config) { config.connect_timeout = 5 * world.moment(); });
  const Failure failure = world.failure_of(client->connect("rdma://" + address));
  const std::filesystem::path devices = "/sys/class/infiniband";
  if (exists(devices) && !is_empty(devices)) {
    CHECK(failure.error.has_value());
  } else {
    CHECK(failure == Errc::no_device);
    CHECK_FAILS(Errc::no_device, server->listen("rdma://" + fresh_loopback_address()));
  }
  CHECK(metric(*server, "verbline_endpoints") == 0);
}

TEST_CASE("a plain address whose TCP port is taken is address_in_use, and keeps nothing") {
  const std::string address = fresh_loopback_address();
  FullRuntime server;
  {
    const RawSocket other = RawSocket::listen("tcp://" + address);
    CHECK_FAILS(Errc::address_in_use, server->listen(address));
  }
  CHECK(server->listen(address).address() == address);
  CHECK_FAILS(Errc::bad_address, server->listen("tcp://203.0.113.1:7000"));
}

}  // namespace
}  // namespace verbline::test

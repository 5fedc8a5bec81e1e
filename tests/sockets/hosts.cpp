#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

std::vector<std::string> peer_command(const std::string& address, std::vector<std::string> settings) {
  settings.insert(settings.begin(), {VERBLINE_TEST_PEER, address});
  return settings;
}

}  // namespace

std::unique_ptr<Fixture> each_transport() {
  std::string scheme;
  SUBCASE("shm") { scheme = "shm"; }
  SUBCASE("tcp") { scheme = "tcp"; }
  return make_host_fixture(scheme);
}

Peer::Peer(const std::string& address, std::vector<std::string> settings)
    : Process(peer_command(address, std::move(settings))) {
  REQUIRE(!read_line().empty());
}

Number echo(World& world, const Endpoint& to_peer, Number number) {
  return to_peer.caller<Number, Number>("echo").call(number, world.patience());
}

Endpoint only_endpoint(World& world, const Runtime& runtime) {
  std::vector<Endpoint> all;
  REQUIRE(world.eventually([&] { return (all = runtime.endpoints()).size() == 1; }));
  return all.front();
}

FullRuntime::FullRuntime(const Tweak& tweak) : runtime_(make_config(tweak)) {}

Config FullRuntime::make_config(const Tweak& tweak) {
  Config config;
  config.log = [this](LogLevel /*level*/, std::string_view line) { log_.add(std::string(line)); };
  if (tweak) tweak(config);
  return config;
}

std::vector<std::string> FullRuntime::lines_with(std::string_view words) const {
  std::vector<std::string> lines = log_.items();
  std::erase_if(lines, [&](const std::string& line) { return line.find(words) == std::string::npos; });
  return lines;
}

}  // namespace verbline::test

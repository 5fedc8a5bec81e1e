// Peers in other processes, and what a runtime takes from its own.
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>

#include "tests/conformance/ordeals.hpp"
#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

std::size_t shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:verbline") != std::string::npos;
  return count;
}

void check_many_endpoints(std::unique_ptr<Fixture> fixture, Number count) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);
  REQUIRE_MESSAGE(files.rlim_max > count + 100, "raise ulimit -Hn");

  World world(std::move(fixture));
  const std::string address = world.fresh_address();
  const Peer peer(address);
  Sequence replies;
  Runtime client = world.runtime("client");
  std::vector<Endpoint> endpoints;
  while (endpoints.size() < count) endpoints.push_back(client.connect(address));
  for (Number round = 1; round <= 2; ++round) {
    for (const Endpoint& endpoint : endpoints) {
      const auto done = [&, id = endpoint.id()](Message<Number>& reply) {
        replies.note(replies.count(), reply && *reply == id);
      };
      REQUIRE(endpoint.caller<Number, Number>("echo").try_call(endpoint.id(), 60s, done) == SendResult::sent);
    }
    REQUIRE(world.eventually([&] { return replies.count() == round * count; }));
    if (round == 1) std::for_each(endpoints.begin(), endpoints.end(), std::mem_fn(&Endpoint::replace_link));
  }
  CHECK(replies.faults() == 0);
  CHECK(metric(client, "verbline_endpoints") == static_cast<double>(count));
  client.shutdown(world.patience());
  const auto closed = [](const Endpoint& endpoint) { return endpoint.state() == State::closed; };
  CHECK(std::all_of(endpoints.begin(), endpoints.end(), closed));
}

TEST_CASE("500 endpoints work on one runtime, and all recover at once") {
  check_many_endpoints(each_transport(), 500);
}

TEST_CASE("10,000 endpoints work on one runtime, and all recover at once" * doctest::test_suite("soak")) {
  check_many_endpoints(each_transport(), 10'000);
}

TEST_CASE("a listener that is out of descriptors does not spin, serves its peers and takes more later") {
  World world(each_transport());
  const std::string address = world.fresh_address();
  constexpr std::size_t kFiles = 32;
  const Peer peer(address, {"files=" + std::to_string(kFiles)});
  Runtime client = world.runtime("client");
  std::vector<Endpoint> endpoints{client.connect(address)};
  CHECK(echo(world, endpoints.front(), 1) == 1);
  while (endpoints.size() < kFiles) endpoints.push_back(client.connect(address));

  CHECK(world.eventually([&] {
    const Duration before = peer.processor_time();
    world.sleep(200ms);
    return peer.processor_time() - before < 20ms;
  }));
  CHECK(echo(world, endpoints.front(), 2) == 2);
  const auto connected = [](const Endpoint& endpoint) { return endpoint.state() == State::connected; };
  CHECK(!std::all_of(endpoints.begin(), endpoints.end(), connected));
  CHECK(world.eventually([&] {
    std::erase_if(endpoints,
                  [&](const Endpoint& endpoint) { return connected(endpoint) && (endpoint.close(), true); });
    return endpoints.empty();
  }));
}

// Only root can start a process as someone else.
TEST_CASE("shared memory crosses users only if both sides allow it" * doctest::skip(geteuid() != 0)) {
  World world(make_host_fixture("shm"));
  for (const bool listener_allows : {false, true}) {
    const std::string address = world.fresh_address();
    const Peer peer(address, {"user=65534", listener_allows ? "any_user=1" : "any_user=0"});
    for (const bool dialler_allows : {false, true}) {
      Runtime client =
          world.runtime("client", {[&](Config& config) { config.shm_any_user = dialler_allows; }});
      const Failure failure = thrown([&] { echo(world, client.connect(address), 1); });
      if (listener_allows && dialler_allows) {
        CHECK_MESSAGE(!failure.error, failure);
      } else {
        CHECK(failure == Errc::refused);
        CHECK(failure.mentions("shm_any_user"));
      }
    }
  }
  const std::string plain = fresh_loopback_address();
  const Peer peer(plain, {"user=65534"});
  FullRuntime client;
  const Endpoint endpoint = client->connect(plain);
  CHECK(echo(world, endpoint, 1) == 1);
  CHECK(!endpoint.peer_address().starts_with("shm://"));
}

TEST_CASE("a runtime leaves no thread, descriptor or mapping behind, and none crosses an exec") {
  World world(each_transport());
  world.runtime("first").shutdown();  // a sanitizer starts its own thread with the process's first
  const std::vector<int> descriptors = open_descriptors();
  std::size_t threads = 0;
  REQUIRE(world.eventually([&] { return std::exchange(threads, thread_count()) == threads; }));
  Endpoint kept;
  Outbox<Number> kept_outbox;
  {
    Pair pair({[](Config& config) { config.threads = 2; }}, {}, make_host_fixture(world.properties().scheme));
    stream_through_breaks(pair, 1000, 4);
    const RawSocket silent = RawSocket::dial(pair.address);
    pair.client.connect(pair.fresh_address());
    for (const int fd : open_descriptors()) {
      const bool inherited = std::find(descriptors.begin(), descriptors.end(), fd) != descriptors.end();
      CHECK((inherited || (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0));
    }
    kept = pair.endpoint;
    kept_outbox = kept.outbox<Number>("anything");
  }
  CHECK(world.eventually([&] { return thread_count() <= threads; }));
  CHECK(shared_mappings() == 0);
  kept = {};
  kept_outbox = {};
  CHECK((open_descriptors() == descriptors));
}

}  // namespace
}  // namespace verbline::test

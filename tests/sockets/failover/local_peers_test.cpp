// A peer on this host is given up at once if it has died, and never early if it lives.
#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

// Our endpoint to a child process, which either side may have dialled. No timer would ever end it.
struct Neighbour : World {
  Neighbour(std::unique_ptr<Fixture> fixture, bool we_dial, const Timeouts& timeouts)
      : World(std::move(fixture)), address(fresh_address()) {
    if (!we_dial) listener = own.listen(address, {.timeouts = timeouts});
    peer.emplace(address, std::vector<std::string>{we_dial ? "dial=0" : "dial=1"});
    endpoint = we_dial ? own.connect(address, {.timeouts = timeouts}) : only_endpoint(*this, own);
    CHECK(echo(*this, endpoint, 1) == 1);
  }
  ~Neighbour() { own.shutdown(0s); }

  std::string address;
  Runtime own = runtime("own", {[](Config& config) { config.recovery_timeout = forever; }});
  Listener listener;
  std::optional<Peer> peer;
  Endpoint endpoint;
};

TEST_CASE("a killed peer on this host is lost to a dialler and to a listener, with no timer's help") {
  const std::string scheme = each_transport()->properties().scheme;
  for (const bool we_dial : {true, false}) {
    CAPTURE(we_dial);
    Neighbour near(make_host_fixture(scheme), we_dial, {.link = 1h, .heartbeat = forever});
    near.peer->kill();
    const Failure failure = near.failure_of(near.endpoint);
    CHECK(failure == Errc::peer_lost);
    CHECK_MESSAGE(failure.mentions(R"("peer")"), failure);
    CHECK_FAILS(Errc::peer_lost, echo(near, near.endpoint, 2));
  }
}

TEST_CASE("a stopped peer on this host is awaited, until it goes on or is killed") {
  const std::string scheme = each_transport()->properties().scheme;
  for (const bool we_dial : {true, false}) {
    CAPTURE(we_dial);
    Neighbour near(make_host_fixture(scheme), we_dial, {.link = 200ms, .heartbeat = 50ms});
    near.peer->stop();
    REQUIRE(near.reaches(near.endpoint, State::recovering));
    near.sleep(1500ms);
    CHECK_MESSAGE(near.endpoint.state() == State::recovering, Failure(near.endpoint.error()));
    near.peer->resume();
    CHECK(echo(near, near.endpoint, 2) == 2);

    near.peer->stop();
    REQUIRE(near.reaches(near.endpoint, State::recovering));
    near.peer->kill();
    CHECK(near.failure_of(near.endpoint) == Errc::peer_lost);
  }
}

}  // namespace
}  // namespace verbline::test

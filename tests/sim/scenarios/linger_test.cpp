// How long a close without a linger waits. These take many seconds, so they run in virtual time alone.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

const Setup kDefaultTimes{[](Config& config) {
  const Config defaults;
  config.connect_timeout = defaults.connect_timeout;
  config.link_timeout = defaults.link_timeout;
  config.heartbeat = defaults.heartbeat;
  config.recovery_timeout = defaults.recovery_timeout;
}};

bool is_about(Duration time, Duration expected) { return time >= expected && time < expected + 500ms; }

TEST_CASE("a close goes on for as long as the peer keeps reading, but not past a linger that is given") {
  Pair pair(kDefaultTimes, kDefaultTimes);
  auto mailbox = pair.server.mailbox<std::string>("files", {.window_bytes = KiB, .max_bytes = 64 * KiB});
  std::size_t size = 0;
  SUBCASE("small messages") { size = 2 * KiB; }
  SUBCASE("large ones") { size = 100 * KiB; }
  for (const bool has_linger : {false, true}) {
    const Endpoint peer = pair.client.connect(pair.address);
    auto outbox = peer.outbox<std::string>("files");
    for (Number number = 0; number < 20; ++number) outbox.send(pattern(size, number));
    has_linger ? peer.close(20s) : peer.close();
    const Duration start = pair.now();
    while (peer.state() == State::closing) {
      pair.sleep(4s);
      (void)mailbox.try_receive();
    }
    CHECK((outbox.confirmed() == 20) == !has_linger);
    CHECK((has_linger ? pair.now() - start <= 24s : pair.now() - start > 60s));
    mailbox.drain([](auto&) {});
  }
}

TEST_CASE("a close gives up 5 s after the last progress, however much the peer still sends") {
  Pair pair(kDefaultTimes, kDefaultTimes);
  const auto unread = pair.server.mailbox<Number>("unread", {.window_bytes = KiB});
  const auto chatter = pair.client.on<Number>("chatter", [](auto&) {});
  auto back = pair.accepted().outbox<Number>("chatter");
  auto outbox = pair.endpoint.outbox<Number>("unread");
  pair.saturate(outbox, [](Number number) { return number; });
  const Duration start = pair.now();
  pair.endpoint.close();
  CHECK(pair.eventually([&] {
    (void)back.try_send(1);
    return pair.endpoint.state() != State::closing;
  }));
  CHECK(Failure(pair.endpoint.error()) == Errc::timed_out);
  CHECK(is_about(pair.now() - start, 5s));
}

TEST_CASE("a close waits through connect_timeout for a listener or a mailbox that is late") {
  World world;
  Runtime server = world.runtime("server", kDefaultTimes);
  Runtime client = world.runtime("client", kDefaultTimes);
  const std::string address = world.fresh_address();
  Listener listener;
  Mailbox<Number> mailbox;
  bool listens_late = false;
  SUBCASE("the listener") { listens_late = true; }
  SUBCASE("the mailbox") { listener = server.listen(address); }
  const Endpoint peer = client.connect(address);
  peer.outbox<Number>("results").send(7);
  peer.close();
  world.sleep(9s);
  mailbox = server.mailbox<Number>("results");
  if (listens_late) listener = server.listen(address);
  CHECK(*mailbox.receive(1s) == 7);
  CHECK(!client.shutdown());
}

TEST_CASE("a shutdown whose peer never listens ends at connect_timeout, and reports the loss") {
  World world;
  Runtime client = world.runtime("client", kDefaultTimes);
  const Duration start = world.now();
  client.connect(world.fresh_address()).outbox<Number>("results").send(7);
  CHECK(Failure(client.shutdown()) == Errc::unreachable);
  CHECK(is_about(world.now() - start, 10s));
}

}  // namespace
}  // namespace verbline::test

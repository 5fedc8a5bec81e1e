// Connecting, closing, and the lives of handles.
#include "tests/conformance/ordeals.hpp"

namespace verbline::test {
namespace {

Number same(Number number) { return number; }

void check_closed(Mailbox<Number>& mailbox, Outbox<Number>& outbox, const Caller<Number, Number>& caller) {
  CHECK(Failure(mailbox.receive()) == Errc::closed);
  CHECK(mailbox.drain([](Message<Number>&) {}, forever) == 0);
  mailbox.close();
  CHECK(Failure(outbox.error()) == Errc::closed);
  CHECK(outbox.try_send(1) == SendResult::closed);
  CHECK_FAILS(Errc::closed, outbox.send(1));
  outbox.on_writable([] {});
  outbox.on_confirmed([](Number) {});
  CHECK(Failure(caller.error()) == Errc::closed);
  CHECK(caller.try_call(1, 1s, [](Message<Number>&) {}) == SendResult::closed);
  CHECK_FAILS(Errc::closed, caller.call(1, forever));
}

void check_closed(const Endpoint& endpoint) {
  endpoint.close();
  endpoint.replace_link();
  CHECK(endpoint.state() == State::closed);
  CHECK_FAILS(Errc::closed, endpoint.wait_connected());
  CHECK(endpoint.outbox<Number>("late").try_send(1) == SendResult::closed);
  CHECK(endpoint.caller<Number, Number>("late").error().has_value());
}

TEST_CASE("each end knows the other's name, instance and transport") {
  Pair pair;
  const Endpoint accepted = pair.accepted();
  CHECK(pair.listener.address() == pair.address);
  CHECK(pair.endpoint.peer_name() == "server");
  CHECK(pair.endpoint.peer_address() == pair.address);
  CHECK(accepted.peer_name() == "client");
  CHECK(accepted.peer_address().starts_with(pair.properties().scheme + "://"));
  CHECK(accepted.peer_instance() != pair.endpoint.peer_instance());
  CHECK(!pair.endpoint.error());

  const Endpoint second = pair.client.connect(pair.address);
  second.wait_connected(pair.patience());
  CHECK(second.id() != pair.endpoint.id());
  CHECK(second.peer_instance() == pair.endpoint.peer_instance());
  CHECK(metric(pair.client, "verbline_endpoints") == 2);
}

TEST_CASE("a runtime may connect to itself") {
  Pair pair;
  pair.check_alive(pair.server.connect(pair.address));
}

TEST_CASE("connected is reported before any message, with the peer's name known") {
  Pair pair;
  pair.accepted();
  Collected<std::string> events;
  const auto states = pair.server.on_state_change([&](const Endpoint& endpoint, State state) {
    events.add(endpoint.peer_name() + " " + std::string(to_string(state)));
  });
  const auto handler = pair.server.on<Number>("numbers", [&](Message<Number>&) { events.add("message"); });
  pair.client.connect(pair.address).outbox<Number>("numbers").send(1);
  REQUIRE(pair.eventually([&] { return events.size() == 2; }));
  CHECK((events.items() == std::vector<std::string>{"client connected", "message"}));
}

TEST_CASE("a listener that is not there yet is retried, and sends wait for it") {
  Pair pair;
  const std::string address = pair.fresh_address();
  const Endpoint early = pair.client.connect(address);
  early.outbox<Number>("numbers").send(7);
  CHECK_FAILS(Errc::timed_out, early.wait_connected(pair.moment()));
  CHECK(early.state() == State::connecting);
  auto mailbox = pair.server.mailbox<Number>("numbers");
  const auto listener = pair.server.listen(address);
  CHECK(*mailbox.receive(pair.patience()) == 7);
}

TEST_CASE("nobody listening ends in unreachable, for the endpoint and all that waits on it") {
  World world;
  Runtime client =
      world.runtime("client", {[&](Config& config) { config.connect_timeout = world.moment(); }});
  const StateLog states(client);
  const std::string address = world.fresh_address();
  const Endpoint endpoint = client.connect(address);
  auto outbox = endpoint.outbox<Number>("numbers");
  (void)outbox.try_send(1);
  const Failure failure = thrown([&] { endpoint.wait_connected(); });
  CHECK(failure == Errc::unreachable);
  CHECK(failure.mentions(address.substr(address.find("//") + 2)));
  CHECK(world.failure_of(outbox) == Errc::unreachable);
  CHECK(outbox.confirmed() == 0);
  CHECK(world.eventually([&] { return states.history(endpoint) == "failed"; }));
}

TEST_CASE("of several addresses, one that works is enough") {
  Pair pair;
  const Endpoint endpoint = pair.client.connect(pair.fresh_address() + "," + pair.address);
  pair.check_alive(endpoint);
  CHECK(endpoint.peer_address() == pair.address);
}

TEST_CASE("bad addresses and Configs are refused at once, by name") {
  Pair pair;
  for (const char* address : {"", "nowhere", "udp://a:1", "tcp://a:65536", "shm://a/b", "::1:7000"}) {
    CAPTURE(std::string(address));
    CHECK_FAILS(Errc::bad_address, pair.client.connect(address));
    CHECK_FAILS(Errc::bad_address, pair.server.listen(address));
  }
  CHECK_FAILS(Errc::address_in_use, pair.server.listen(pair.address));
  const std::vector<std::pair<std::string, Tweak>> bad{
      {"name", [](Config& config) { config.name.assign(256, 'n'); }},
      {"threads", [](Config& config) { config.threads = 257; }},
      {"max_pool_bytes", [](Config& config) { config.max_pool_bytes = 1; }},
      {"max_endpoints", [](Config& config) { config.max_endpoints = 0; }},
      {"link_timeout", [](Config& config) { config.link_timeout = 0s; }},
      {"heartbeat", [](Config& config) { config.heartbeat = -1s; }},
      {"allow", [](Config& config) { config.allow = {"10.0.0.0/33"}; }}};
  for (const auto& entry : bad) {
    const Failure failure = thrown([&] { pair.runtime("bad", {entry.second}); });
    CHECK_MESSAGE(failure == Errc::bad_config, entry.first);
    CHECK_MESSAGE(failure.mentions(entry.first), failure);
  }
  pair.check_alive();
}

TEST_CASE("a peer past max_endpoints is refused, and one that leaves makes room") {
  const Setup one_endpoint{[](Config& config) { config.max_endpoints = 1; }};
  Pair pair(one_endpoint, one_endpoint);
  pair.accepted();
  CHECK_FAILS(Errc::out_of_memory, pair.client.connect(pair.address).wait_connected(pair.patience()));
  Runtime other = pair.runtime("other");
  const auto connect_other = [&] { other.connect(pair.address).wait_connected(pair.patience()); };
  const Failure failure = thrown(connect_other);
  CHECK(failure == Errc::out_of_memory);
  CHECK(failure.mentions("max_endpoints"));
  pair.endpoint.replace_link();  // resuming needs no room
  pair.check_alive();
  pair.endpoint.close();
  CHECK(pair.eventually([&] { return !thrown(connect_other).error; }));
}

TEST_CASE("a destroyed listener takes no new peer, but still resumes its own") {
  Pair pair;
  pair.accepted();
  pair.listener = {};
  pair.endpoint.replace_link();
  pair.check_alive();
  Runtime other =
      pair.runtime("other", {[&](Config& config) { config.connect_timeout = 3 * pair.moment(); }});
  CHECK(pair.failure_of(other.connect(pair.address)) == Errc::unreachable);
  pair.listener = pair.server.listen(pair.address);
  pair.check_alive(pair.client.connect(pair.address));
}

TEST_CASE("close delivers what both sides had sent, and then both are closed") {
  Pair pair;
  const Endpoint accepted = pair.accepted();
  Feed out(pair.endpoint, pair.server, "out");
  Feed back(accepted, pair.client, "back");
  auto theirs = accepted.outbox<Number>("numbers");
  auto mine = pair.endpoint.outbox<Number>("numbers");
  const std::array mailboxes{pair.server.mailbox<Number>("numbers"), pair.client.mailbox<Number>("numbers")};
  out.send(1000);
  back.send(1000);
  pair.endpoint.close(pair.patience());
  CHECK(mine.try_send(1) == SendResult::closed);
  SUBCASE("on a sound link") {}
  SUBCASE("when both close at once") { accepted.close(pair.patience()); }
  SUBCASE("when the link breaks meanwhile") { accepted.replace_link(); }

  CHECK(!pair.failure_of(pair.endpoint).error);
  CHECK(!pair.failure_of(accepted).error);
  out.check_all_arrive(pair);
  back.check_all_arrive(pair);
  CHECK(pair.failure_of(mine) == Errc::closed);
  CHECK(pair.failure_of(theirs).error.has_value());
  CHECK(pair.eventually([&] { return pair.client_states.history(pair.endpoint).ends_with(" closed"); }));
  check_closed(pair.endpoint);
}

TEST_CASE("a peer's close shows as peer_closed, after one run of states") {
  Pair pair;
  const auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  pair.accepted().close();
  CHECK(pair.failure_of(outbox) == Errc::peer_closed);
  CHECK(pair.reaches(pair.endpoint, State::closed));
  pair.client.shutdown(pair.patience());
  CHECK(pair.client_states.history(pair.endpoint) == "connected closing closed");
}

TEST_CASE("closing before the link is up still delivers what was sent") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers");
  Runtime hasty = pair.runtime("hasty");
  const Endpoint endpoint = hasty.connect(pair.address);
  endpoint.outbox<Number>("numbers").send(7);
  hasty.shutdown(pair.patience());
  CHECK(endpoint.state() == State::closed);
  CHECK(*mailbox.try_receive() == 7);
}

TEST_CASE("when linger runs out the endpoint fails with timed_out, and what had arrived is kept") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers", {.window_bytes = 1 * KiB});
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  const Number sent = pair.saturate(outbox, same);
  SUBCASE("in close") { pair.endpoint.close(pair.moment()); }
  SUBCASE("in shutdown") { pair.client.shutdown(pair.moment()); }
  CHECK(pair.failure_of(pair.endpoint) == Errc::timed_out);
  CHECK(thrown([&] { outbox.flush(); }).error.has_value());
  CHECK(outbox.confirmed() < sent);
  for (Number number = 0; number < outbox.confirmed(); ++number) REQUIRE(*mailbox.try_receive() == number);
}

TEST_CASE("empty handles are closed") {
  Mailbox<Number> mailbox;
  Outbox<Number> outbox;
  check_closed(mailbox, outbox, {});
  CHECK(outbox.sent() + outbox.confirmed() == 0);
  check_closed(Endpoint());
  CHECK(Endpoint().id() == 0);
  CHECK(Endpoint().peer_name().empty());
  CHECK(Listener().address().empty());
  CHECK(Buffer().size() == 0);
  CHECK(Failure(Message<Number>()) == Errc::closed);
  Registration registration;
  registration.pause();
  registration.resume();
  Request<Number, Number> request;
  request.reply(1);
  request.fail("nothing to fail");
  CHECK_FAILS(Errc::closed, *request);
}

TEST_CASE("handles may outlive their runtime, and are then closed") {
  World world;
  auto runtime = std::make_unique<Runtime>(world.runtime("brief"));
  const auto listener = runtime->listen(world.fresh_address());
  Runtime peer = world.runtime("peer");
  const auto peer_listener = peer.listen(world.fresh_address());
  const auto numbers = peer.mailbox<Number>("numbers");
  const auto service = peer.serve<Number, Number>("echo", [](auto& request) { request.reply(*request); });

  auto mailbox = runtime->mailbox<Number>("numbers");
  auto handler = runtime->on<Number>("handled", [](Message<Number>&) {});
  const auto states = runtime->on_state_change([](const Endpoint&, State) {});
  const Endpoint endpoint = runtime->connect(peer_listener.address());
  auto outbox = endpoint.outbox<Number>("numbers");
  const auto caller = endpoint.caller<Number, Number>("echo");
  CHECK(caller.call(1, world.patience()) == 1);
  outbox.send(1);
  const Buffer buffer = patterned_buffer(*runtime, 100 * KiB);

  runtime->shutdown(world.patience());
  CHECK_FAILS(Errc::closed, runtime->listen(world.fresh_address()));
  CHECK_FAILS(Errc::closed, runtime->connect(peer_listener.address()).wait_connected());
  runtime.reset();

  check_closed(mailbox, outbox, caller);
  check_closed(endpoint);
  CHECK(outbox.confirmed() == 1);
  CHECK(endpoint.peer_name() == "peer");
  CHECK(has_pattern(chars(buffer), 100 * KiB));
  handler.pause();
  handler.resume();
  CHECK(peer.listen(listener.address()).address() == listener.address());
}

}  // namespace
}  // namespace verbline::test

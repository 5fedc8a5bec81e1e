// Mailboxes and handlers.
#include <stdexcept>

#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

void send_numbers(Outbox<Number>& outbox, Number count) {
  for (Number sent = 0; sent < count; ++sent) outbox.send(outbox.sent());
}

TEST_CASE("a message names its sender, through which an answer goes back") {
  Pair pair;
  auto questions = pair.server.mailbox<std::string>("questions");
  auto answers = pair.client.mailbox<std::string>("answers");
  pair.endpoint.outbox<std::string>("questions").send("ping");
  const auto question = questions.receive(pair.patience());
  CHECK(question.sender() == pair.accepted());
  question.sender().outbox<std::string>("answers").send(*question + " pong");
  const auto answer = answers.receive(pair.patience());
  CHECK(*answer == "ping pong");
  CHECK(answer.sender() == pair.endpoint);
}

TEST_CASE("an empty mailbox says timed_out, and only after the time is up") {
  World world;
  Runtime runtime = world.runtime("alone");
  auto mailbox = runtime.mailbox<Number>("empty");
  CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
  CHECK(Failure(mailbox.receive(-1s)) == Errc::timed_out);
  const Duration start = world.now();
  CHECK(Failure(mailbox.receive(world.moment())) == Errc::timed_out);
  CHECK(mailbox.drain([](Message<Number>&) {}, world.moment()) == 0);
  CHECK(world.now() - start >= 2 * world.moment());
}

TEST_CASE("drain hands over all that waits, and keeps the rest when its visitor throws") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  send_numbers(outbox, 500);
  outbox.flush(pair.patience());
  Sequence seen;
  const auto visit = [&](Message<Number>& message) {
    seen.note(*message);
    if (*message == 99) throw std::runtime_error("enough");
  };
  CHECK_THROWS_AS(mailbox.drain(visit), std::runtime_error);
  CHECK(seen.count() == 100);
  seen.note(*mailbox.try_receive());
  CHECK(mailbox.drain(visit) == 399);
  outbox.send(500);
  CHECK(mailbox.drain(visit, pair.patience()) == 1);
  CHECK(seen.faults() == 0);
}

TEST_CASE("each of a mailbox's senders keeps its own order") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("shared");
  const std::array endpoints{pair.endpoint, pair.client.connect(pair.address)};
  constexpr Number kSenders = 6;
  constexpr Number kEach = 300;
  std::vector<Outbox<Number>> outboxes;
  for (Number at = 0; at < kSenders; ++at) outboxes.push_back(endpoints[at % 2].outbox<Number>("shared"));
  for (Number number = 0; number < kSenders * kEach; ++number) outboxes[number % kSenders].send(number);
  std::array<Sequence, kSenders> seen;
  for (Number count = 0; count < kSenders * kEach; ++count) {
    const Number number = *mailbox.receive(pair.patience());
    seen[number % kSenders].note(number / kSenders);
  }
  for (const Sequence& sequence : seen) CHECK(sequence.faults() == 0);
}

TEST_CASE("many channels share one endpoint without mixing") {
  Pair pair;
  std::vector<Mailbox<Number>> mailboxes;
  for (Number at = 0; at < pair.thinned(500); ++at) {
    mailboxes.push_back(pair.server.mailbox<Number>(std::to_string(at)));
    pair.endpoint.outbox<Number>(std::to_string(at)).send(at);
  }
  for (Number at = 0; at < mailboxes.size(); ++at) REQUIRE(*mailboxes[at].receive(pair.patience()) == at);
}

TEST_CASE("a name is 1 to 255 bytes of any kind, and has one owner at a time") {
  Pair pair;
  const std::string odd = std::string("a\0\n\"\xff", 5) + std::string(250, 'n');
  auto mailbox = pair.server.mailbox<Number>(odd);
  pair.endpoint.outbox<Number>(odd).send(7);
  CHECK(*mailbox.receive(pair.patience()) == 7);
  for (const std::string& bad : {std::string(), odd + "n"}) {
    CHECK_FAILS(Errc::bad_config, pair.server.mailbox<Number>(bad));
    CHECK_FAILS(Errc::bad_config, pair.endpoint.outbox<Number>(bad));
  }
  CHECK_FAILS(Errc::bad_config, pair.server.mailbox<Number>("no window", {.window_bytes = 0}));
  CHECK_FAILS(Errc::mailbox_exists, pair.server.mailbox<Number>(odd));
  CHECK_FAILS(Errc::mailbox_exists, pair.server.on<Number>(odd, [](Message<Number>&) {}));
  mailbox = {};
  mailbox = pair.server.mailbox<Number>(odd);
  pair.endpoint.outbox<Number>(odd).send(8);
  CHECK(*mailbox.receive(pair.patience()) == 8);
}

TEST_CASE("an outbox waits connect_timeout for its mailbox, and then fails with no_such_mailbox") {
  Duration timeout = World().a_while();
  Pair pair({}, {[&](Config& config) { config.connect_timeout = timeout; }});
  pair.connect_despite_short_timeout();
  const Duration start = pair.now();
  auto early = pair.endpoint.outbox<Number>("late");
  auto astray = pair.endpoint.outbox<Number>("never");
  early.send(1);
  astray.send(2);
  pair.check_alive();
  auto late = pair.server.mailbox<Number>("late");
  CHECK(*late.receive(pair.patience()) == 1);

  const Failure failure = thrown([&] { astray.flush(pair.patience()); });
  CHECK(failure == Errc::no_such_mailbox);
  CHECK(failure.mentions("never"));
  CHECK(pair.now() - start >= timeout - pair.moment());
  CHECK(!early.error());
  pair.check_alive();
}

TEST_CASE("a closed mailbox keeps what it had accepted, and its senders learn how much that was") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  send_numbers(outbox, 10);
  outbox.flush(pair.patience());
  send_numbers(outbox, 1000);
  mailbox.close();
  CHECK(pair.failure_of(outbox) == Errc::mailbox_closed);
  CHECK(outbox.try_send(0) == SendResult::closed);
  CHECK_FAILS(Errc::mailbox_closed, outbox.send(0));

  Sequence seen;
  mailbox.drain([&](Message<Number>& message) { seen.note(*message); });
  CHECK(seen.faults() == 0);
  CHECK(seen.count() >= 10);
  CHECK(outbox.confirmed() == seen.count());
  CHECK(Failure(mailbox.receive()) == Errc::closed);
  pair.check_alive();
}

TEST_CASE("a handler may be move-only, and may keep its messages") {
  Collected<Message<std::string>> kept;
  {
    Pair pair;
    const auto handler = pair.server.on<std::string>(
        "texts", [&kept, owned = std::make_unique<int>()](Message<std::string>& message) {
          kept.add(std::move(message));
        });
    auto outbox = pair.endpoint.outbox<std::string>("texts");
    outbox.send("first");
    outbox.send("second");
    REQUIRE(pair.eventually([&] { return kept.size() == 2; }));
  }
  const auto messages = kept.take();
  CHECK(*messages[0] == "first");
  CHECK(*messages[1] == "second");
  CHECK(messages[1].sender().peer_name() == "client");
}

TEST_CASE("an exception from a handler is logged, and costs no other message") {
  Pair pair;
  Sequence seen;
  const auto handler = pair.server.on<Number>("numbers", [&](Message<Number>& message) {
    seen.note(*message);
    if (*message % 10 == 3) throw std::runtime_error("a sour number");
  });
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  send_numbers(outbox, 1000);
  CHECK(pair.eventually([&] { return seen.count() == 1000; }));
  CHECK(seen.faults() == 0);
  CHECK(pair.logged("a sour number") >= 1);
  CHECK(pair.logged("a sour number") < 10);
}

TEST_CASE("a handler may pause itself, and resumes at the next message") {
  Pair pair;
  Sequence seen;
  Registration handler;
  handler = pair.server.on<Number>("numbers", [&](Message<Number>& message) {
    if (*message == 4) handler.pause();
    seen.note(*message);
  });
  handler.resume();  // publishes `handler` to the progress thread
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  send_numbers(outbox, 100);
  outbox.flush(pair.patience());
  REQUIRE(pair.eventually([&] { return seen.count() >= 5; }));
  pair.check_alive();
  CHECK(seen.count() == 5);
  handler.resume();
  CHECK(pair.eventually([&] { return seen.count() == 100; }));
  CHECK(seen.faults() == 0);
}

TEST_CASE("a handler may destroy its own Registration, which closes the mailbox") {
  Pair pair;
  std::atomic<Number> calls = 0;
  Registration handler;
  handler = pair.server.on<Number>("once", [&](Message<Number>&) {
    handler = {};
    ++calls;
  });
  handler.pause();
  auto outbox = pair.endpoint.outbox<Number>("once");
  send_numbers(outbox, 50);
  outbox.flush(pair.patience());
  handler.resume();
  CHECK(pair.failure_of(outbox) == Errc::mailbox_closed);
  CHECK(pair.eventually([&] { return calls > 0; }));
  pair.check_alive();
  CHECK(calls == 1);
}

TEST_CASE("a call that would wait inside a callback throws would_deadlock") {
  Pair pair;
  auto idle = pair.server.mailbox<Number>("idle");
  const Endpoint dialling = pair.server.connect(pair.fresh_address());
  Collected<Failure> failures;
  const auto handler = pair.server.on<Number>("go", [&](Message<Number>& message) {
    auto outbox = message.sender().outbox<Number>("nowhere");
    outbox.send(1);
    const auto caller = message.sender().caller<Number, Number>("nothing");
    failures.add(thrown([&] { idle.receive(1s); }));
    failures.add(thrown([&] { idle.drain([](Message<Number>&) {}, 1s); }));
    failures.add(thrown([&] { outbox.flush(); }));
    failures.add(thrown([&] { caller.call(1, 1s); }));
    failures.add(thrown([&] { dialling.wait_connected(); }));
    failures.add(thrown([&] { pair.server.shutdown(); }));
    failures.add(idle.try_receive());
  });
  pair.endpoint.outbox<Number>("go").send(0);
  REQUIRE(pair.eventually([&] { return failures.size() == 7; }));
  const auto seen = failures.take();
  for (std::size_t at = 0; at < 6; ++at) CHECK_MESSAGE(seen[at] == Errc::would_deadlock, at);
  CHECK(seen[6] == Errc::timed_out);
  pair.check_alive();
}

}  // namespace
}  // namespace verbline::test

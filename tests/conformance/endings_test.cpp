// What becomes of messages when an outbox, a handler, a mailbox or a runtime ends.
#include "tests/conformance/world.hpp"
#include "verbline/detail/waiting/operations.hpp"

namespace verbline::test {
namespace {

TEST_CASE("a new outbox goes on behind a destroyed one, whatever the sizes, also through broken links") {
  Pair pair;
  Sequence sequence;
  const auto note = [&](Message<std::string>& line) { sequence.note(std::stoul(*line)); };
  Mailbox<std::string> mailbox;
  Registration handler;
  SUBCASE("to a mailbox") { mailbox = pair.server.mailbox<std::string>("edits"); }
  SUBCASE("to a handler") { handler = pair.server.on<std::string>("edits", note); }
  SUBCASE("to a handler that is paused") {
    handler = pair.server.on<std::string>("edits", note);
    handler.pause();
  }
  constexpr std::array kSizes{std::size_t{1}, 100 * KiB, std::size_t{1}, 10 * KiB, 30 * KiB};
  Number sent = 0;
  for (std::size_t round = 0; round < 60; ++round) {
    auto outbox = pair.endpoint.outbox<std::string>("edits");
    for (std::size_t count = round % 3; count != 0; --count, ++sent)
      outbox.send(std::to_string(sent) + std::string(kSizes.at(sent % kSizes.size()), ' '));
    if (round == 30) {
      outbox = pair.endpoint.outbox<std::string>("edits");
      outbox.send(std::to_string(sent++));
      outbox = {};
      pair.accepted().replace_link();
    }
  }
  auto last = pair.endpoint.outbox<std::string>("edits");
  last.send(std::to_string(sent++));
  last.flush(pair.patience());
  handler.resume();
  CHECK(pair.eventually([&] {
    mailbox.drain(note);
    return sequence.count() == sent;
  }));
  CHECK(sequence.faults() == 0);
}

TEST_CASE("an outbox that has begun to send does not wait for one that is destroyed later") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers", {.window_bytes = KiB});
  auto stuck = pair.endpoint.outbox<Number>("numbers");
  pair.saturate(stuck, [](Number number) { return number; });
  auto second = pair.endpoint.outbox<Number>("numbers");
  second.send(1);
  stuck = {};
  second.send(2);
  second.flush(pair.patience());
  pair.check_alive();
}

// The server passes each row on to the client, which does not read them yet. So its handler is held back.
struct Relay : Pair {
  Relay() {
    for (Number row = 0; row < kRows; ++row) source.send(pattern(1000, row));
    source.flush(patience());
    REQUIRE(relayed < kRows);
  }
  Number read_all() {
    Number count = 0;
    for (; count < kRows; ++count) {
      const auto row = sink.receive(patience());
      if (!row || !has_pattern(*row, 1000, count)) break;
    }
    return count;
  }

  static constexpr Number kRows = 400;
  std::atomic<Number> relayed{0};
  Mailbox<std::string> sink = client.mailbox<std::string>("sink", {.window_bytes = 4 * KiB});
  Outbox<std::string> onward = accepted().outbox<std::string>("sink");
  Registration handler = server.on<std::string>("rows",
                                                [this](auto& row) {
                                                  onward.send(*row);
                                                  ++relayed;
                                                },
                                                {.window_bytes = MiB});
  Outbox<std::string> source = endpoint.outbox<std::string>("rows");
};

TEST_CASE("destroying a Registration runs the messages that it had confirmed") {
  Relay pair;
  SUBCASE("from the application's thread") { pair.handler = {}; }
  SUBCASE("from another callback") {
    std::atomic<bool> done = false;
    pair.server.post(0, [&] {
      pair.handler = {};
      done = true;
    });
    REQUIRE(pair.eventually([&] { return done.load(); }));
  }
  CHECK(pair.relayed == Relay::kRows);
  CHECK(pair.read_all() == Relay::kRows);
  CHECK(pair.logged("dropped") == 0);
}

TEST_CASE("a shutdown runs what its handlers had confirmed before it closes their outboxes") {
  Relay pair;
  Sequence sequence;
  // The sink begins to read only once the relay has run everything, which takes its shutdown.
  const auto watcher = pair.server.on_state_change([&](const Endpoint& /*peer*/, State state) {
    if (state != State::closing) return;
    pair.sink.on_readable([&] {
      pair.sink.drain(
          [&](auto& row) { sequence.note(sequence.count(), has_pattern(*row, 1000, sequence.count())); });
    });
  });
  CHECK(!pair.server.shutdown());
  CHECK(pair.eventually([&] { return sequence.count() == Relay::kRows; }));
  CHECK(sequence.faults() == 0);
  CHECK(pair.reaches(pair.endpoint, State::closed));
  CHECK(pair.failure_of(pair.source) == Errc::mailbox_closed);
  pair.sink = {};
}

TEST_CASE("confirmed messages that have to be dropped are counted in the log") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("queue");
  auto handler = pair.server.on<Number>("paused", [](auto&) {});
  handler.pause();
  for (const char* name : {"queue", "paused"}) {
    auto outbox = pair.endpoint.outbox<Number>(name);
    for (Number number = 0; number < 7; ++number) outbox.send(number);
    outbox.flush(pair.patience());
  }
  SUBCASE("as their handles are destroyed") {
    mailbox = {};
    handler = {};
  }
  SUBCASE("at a shutdown") { pair.server.shutdown(pair.moment()); }
  CHECK(pair.logged(R"(7 unread messages of mailbox "queue")") == 1);
  CHECK(pair.eventually(
      [&] { return pair.logged(R"(7 confirmed messages for the handler of "paused" were dropped)") == 1; }));
}

TEST_CASE("a shutdown reports the lost messages that the application has not been told of, once") {
  Pair pair;
  const auto mailbox = pair.server.mailbox<std::string>("words");
  auto known = pair.endpoint.outbox<Number>("words");
  (void)known.try_send(1);
  CHECK(pair.failure_of(known) == Errc::type_mismatch);
  SUBCASE("there are none") { CHECK(!pair.client.shutdown()); }
  SUBCASE("there are some") {
    auto held = pair.endpoint.outbox<Number>("absent");
    held.send(1);
    held.send(2);
    pair.endpoint.outbox<Number>("absent too").send(3);
    const Failure loss = pair.client.shutdown(pair.moment());
    CHECK(loss == Errc::timed_out);
    CHECK(loss.mentions("3 messages"));
    CHECK(pair.logged("unconfirmed messages dropped: 2") == 1);
  }
  CHECK(!pair.client.shutdown());
}

TEST_CASE("a reader is not told `closed` while a message waits") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers");
  const auto core = detail::Inner::inbox(mailbox);
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  outbox.send(1);
  outbox.flush(pair.patience());
  mailbox.close();
  // What receive() asks next if the message and the close both came just after it had looked.
  CHECK(core->why_empty()->errc() == Errc::timed_out);
  CHECK(*mailbox.try_receive() == 1);
  CHECK(Failure(mailbox.try_receive()) == Errc::closed);
}

TEST_CASE("a time that is too long for a Duration means no limit") {
  using std::chrono::hours;
  static_assert(Timeout(hours::max()) == forever && Timeout(hours::min()) < 0s && Timeout(1.5s) == 1500ms);
  static_assert(Timeout(std::chrono::duration<std::uint64_t>::max()) == forever);
  Pair pair({}, {[](Config& config) { config.recovery_timeout = config.connect_timeout = hours::max(); }});
  auto mailbox = pair.server.mailbox<Number>("numbers");
  const auto service =
      pair.server.serve<Number, bool>("endless", [](auto& call) { return call.remaining() == forever; });
  const auto caller = pair.endpoint.caller<Number, bool>("endless");
  CHECK(caller.call(1, hours::max()));
  CHECK(caller.call(1, {.timeout = std::chrono::seconds::max()}));
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  outbox.send(1);
  pair.endpoint.close(std::chrono::seconds::max());
  CHECK(*mailbox.receive(hours::max()) == 1);
  CHECK(pair.reaches(pair.endpoint, State::closed));
}

TEST_CASE_FIXTURE(Pair, "an outbox that is assigned over another goes on behind it") {
  constexpr Number kEach = 100;
  auto mailbox = server.mailbox<Number>("numbers", {.window_bytes = 300});
  Outbox<Number> outbox;
  for (Number number = 0; number < 10 * kEach; ++number) {
    if (number % kEach == 0) outbox = endpoint.outbox<Number>("numbers");
    if (outbox.try_send(number) != SendResult::sent) break;
    if (number % kEach == 9) number += kEach - 10;
  }
  for (Number number = 0; number < 100; ++number)
    REQUIRE(*mailbox.receive(patience()) == number / 10 * kEach + number % 10);
}

TEST_CASE_FIXTURE(
    Pair, "shutdown reports a finished stream that was cut short, unless its opener has heard of that") {
  Collected<Stream<Number, std::string>> unread;
  const auto acceptor = server.accept<Number, std::string>(
      "upload", [&](auto stream) { unread.add(std::move(stream)); }, {.window_bytes = KiB});
  auto upload = endpoint.stream<std::string, Number>("upload");
  for (int count = 0; count < 2; ++count) upload.send(pattern(100 * KiB * count + 8 * KiB));
  upload.finish();
  REQUIRE(eventually([&] { return unread.size() == 1; }));
  accepted().close();
  REQUIRE(reaches(endpoint, State::closed));
  bool has_heard = false;
  SUBCASE("it never looks") {}
  SUBCASE("it reads the end") { has_heard = Failure(upload.receive(patience())) == Errc::peer_closed; }
  CHECK(client.shutdown().has_value() == !has_heard);
}

TEST_CASE_FIXTURE(Pair, "shutdown reports the confirmed messages that a handler never got") {
  auto handler = server.on<Number>("numbers", [](auto& /*number*/) {});
  handler.pause();
  auto outbox = endpoint.outbox<Number>("numbers");
  for (Number number = 0; number < 7; ++number) outbox.send(number);
  outbox.flush(patience());
  CHECK(Failure(server.shutdown(moment())).mentions("7 messages"));
}

}  // namespace
}  // namespace verbline::test

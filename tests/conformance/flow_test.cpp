// Outboxes, confirmation and back-pressure.
#include <algorithm>

#include "tests/conformance/ordeals.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t kWindow = 16 * KiB;
constexpr std::size_t kTextBytes = 500;
// What a window and the outbox behind it hold, with room for rounding.
constexpr Number kTextsInFlight = 4 * kWindow / kTextBytes;

std::string text_for(Number number) { return pattern(kTextBytes, number); }
void note_text(Sequence& seen, const std::string& text) {
  seen.note(seen.count(), has_pattern(text, kTextBytes, seen.count()));
}

void check_texts(World& world, Mailbox<std::string>& mailbox, Number count) {
  Sequence seen;
  while (seen.count() < count) note_text(seen, *mailbox.receive(world.patience()));
  CHECK(seen.faults() == 0);
}

TEST_CASE("confirmed counts what the mailbox has accepted, read or not") {
  Pair pair;
  auto outbox = pair.endpoint.outbox<std::string>("texts");
  outbox.flush(0s);
  for (Number number = 0; number < 5; ++number) outbox.send(text_for(number));
  CHECK_FAILS(Errc::timed_out, outbox.flush(pair.moment()));
  CHECK(outbox.sent() == 5);
  CHECK(outbox.confirmed() == 0);
  CHECK(!outbox.error());

  auto mailbox = pair.server.mailbox<std::string>("texts");
  outbox.flush(pair.patience());
  CHECK(outbox.confirmed() == 5);
  outbox.send(text_for(5));
  CHECK(pair.eventually([&] { return outbox.confirmed() == 6; }));
  CHECK(metric(pair.server, "verbline_mailbox_messages{mailbox=\"texts\"}") == 6);
  check_texts(pair, mailbox, 6);
}

TEST_CASE("on_confirmed reports each advance, and once more when the outbox closes") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers");
  Collected<Number> reports;
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  outbox.on_confirmed([&](Number confirmed) { reports.add(confirmed); });
  for (Number number = 1; number <= 3; ++number) {
    outbox.send(number);
    REQUIRE(pair.eventually([&] { return reports.size() == number; }));
  }
  mailbox.close();
  CHECK(pair.eventually([&] { return reports.size() == 4; }));
  pair.check_alive();
  CHECK((reports.items() == std::vector<Number>{1, 2, 3, 3}));
}

TEST_CASE("an unread mailbox fills its outbox within the window, and on_writable follows") {
  Pair pair;
  auto mailbox = pair.server.mailbox<std::string>("texts", {.window_bytes = kWindow});
  std::atomic<Number> wakes = 0;
  auto outbox = pair.endpoint.outbox<std::string>("texts");
  outbox.on_writable([&] { ++wakes; });
  const Number sent = pair.saturate(outbox, text_for);
  CHECK(sent <= kTextsInFlight);
  CHECK(pair.endpoint.stats().credit_stalls > 0);
  const Number wakes_before = wakes;

  SUBCASE("when there is room") {
    check_texts(pair, mailbox, sent);
    CHECK(pair.eventually([&] { return wakes > wakes_before; }));
    CHECK(outbox.try_send("more") == SendResult::sent);
  }
  SUBCASE("when the outbox closes") {
    mailbox.close();
    CHECK(pair.eventually([&] { return wakes > wakes_before; }));
    CHECK(pair.failure_of(outbox) == Errc::mailbox_closed);
  }
}

TEST_CASE("a sender driven by on_writable alone delivers everything") {
  Pair pair;
  const Number total = pair.thinned(5'000);
  auto mailbox = pair.server.mailbox<std::string>("texts", {.window_bytes = kWindow});
  auto outbox = pair.endpoint.outbox<std::string>("texts");
  const auto pump = [&] {
    while (outbox.sent() < total && outbox.try_send(text_for(outbox.sent())) == SendResult::sent) {
    }
  };
  outbox.on_writable(pump);
  const auto starter = pair.client.on<Number>("start", [&](Message<Number>&) { pump(); });
  pair.accepted().outbox<Number>("start").send(0);
  check_texts(pair, mailbox, total);
  pair.client.shutdown(0s);
}

TEST_CASE("an outbox is full at max_bytes unconfirmed, but an empty one takes any message") {
  Pair pair;
  auto outbox = pair.endpoint.outbox<Buffer>("buffers", {.max_bytes = 64 * KiB});
  const Buffer buffer = patterned_buffer(pair.client, 100 * KiB);
  CHECK(outbox.try_send(buffer) == SendResult::sent);
  CHECK(outbox.try_send(buffer) == SendResult::full);
  const auto mailbox = pair.server.mailbox<Buffer>("buffers");
  outbox.send(buffer);
  outbox.flush(pair.patience());
  CHECK(outbox.confirmed() == 2);
}

TEST_CASE("no message is too big for the smallest window") {
  Pair pair;
  Sequence seen;
  const auto size_of = [](Number number) { return number % 4 * 15 * KiB; };
  const auto check = [&](Message<std::string>& text) {
    seen.note(seen.count(), has_pattern(*text, size_of(seen.count())));
  };
  const auto handler = pair.server.on<std::string>("texts", check, {.window_bytes = 1, .max_bytes = 1});
  auto outbox = pair.endpoint.outbox<std::string>("texts");
  for (Number number = 0; number < 12; ++number) outbox.send(pattern(size_of(number)));
  CHECK(pair.eventually([&] { return seen.count() == 12; }));
  CHECK(seen.faults() == 0);
}

TEST_CASE("destroying an outbox drops nothing that was sent") {
  Pair pair;
  auto mailbox = pair.server.mailbox<std::string>("texts", {.window_bytes = kWindow});
  auto outbox = pair.endpoint.outbox<std::string>("texts");
  const Number sent = pair.saturate(outbox, text_for);
  CHECK(outbox.confirmed() < sent);
  outbox = {};
  check_texts(pair, mailbox, sent);
}

TEST_CASE("beside a mailbox that is never read, another keeps flowing and memory stays flat") {
  Pair pair;
  auto unread = pair.server.mailbox<std::string>("unread", {.window_bytes = kWindow});
  auto stuck = pair.endpoint.outbox<std::string>("unread");
  const Number sent = pair.saturate(stuck, text_for);
  Feed flowing(pair.endpoint, pair.server, "flowing");
  for (int round = 0; round < 4; ++round) {
    flowing.send(pair.thinned(20'000));
    flowing.check_all_arrive(pair);
    fill(stuck, text_for);
    CHECK(stuck.sent() <= kTextsInFlight);
    CHECK(metric(pair.server, "verbline_mailbox_bytes{mailbox=\"unread\"}") <= 2 * kWindow);
    // Full windows of frames each way, and the large messages of one round.
    CHECK(metric(pair.server, "verbline_pool_used_bytes") <= 6 * MiB);
    CHECK(metric(pair.client, "verbline_pool_used_bytes") <= 6 * MiB);
  }
  CHECK(pair.endpoint.stats().recoveries == 0);
  check_texts(pair, unread, sent);
}

TEST_CASE("a mailbox's max_bytes bounds all its senders together") {
  Pair pair;
  constexpr std::size_t kMaxBytes = 64 * KiB;
  constexpr std::size_t kSenders = 4;
  Number total = 0;
  std::atomic<Number> handled = 0;
  auto handler = pair.server.on<std::string>("texts", [&](Message<std::string>&) { ++handled; },
                                             {.max_bytes = kMaxBytes});
  std::array<Outbox<std::string>, kSenders> outboxes;
  for (auto& outbox : outboxes) {  // flowing traffic is what makes windows grow
    outbox = pair.endpoint.outbox<std::string>("texts");
    while (outbox.sent() < pair.thinned(2'000)) outbox.send(text_for(0));
    outbox.flush(pair.patience());
  }
  handler.pause();
  for (auto& outbox : outboxes) total += pair.saturate(outbox, text_for);
  // Each sender is entitled to its first window, and one message may overshoot.
  CHECK(metric(pair.server, "verbline_mailbox_bytes") <= kMaxBytes + kSenders * (kWindow + kTextBytes));
  CHECK(handled < total);
  handler.resume();
  CHECK(pair.eventually([&] { return handled == total; }));
}

TEST_CASE("back-pressure travels up a chain of handlers, and stops only the sender being handled") {
  Pair pair;
  Runtime sink = pair.runtime("sink");
  const auto listener = sink.listen(pair.fresh_address());
  auto mailbox = sink.mailbox<std::string>("texts", {.window_bytes = kWindow});
  auto onward = pair.server.connect(listener.address()).outbox<std::string>("texts");
  onward.send("so that the outbox knows its window");
  onward.flush(pair.patience());
  CHECK(mailbox.try_receive());
  std::atomic<Number> local = 0;
  const auto forward = [&](Message<std::string>& text) {
    text->empty() ? void(++local) : onward.send(*text);
  };
  const auto relay = pair.server.on<std::string>("relay", forward, {.window_bytes = kWindow});

  auto outbox = pair.endpoint.outbox<std::string>("relay");
  const Number sent = pair.saturate(outbox, text_for);
  CHECK(sent <= 2 * kTextsInFlight);
  pair.endpoint.outbox<std::string>("relay").send("");
  CHECK(pair.eventually([&] { return local == 1; }));
  check_texts(pair, mailbox, sent);
}

TEST_CASE("both sides may flood each other on the smallest pools") {
  const Setup smallest{[](Config& config) { config.max_pool_bytes = 1 * MiB; }};
  Pair pair(smallest, smallest);
  Feed out(pair.endpoint, pair.server, "out");
  Feed back(pair.accepted(), pair.client, "back");
  for (Number round = 0; round < pair.thinned(100); ++round) {
    out.send(300);
    back.send(300);
  }
  out.send(pair.thinned(10'000));
  out.check_all_arrive(pair);
  back.check_all_arrive(pair);
  CHECK(pair.endpoint.stats().recoveries == 0);
  CHECK(metric(pair.server, "verbline_messages_received_total") == static_cast<double>(out.arrived()));
  CHECK(metric(pair.server, "verbline_messages_sent_total") == static_cast<double>(back.arrived()));
}

TEST_CASE("outboxes past max_channels are refused, and a finished one makes room") {
  const Setup two_channels{[](Config& config) { config.max_channels = 2; }};
  bool limit_here = false;
  SUBCASE("the sender's limit") { limit_here = true; }
  SUBCASE("the receiver's limit") {}
  Pair pair(limit_here ? Setup{} : two_channels, limit_here ? two_channels : Setup{});
  auto mailbox = pair.server.mailbox<Number>("numbers");
  const auto open_and_send = [&] {
    auto outbox = pair.endpoint.outbox<Number>("numbers");
    outbox.send(1);
    outbox.flush(pair.patience());
    return outbox;
  };
  auto first = open_and_send();
  const auto second = open_and_send();
  const Failure failure = thrown(open_and_send);
  CHECK(failure == Errc::out_of_memory);
  CHECK(failure.mentions("max_channels"));

  first = {};
  CHECK(mailbox.drain([](Message<Number>&) {}) == 2);
  CHECK(pair.eventually([&] { return !thrown(open_and_send).error; }));
}

TEST_CASE("with threads = 0, calls that wait drive the loop and handlers run inside poll") {
  Pair pair({}, {[](Config& config) { config.threads = 0; }});
  Feed out(pair.endpoint, pair.server, "out");
  out.send(pair.thinned(20'000));
  out.check_all_arrive(pair);

  Number last = 0;
  const auto handler = pair.client.on<Number>("handled", [&](Message<Number>& message) { last = *message; });
  auto mailbox = pair.client.mailbox<Number>("received");
  pair.accepted().outbox<Number>("received").send(1);
  CHECK(*mailbox.receive(pair.patience()) == 1);
  pair.accepted().outbox<Number>("handled").send(2);
  pair.sleep(pair.moment());
  CHECK(last == 0);
  CHECK(pair.eventually([&] { return last == 2; }, &pair.client));
  CHECK(pair.eventually([&] { return pair.client.poll() == 0; }));

  pair.client.shutdown(pair.patience());
  CHECK(pair.endpoint.state() == State::closed);
  CHECK_FAILS(Errc::bad_config, pair.server.poll());
  CHECK_FAILS(Errc::bad_config, pair.server.fd());
}

TEST_CASE("with threads = 0, the first send after a poll leaves at once") {
  Pair pair({}, {[](Config& config) { config.threads = 0; }});
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  outbox.send(1);
  outbox.flush(pair.patience());
  CHECK(*mailbox.receive(pair.patience()) == 1);
  pair.client.poll(pair.moment());
  outbox.send(2);
  CHECK(*mailbox.receive(pair.patience()) == 2);
}

}  // namespace
}  // namespace verbline::test

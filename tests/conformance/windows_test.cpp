// How a mailbox shares its max_bytes among senders that come, go, idle and compete.
#include <map>

#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t kRowBytes = 1000;
constexpr std::size_t kRowCost = kRowBytes + 20;
constexpr std::size_t kFirstWindow = 16 * KiB;

void send_rows(Outbox<std::string>& outbox, Number count) {
  for (; count != 0; --count) outbox.send(pattern(kRowBytes));
}

void receive_rows(World& world, Mailbox<std::string>& mailbox, Number count) {
  for (; count != 0; --count) REQUIRE(mailbox.receive(world.patience()));
}

TEST_CASE(
    "senders that come and go cannot overfill an unread mailbox, and the next is let in as it is read") {
  constexpr std::size_t kMaxBytes = 64 * KiB;
  constexpr Number kRows = 12;
  constexpr Number kVisitsThatFit = kMaxBytes / (kRows * kRowCost) + 1;
  Pair pair;
  auto mailbox = pair.server.mailbox<std::string>("jobs", {.max_bytes = kMaxBytes});
  for (Number visit = 0; visit < kVisitsThatFit; ++visit) {
    const Endpoint visitor = pair.client.connect(pair.address);
    auto outbox = visitor.outbox<std::string>("jobs");
    send_rows(outbox, kRows);
    visitor.close(pair.patience());
    REQUIRE(pair.reaches(visitor, State::closed));
  }
  auto late = pair.endpoint.outbox<std::string>("jobs");
  send_rows(late, kRows);
  pair.check_alive();
  CHECK_FAILS(Errc::timed_out, late.flush(pair.moment()));
  CHECK(metric(pair.server, "verbline_mailbox_bytes") <= kMaxBytes + kFirstWindow);

  receive_rows(pair, mailbox, kRows);
  late.flush(pair.patience());
  receive_rows(pair, mailbox, kVisitsThatFit * kRows);
}

TEST_CASE("a lone sender gets all of window_bytes with nothing read") {
  Pair pair;
  const auto mailbox = pair.server.mailbox<std::string>("rows");
  auto outbox = pair.endpoint.outbox<std::string>("rows");
  send_rows(outbox, 256 * KiB / kRowCost);
  CHECK_NOTHROW(outbox.flush(pair.patience()));
}

TEST_CASE("an unread mailbox takes many windows of large messages, whether they are pushed or fetched") {
  Pair pair;
  auto mailbox = pair.server.mailbox<std::string>("rows");
  auto outbox = pair.endpoint.outbox<std::string>("rows");
  for (int count = 0; count < 40; ++count) {
    outbox.send(pattern(40 * KiB));
    outbox.flush(pair.patience());
  }
  receive_rows(pair, mailbox, 40);
}

TEST_CASE("a service that answers only once it has a batch of requests gets them all") {
  constexpr std::size_t kBatch = 8;
  std::size_t request_bytes = 4000;
  SUBCASE("small ones") {}
  SUBCASE("large ones") { request_bytes = 100 * KiB; }
  Pair pair;
  std::vector<Request<std::string, Number>> batch;
  const auto service = pair.server.serve<std::string, Number>("infer", [&](auto& request) {
    batch.push_back(std::move(request));
    if (batch.size() < kBatch) return;
    for (auto& held : batch) held.reply(held->size());
  });
  const auto caller = pair.endpoint.caller<std::string, Number>("infer");
  const auto answered = std::make_shared<std::atomic<Number>>();
  for (std::size_t call = 0; call < kBatch; ++call) {
    const auto count = [answered](Message<Number>& reply) { *answered += reply ? 1U : 0U; };
    REQUIRE(caller.try_call(pattern(request_bytes), forever, count) == SendResult::sent);
  }
  CHECK(pair.eventually([&] { return *answered == kBatch; }));
}

TEST_CASE("senders that have gone idle give their windows to a later one, and can be busy again") {
  constexpr std::size_t kWindow = 128 * KiB;
  constexpr Number kRows = kWindow / kRowCost;
  Pair pair;
  auto mailbox =
      pair.server.mailbox<std::string>("rows", {.window_bytes = kWindow, .max_bytes = 2 * kWindow});
  std::array<Outbox<std::string>, 4> outboxes;
  for (int round = 0; round < 2; ++round) {
    for (auto& outbox : outboxes) {
      if (round == 0) outbox = pair.endpoint.outbox<std::string>("rows");
      send_rows(outbox, kRows);
      REQUIRE_NOTHROW(outbox.flush(pair.patience()));
      receive_rows(pair, mailbox, kRows);
    }
  }
}

TEST_CASE("a sender that is busy later gets a fair window beside one that took all the room") {
  constexpr std::size_t kRoom = 256 * KiB;
  Pair pair;
  auto mailbox = pair.server.mailbox<std::string>("rows", {.window_bytes = 2 * kRoom, .max_bytes = kRoom});
  std::array outboxes{pair.endpoint.outbox<std::string>("rows"), pair.endpoint.outbox<std::string>("rows")};
  const auto row = [](Number /*number*/) { return pattern(kRowBytes); };
  for (auto& outbox : outboxes) pair.saturate(outbox, row);
  REQUIRE(outboxes[1].confirmed() * kRowBytes <= 2 * kFirstWindow);

  // The first sender's rows are the oldest, so only they are read.
  receive_rows(pair, mailbox, kRoom / kRowCost * 3 / 4);
  CHECK(pair.eventually([&] { return outboxes[1].confirmed() * kRowCost >= kRoom / 4; }));
}

TEST_CASE("senders of large messages share a slow mailbox by bytes") {
  constexpr std::array<std::size_t, 3> kSizes{40 * KiB, 41 * KiB, 120 * KiB};
  constexpr std::size_t kRead = 2 * MiB;
  Pair pair;
  auto mailbox = pair.server.mailbox<Buffer>("blocks", {.max_bytes = 128 * KiB});
  std::vector<Outbox<Buffer>> outboxes;
  for (const std::size_t size : kSizes) {
    const Buffer block = patterned_buffer(pair.client, size);
    outboxes.push_back(pair.endpoint.outbox<Buffer>("blocks"));
    while (outboxes.back().sent() * size < kRead) outboxes.back().send(block);
  }
  const auto announced = [&] { return pair.endpoint.stats().messages_sent >= 4 * kSizes.size(); };
  REQUIRE(pair.eventually(announced));
  std::map<std::size_t, std::size_t> bytes;
  for (std::size_t read = 0; read < kRead;) {
    pair.check_alive();  // a round trip, in which whoever was served can ask again
    const std::size_t size = mailbox.receive(pair.patience())->size();
    bytes[size] += size;
    read += size;
  }
  for (const std::size_t size : kSizes) CHECK(bytes[size] >= kRead / kSizes.size() / 2);
}

TEST_CASE("small and large messages together stay within max_bytes") {
  constexpr std::size_t kMaxBytes = 256 * KiB;
  constexpr std::size_t kBlockBytes = 40 * KiB;
  Pair pair;
  const auto mailbox = pair.server.mailbox<std::string>("mixed", {.max_bytes = kMaxBytes});
  auto small = pair.endpoint.outbox<std::string>("mixed");
  pair.saturate(small, [](Number /*number*/) { return pattern(kRowBytes); });
  auto large = pair.endpoint.outbox<std::string>("mixed", {.max_bytes = 2 * kMaxBytes});
  pair.saturate(large, [](Number /*number*/) { return pattern(kBlockBytes); });
  CHECK(metric(pair.server, "verbline_mailbox_bytes") <= kMaxBytes + 2 * kFirstWindow + kBlockBytes);
}

TEST_CASE("a sender that a full outbox has paused cannot escape that by opening new outboxes") {
  constexpr Number kMessages = 40;
  Pair pair;
  auto onward = pair.accepted().outbox<std::string>("rows", {.max_bytes = 1});
  Sequence handled;
  auto handler = pair.server.on<Number>("relay", [&](Message<Number>& number) {
    onward.send(pattern(kRowBytes));
    handled.note(*number);
  });
  for (Number number = 0; number < kMessages; ++number) {
    auto outbox = pair.endpoint.outbox<Number>("relay");
    outbox.send(number);
    outbox.flush(pair.patience());
  }
  CHECK(handled.count() <= 3);
  Mailbox<std::string> rows;
  SUBCASE("until there is room") { rows = pair.client.mailbox<std::string>("rows"); }
  SUBCASE("until the handler is destroyed") { handler = {}; }
  CHECK(pair.eventually([&] { return handled.count() == kMessages; }));
  CHECK(handled.faults() == 0);
}

TEST_CASE("a handler that sends past max_bytes has all its messages taken, with one warning") {
  constexpr Number kRows = 200;
  Pair pair;
  auto mailbox = pair.client.mailbox<std::string>("rows");
  auto onward = pair.accepted().outbox<std::string>("rows", {.max_bytes = 32 * KiB});
  const auto handler =
      pair.server.on<Number>("burst", [&](Message<Number>& count) { send_rows(onward, *count); });
  auto bursts = pair.endpoint.outbox<Number>("burst");
  bursts.send(2);
  receive_rows(pair, mailbox, 2);
  CHECK(pair.logged("try_send") == 0);
  bursts.send(kRows);
  receive_rows(pair, mailbox, kRows);
  pair.server.shutdown(0s);  // which writes the counts of repeated lines
  CHECK(pair.logged("past OutboxOptions::max_bytes") == 1);
  CHECK(pair.logged("try_send") == 1);
}

}  // namespace
}  // namespace verbline::test

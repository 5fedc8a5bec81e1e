// Bytes that are written where they are sent from, and read where they land.
#include <stdexcept>

#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

// A class may hold a Message before its type is known to be a message type.
struct Early {
  std::string text;
};
struct HoldsEarly {
  Message<Early> message;
  Request<Early, Early> request;
};

}  // namespace
}  // namespace verbline::test

template <>
struct verbline::Codec<verbline::test::Early> {
  static std::string_view name() { return "test.Early"; }
  static std::size_t size(const test::Early& early) { return early.text.size(); }
  static void encode(const test::Early& early, std::span<std::byte> room) {
    std::ranges::copy(detail::bytes_of(early.text), room.begin());
  }
  static std::optional<test::Early> decode(std::span<const std::byte> bytes) {
    return test::Early{std::string(detail::chars_of(bytes))};
  }
};

namespace verbline::test {
namespace {

constexpr std::array<std::size_t, 8> kViewSizes{0, 1, 300, 5000, 20 * KiB, 32 * KiB, 32 * KiB + 1, 200 * KiB};

template <class Text>
struct Lines {
  static constexpr std::string_view message_name = "test.Lines";
  Text title;
  std::vector<Text> lines;
  std::optional<std::array<Text, 2>> footer;
};

auto filling_with(std::string text) {
  return [text = std::move(text)](std::span<std::byte> room) {
    REQUIRE(room.size() == text.size());
    std::ranges::copy(detail::bytes_of(text), room.begin());
  };
}

// Overwrites the frames and blocks that earlier messages arrived in.
void send_noise(Pair& pair, const std::string& mailbox) {
  auto outbox = pair.endpoint.outbox<std::string>(mailbox);
  for (int count = 0; count < 100; ++count) outbox.send(std::string(8 * KiB, 'n'));
  outbox.flush(pair.patience());
}

TEST_CASE("a Codec may be declared after a class that holds its messages") {
  Pair pair;
  pair.endpoint.outbox<Early>("early").send({"text"});
  const HoldsEarly holder{pair.server.mailbox<Early>("early").receive(pair.patience()), {}};
  CHECK(holder.message->text == "text");
}

TEST_CASE("each end chooses between std::string and std::string_view") {
  Pair pair;
  auto views = pair.server.mailbox<std::string_view>("views");
  auto strings = pair.server.mailbox<std::string>("strings");
  auto to_views = pair.endpoint.outbox<std::string>("views");
  auto to_strings = pair.endpoint.outbox<std::string_view>("strings");
  for (const std::size_t size : kViewSizes) {
    to_views.send(pattern(size, 1));
    to_strings.send(pattern(size, 2));
    CHECK(has_pattern(*views.receive(pair.patience()), size, 1));
    CHECK(has_pattern(*strings.receive(pair.patience()), size, 2));
  }
}

TEST_CASE("views in maps, variants, tuples and arrays follow their Message") {
  struct Notes {
    std::map<int, std::string_view> numbered;
    std::variant<int, std::pair<const std::string_view, int>> choice;
    std::string_view row[2];
  };
  Pair pair;
  auto mailbox = pair.server.mailbox<Notes>("notes");
  auto outbox = pair.endpoint.outbox<Notes>("notes");
  outbox.send({{{1, "one"}}, std::pair<const std::string_view, int>("two", 2), {"", "three"}});
  const auto notes = mailbox.receive(pair.patience());
  // A kept message has one copy of its bytes, so each view lies at its offset in the encoding.
  const auto kept = [&](Message<Notes>& message) {
    const Message<Notes> copy = message;
    const char* const first = copy->numbered.at(1).data();
    return first != message->numbered.at(1).data() && std::get<1>(copy->choice).first.data() == first + 5 &&
           copy->row[1].data() == first + 14;
  };
  CHECK(notes->row[1] == "three");
  std::atomic<int> verdict = 0;
  const auto handler =
      pair.server.on<Notes>("lent", [&](Message<Notes>& message) { verdict = kept(message) ? 1 : -1; });
  pair.endpoint.outbox<Notes>("lent").send(*notes);
  REQUIRE(pair.eventually([&] { return verdict != 0; }));
  CHECK(verdict == 1);
}

TEST_CASE("a view is lent to its handler, and a Message that is moved or copied has bytes of its own") {
  using Line = Message<std::string_view>;
  Collected<std::pair<Line, Line>> kept;
  {
    Pair pair;
    std::atomic<Number> shared_with_the_frame = 0;
    const auto handler = pair.server.on<std::string_view>("lines", [&](Line& line) {
      if (kept.size() == kViewSizes.size()) return;
      const char* lent = line->data();
      Line copy = line;
      Line moved;
      moved = std::move(line);
      if (!copy->empty() && (copy->data() == lent || moved->data() == lent)) ++shared_with_the_frame;
      kept.add({std::move(copy), std::move(moved)});
    });
    auto outbox = pair.endpoint.outbox<std::string_view>("lines");
    for (const std::size_t size : kViewSizes) outbox.send(pattern(size, size));
    outbox.flush(pair.patience());
    send_noise(pair, "lines");
    CHECK(shared_with_the_frame == 0);
  }
  const auto all = kept.take();
  REQUIRE(all.size() == kViewSizes.size());
  for (std::size_t at = 0; at < all.size(); ++at) {
    CHECK(has_pattern(*all[at].first, kViewSizes[at], kViewSizes[at]));
    CHECK(has_pattern(*all[at].second, kViewSizes[at], kViewSizes[at]));
  }
}

TEST_CASE("views inside a kept request or reply stay whole") {
  using Viewed = Lines<std::string_view>;
  Pair pair;
  Collected<Request<Viewed, Viewed>> held;
  const auto service =
      pair.server.serve<Viewed, Viewed>("lines", [&](auto& request) { held.add(std::move(request)); });
  const auto sink = pair.server.on<std::string_view>("noise", [](auto& /*line*/) {});
  Collected<Message<Viewed>> replies;
  const Lines<std::string> sent{pattern(100), {pattern(3000, 1), "", "c"}, {{"left", "right"}}};
  const auto caller = pair.endpoint.caller<Lines<std::string>, Viewed>("lines");
  REQUIRE(caller.try_call(sent, forever, [&](auto& reply) { replies.add(std::move(reply)); }) ==
          SendResult::sent);
  REQUIRE(pair.eventually([&] { return held.size() == 1; }));
  send_noise(pair, "noise");
  for (auto& request : held.take()) request.reply(*request);
  REQUIRE(pair.eventually([&] { return replies.size() == 1; }));
  pair.client.shutdown(pair.patience());

  const Message<Viewed> reply = replies.take().front();
  CHECK(has_pattern(reply->title, 100));
  CHECK(std::ranges::equal(reply->lines, sent.lines));
  CHECK(std::ranges::equal(reply->footer.value(), sent.footer.value()));
}

TEST_CASE("send_in_place sends what its function wrote, and nothing if that throws") {
  Pair pair;
  auto mailbox = pair.server.mailbox<std::string>("texts");
  auto outbox = pair.endpoint.outbox<std::string_view>("texts");
  const auto failing = [](std::span<std::byte> room) {
    std::ranges::fill(room, std::byte{1});
    throw std::domain_error("no");
  };
  for (const std::size_t size : kViewSizes) {
    CHECK_THROWS_AS(outbox.send_in_place(size, failing), std::domain_error);
    outbox.send_in_place(size, filling_with(pattern(size, size)));
    CHECK(has_pattern(*mailbox.receive(pair.patience()), size, size));
  }
  CHECK(outbox.sent() == kViewSizes.size());
  CHECK_FAILS(Errc::too_large, outbox.send_in_place(SIZE_MAX, failing));
}

TEST_CASE("try_send_in_place leaves its function alone when the outbox is full or closed") {
  Pair pair;
  const auto mailbox = pair.server.mailbox<std::string>("texts", {.window_bytes = 1 * KiB});
  auto outbox = pair.endpoint.outbox<std::string>("texts");
  CHECK(outbox.try_send_in_place(3, filling_with("one")) == SendResult::sent);
  pair.saturate(outbox, [](Number) { return pattern(100); });
  int fills = 0;
  const auto count = [&](std::span<std::byte> /*room*/) { ++fills; };
  CHECK(outbox.try_send_in_place(100, count) == SendResult::full);
  pair.endpoint.close(0s);
  CHECK(outbox.try_send_in_place(100, count) == SendResult::closed);
  CHECK(Outbox<std::string>().try_send_in_place(100, count) == SendResult::closed);
  CHECK(fills == 0);
}

// A lone answer may leave from the application's own bytes, so a replay must not come from those.
TEST_CASE("a handler may overwrite what it has just sent, whatever becomes of the link") {
  constexpr std::size_t kSize = 3000;
  Pair pair;
  const Number rounds = pair.thinned(500);
  const auto answer = [&pair](Endpoint peer, const std::string& to, Sequence& seen, Number last) {
    return [&pair, &seen, last, bytes = std::string(),
            outbox = peer.outbox<std::string_view>(to)](Message<std::string_view>& ball) mutable {
      seen.note(seen.count(), has_pattern(*ball, kSize, seen.count()));
      if (seen.count() == last) return;
      bytes = pattern(kSize, seen.count() - (last == 0 ? 1 : 0));
      if (seen.count() % 25 == 0) pair.endpoint.replace_link();
      outbox.send(bytes);
      std::ranges::fill(bytes, 'x');
    };
  };
  Sequence at_server;
  Sequence at_client;
  const auto server = pair.server.on<std::string_view>("ping", answer(pair.accepted(), "pong", at_server, 0));
  const auto client =
      pair.client.on<std::string_view>("pong", answer(pair.endpoint, "ping", at_client, rounds));
  pair.endpoint.outbox<std::string>("ping").send(pattern(kSize, 0));
  REQUIRE(pair.eventually([&] { return at_client.count() == rounds; }));
  CHECK(at_server.faults() + at_client.faults() == 0);
  CHECK(pair.endpoint.stats().recoveries > 0);
}

}  // namespace
}  // namespace verbline::test

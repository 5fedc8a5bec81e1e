// Mistakes and limits that must not pass in silence.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

// Its Codec gives a size that differs by `drift` each time.
struct Fickle {
  mutable std::ptrdiff_t bytes = 0;
  std::ptrdiff_t drift = 0;
};

struct Touchy {
  static constexpr std::string_view message_name = "test.Touchy";
  static inline std::atomic<bool> throws{false};
  Touchy() {
    if (throws) throw std::runtime_error("not now");
  }
  Number number = 0;
  static constexpr auto message_fields = std::tuple{&Touchy::number};
};

}  // namespace
}  // namespace verbline::test

template <>
struct verbline::Codec<verbline::test::Fickle> {
  static std::string_view name() { return "test.Fickle"; }
  static std::size_t size(const test::Fickle& value) { return value.bytes += value.drift; }
  static void encode(const test::Fickle& /*value*/, std::span<std::byte> room) {
    std::fill(room.begin(), room.end(), std::byte{1});
  }
  static std::optional<test::Fickle> decode(std::span<const std::byte> bytes) {
    return test::Fickle{std::ssize(bytes)};
  }
};

namespace verbline::test {
namespace {

TEST_CASE("a Codec whose size changes during a send throws, and nothing of that message is sent") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Fickle>("fickle");
  auto outbox = pair.endpoint.outbox<Fickle>("fickle");
  for (const Fickle& value : {Fickle{10, 1}, Fickle{10, -1}, Fickle{10, 50'000}, Fickle{90'000, -1}}) {
    CHECK_FAILS(Errc::malformed, outbox.send(value));
    outbox.send({7, 0});
    CHECK(mailbox.receive(pair.patience())->bytes == 7);
  }
}

TEST_CASE("a message whose constructor throws while it is decoded still ends its call") {
  Pair pair;
  const Touchy reply;
  const auto service = pair.server.serve<Number, Touchy>("touchy", [&](auto& /*request*/) { return reply; });
  Touchy::throws = true;
  const Failure failure =
      thrown([&] { pair.endpoint.caller<Number, Touchy>("touchy").call(0, pair.patience()); });
  Touchy::throws = false;
  CHECK(failure == Errc::malformed);
}

TEST_CASE("a runtime cannot be polled from beneath its own handler") {
  const Setup polled{[](Config& config) { config.threads = 0; }};
  Pair pair(polled, polled);
  std::optional<Failure> nested;
  const auto outer = pair.server.on<Number>("outer", [&](Message<Number>& /*message*/) {
    pair.client.post(0, [&] { nested = thrown([&] { pair.server.poll(); }); });
    pair.client.poll();
  });
  pair.endpoint.outbox<Number>("outer").send(0);
  const auto found = [&] {
    pair.client.poll();
    return nested.has_value();
  };
  CHECK(pair.eventually(found, &pair.server));
  CHECK(nested.value_or(Failure(std::nullopt)) == Errc::would_deadlock);
}

TEST_CASE("shutdown returns when a handler holds the last reference to its runtime") {
  World world;
  auto runtime = std::make_shared<Runtime>(world.runtime("owned"));
  const std::weak_ptr<Runtime> weak = runtime;
  const auto handler = runtime->on<Number>("numbers", [runtime](Message<Number>&) {});
  Runtime& borrowed = *std::exchange(runtime, nullptr);
  borrowed.shutdown();
  CHECK(weak.expired());
}

using Pages = std::vector<std::optional<std::array<char, 4096>>>;

TEST_CASE("a wrong type is logged once on each side, with both types") {
  Pair pair;
  const auto mailbox = pair.server.mailbox<double>("prices");
  (void)pair.endpoint.outbox<float>("prices").try_send(1.5F);  // it may have been refused already
  CHECK(pair.eventually([&] { return pair.logged("\"prices\" takes float64, not float32") == 2; }));
  CHECK(pair.logged("refused a sender") == 1);
}

TEST_CASE("a wrong name is logged once on each side, and only the mailbox's side sees the nearest names") {
  Pair pair({}, {[](Config& config) { config.connect_timeout = 1s; }});
  pair.connect_despite_short_timeout();
  const auto mailbox = pair.server.mailbox<Number>("prices");
  const auto other = pair.server.mailbox<Number>("orders");
  pair.endpoint.outbox<Number>("price").send(1);
  CHECK(pair.eventually([&] { return pair.logged("no mailbox \"price\"") == 2; }));
  CHECK(pair.logged(R"(the nearest names are "prices", "orders")") == 1);
}

TEST_CASE("a wrong name is logged also when the sender leaves before the verdict") {
  Pair pair;
  pair.endpoint.outbox<Number>("price").send(1);
  pair.check_alive();
  pair.endpoint.close(0s);
  CHECK(pair.eventually([&] { return pair.logged("send to \"price\"") == 1; }));
  pair.server.shutdown(0s);
  CHECK(pair.logged("no mailbox \"price\"") == 1);
}

TEST_CASE("a message that is dropped for being over the peer's limit is logged") {
  Pair pair({[](Config& config) { config.max_message_bytes = 100; }});
  const auto mailbox = pair.server.mailbox<std::string>("texts");
  pair.endpoint.outbox<std::string>("texts").send(pattern(101));
  CHECK(pair.eventually([&] { return pair.logged("send to \"texts\": a message has 101 bytes") == 1; }));
}

TEST_CASE("what a service's handler returns is the reply, unless it has answered or kept the request") {
  Pair pair;
  Collected<Request<Number, Number>> kept;
  const auto service = pair.server.serve<Number, Number>("double", [&](Request<Number, Number>& request) {
    const Number number = *request;
    if (number == 1) request.reply(7);
    if (number == 2) request.fail("no");
    if (number == 3) kept.add(std::move(request));
    return 2 * number;
  });
  const auto caller = pair.endpoint.caller<Number, Number>("double");
  CHECK(caller.call(21, pair.patience()) == 42);
  CHECK(caller.call(1, pair.patience()) == 7);
  CHECK_FAILS(Errc::remote_error, caller.call(2, pair.patience()));
  std::atomic<Number> late = 0;
  REQUIRE(caller.try_call(3, forever, [&](Message<Number>& reply) { late = *reply; }) == SendResult::sent);
  REQUIRE(pair.eventually([&] { return kept.size() == 1; }));
  kept.take().at(0).reply(9);
  CHECK(pair.eventually([&] { return late == 9; }));

  const auto names = pair.server.serve<Number, std::string>("name", [](auto& /*request*/) { return "ada"; });
  CHECK(pair.endpoint.caller<Number, std::string>("name").call(0, pair.patience()) == "ada");
}

TEST_CASE("a message that would decode past max_decoded_bytes is refused alone") {
  Setup limited{[](Config& config) { config.max_message_bytes = 64 * KiB; }};
  SUBCASE("by default 8 x max_message_bytes") {}
  SUBCASE("as set") {
    limited.tweak = [](Config& config) { config.max_decoded_bytes = 512 * KiB; };
  }
  Pair pair(limited, limited);
  auto mailbox = pair.server.mailbox<Pages>("pages");
  auto outbox = pair.endpoint.outbox<Pages>("pages");
  outbox.send(Pages(128));
  outbox.send(Pages(127));
  const Failure refused = mailbox.receive(pair.patience());
  CHECK(refused == Errc::malformed);
  CHECK(refused.mentions("Config::max_decoded_bytes, 512 KiB"));
  CHECK(mailbox.receive(pair.patience())->size() == 127);

  auto buffers = pair.server.mailbox<std::vector<Buffer>>("buffers");
  pair.endpoint.outbox<std::vector<Buffer>>("buffers").send(std::vector(8 * KiB, pair.client.allocate(1)));
  CHECK(Failure(buffers.receive(pair.patience())).mentions("max_decoded_bytes"));

  const auto service = pair.server.serve<Pages, Pages>("more", [](auto& /*request*/) { return Pages(128); });
  const auto caller = pair.endpoint.caller<Pages, Pages>("more");
  const Failure request = thrown([&] { caller.call(Pages(128), pair.patience()); });
  CHECK(request.mentions("max_decoded_bytes"));
  CHECK(!request.may_have_run());
  Collected<Failure> replies;
  REQUIRE(caller.try_call({}, forever, [&](Message<Pages>& reply) { replies.add(reply); }) ==
          SendResult::sent);
  REQUIRE(pair.eventually([&] { return replies.size() == 1; }));
  CHECK(replies.items()[0].mentions("max_decoded_bytes"));
  CHECK(replies.items()[0].may_have_run());
}

TEST_CASE(
    "why_closed has the cause as soon as try_send says closed, and error only once confirmed is final") {
  Pair pair;
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  outbox.send(1);
  CHECK(!outbox.why_closed());
  pair.endpoint.close(pair.patience());
  CHECK(outbox.try_send(2) == SendResult::closed);
  CHECK(Failure(outbox.why_closed()) == Errc::closed);
  CHECK(!outbox.error());

  const auto mailbox = pair.server.mailbox<Number>("numbers");
  CHECK(pair.failure_of(outbox) == Errc::closed);
  CHECK(outbox.confirmed() == 1);
  CHECK(Failure(Outbox<Number>().why_closed()) == Errc::closed);
}

}  // namespace
}  // namespace verbline::test

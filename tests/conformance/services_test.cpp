// What a service is given to work on: how much at once, and only while its callers still wait.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

using Held = Request<std::string, Number>;

TEST_CASE_FIXTURE(Pair, "a service that keeps its requests gets them all at once, up to its max_bytes") {
  constexpr Number kCalls = 64;
  std::size_t max_bytes = 0;
  SUBCASE("with room for all") { max_bytes = MailboxOptions().max_bytes; }
  SUBCASE("with room for a third") { max_bytes = 600 * KiB; }
  Collected<Held> held;
  const auto service = server.serve<std::string, Number>(
      "infer", [&](Held& request) { held.add(std::move(request)); }, {.max_bytes = max_bytes});
  const auto caller = endpoint.caller<std::string, Number>("infer");
  const std::size_t expected = std::min<std::size_t>(kCalls, max_bytes / (30 * KiB));
  Number started = 0;
  CHECK(eventually([&] {
    while (started < kCalls &&
           caller.try_call(pattern(30 * KiB), forever, [](auto& /*reply*/) {}) == SendResult::sent)
      ++started;
    return held.size() >= expected;
  }));
  sleep(moment());
  CHECK(held.size() <= expected + 2);
}

TEST_CASE_FIXTURE(Pair, "the metadata of unanswered requests counts against a service's window") {
  std::size_t window = 0;
  SUBCASE("wide") { window = 128 * KiB; }
  SUBCASE("narrower than one call's metadata") { window = KiB; }
  Collected<Held> held;
  const auto service = server.serve<std::string, Number>(
      "slow", [&](Held& request) { held.add(std::move(request)); }, {.window_bytes = window});
  const auto caller = endpoint.caller<std::string, Number>("slow");
  const CallOptions options{.metadata = {{"baggage", pattern(8000)}}};
  Number started = 0;
  std::atomic<Number> answered{0};
  REQUIRE(eventually([&] {
    const Number before = started;
    while (started < 200 && caller.try_call(pattern(500), options,
                                            [&](auto& reply) { answered += *reply; }) == SendResult::sent)
      ++started;
    sleep(moment());
    return held.size() != 0 && started == before;
  }));
  CHECK(held.size() * 8000 <= window + 2 * 8000);
  CHECK(eventually([&] {
    for (Held& request : held.take()) request.reply(request.metadata() == options.metadata ? 1 : 0);
    return answered == started;
  }));
}

TEST_CASE_FIXTURE(Pair, "a call that expires while it waits for its handler does not run") {
  std::atomic<int> ran{0};
  auto service = server.serve<Number, void>("work", [&](auto& /*request*/) { ++ran; });
  const auto caller = endpoint.caller<Number, void>("work");
  caller.call(0, patience());
  service.pause();
  CHECK_FAILS(Errc::timed_out, caller.call(1, moment()));
  sleep(moment());
  service.resume();
  caller.call(2, patience());
  CHECK(ran == 2);
}

TEST_CASE_FIXTURE(Pair,
                  "a very large request keeps its place and its metadata while another thread decodes it") {
  const std::size_t size = 9 * MiB;
  Collected<std::size_t> seen;
  const auto service = server.serve<std::string, Number>("store", [&](Held& request) {
    seen.add(has_pattern(*request, request->size()) ? request->size() + request.metadata().size() : 0);
    return 0;
  });
  const auto caller = endpoint.caller<std::string, Number>("store");
  const CallOptions options{.metadata = {{"name", "snapshot"}}};
  REQUIRE(caller.try_call(pattern(size), options, [](auto& /*reply*/) {}) == SendResult::sent);
  caller.call(pattern(5), patience());
  CHECK((seen.items() == std::vector<std::size_t>{size + 1, 5}));
}

TEST_CASE_FIXTURE(Pair,
                  "a string or vector that is moved in arrives whole, and is kept when there is no room") {
  const std::size_t size = 2 * MiB + 3;
  const auto service =
      server.serve<std::string, std::string>("echo", [](auto& request) { return std::move(*request); });
  std::string text = pattern(size);
  CHECK(
      has_pattern(endpoint.caller<std::string, std::string>("echo").call(std::move(text), patience()), size));
  CHECK(text.capacity() < size);  // NOLINT(bugprone-use-after-move): it was taken over

  auto outbox = endpoint.outbox<std::vector<Number>>("vectors", {.max_bytes = 1});
  std::vector<Number> first(size / 8, 1);
  std::vector<Number> second(size / 8, 2);
  outbox.send(std::move(first));
  CHECK(outbox.try_send(std::move(second)) == SendResult::full);
  // NOLINTBEGIN(bugprone-use-after-move): that is what is tested
  CHECK(first.empty());
  REQUIRE(second.size() == size / 8);
  auto mailbox = server.mailbox<std::vector<Number>>("vectors");
  outbox.send(std::move(second));
  // NOLINTEND(bugprone-use-after-move)
  for (const Number value : {1, 2})
    CHECK((*mailbox.receive(patience()) == std::vector<Number>(size / 8, value)));
}

}  // namespace
}  // namespace verbline::test

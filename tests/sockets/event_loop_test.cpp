// A runtime without threads inside the host's own loop, which polls only when fd() is readable.
#include <thread>

#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

Setup no_threads() {
  return {[](Config& config) { config.threads = 0; }};
}

bool host_loop_reaches(Runtime& runtime, const std::function<bool()>& goal) {
  while (!goal()) {
    if (!becomes_readable(runtime.fd(), 30s)) return false;
    runtime.poll();
  }
  return true;
}

// A busy loop would never find the descriptor quiet.
void check_goes_quiet(Runtime& runtime) {
  int polls = 0;
  for (; polls < 50 && becomes_readable(runtime.fd(), 50ms); ++polls) runtime.poll();
  CHECK(polls < 50);
}

TEST_CASE(
    "fd() wakes a server for connects, requests, large messages and recoveries, and is otherwise quiet") {
  Pair pair(no_threads(), {}, each_transport());
  constexpr Number kCalls = 2'000;
  Number served = 0;
  const auto service = pair.server.serve<std::string, std::string>("echo", [&](auto& request) {
    request.reply(*request);
    ++served;
  });
  std::jthread caller([&] {
    const auto echo = pair.endpoint.caller<std::string, std::string>("echo");
    for (Number number = 0; number < kCalls; ++number) {
      if (number % 500 == 250) pair.endpoint.replace_link();
      const std::string text = pattern(number % 500 == 0 ? 2 * MiB : 10, number);
      CHECK_NOTHROW(CHECK((echo.call(text, pair.patience()) == text)));
    }
  });
  CHECK(host_loop_reaches(pair.server, [&] { return served == kCalls; }));
  check_goes_quiet(pair.server);
  caller.join();
}

TEST_CASE("fd() wakes the host for what it did between polls, and for timers") {
  Pair pair({}, no_threads(), each_transport());
  CHECK(host_loop_reaches(pair.client, [&] { return pair.endpoint.state() == State::connected; }));
  const auto handler = pair.server.on<Number>("numbers", [](Message<Number>&) {});
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  for (const Number burst : {1, 3, 1000}) {
    for (Number count = 0; count < burst; ++count) REQUIRE(outbox.try_send(count) == SendResult::sent);
    CHECK(host_loop_reaches(pair.client, [&] { return outbox.confirmed() == outbox.sent(); }));
    check_goes_quiet(pair.client);
  }

  std::optional<Error> failure;
  const auto note = [&](Message<Number>& reply) { failure = reply.error(); };
  REQUIRE(pair.endpoint.caller<Number, Number>("absent").try_call(1, pair.moment(), note) ==
          SendResult::sent);
  REQUIRE(host_loop_reaches(pair.client, [&] { return failure.has_value(); }));
  CHECK(Failure(failure) == Errc::timed_out);

  pair.endpoint.replace_link();
  CHECK(host_loop_reaches(pair.client, [&] { return pair.endpoint.stats().recoveries == 1; }));
  check_goes_quiet(pair.client);
}

TEST_CASE("taking messages between polls frees a sender, through fd() alone") {
  Pair pair(no_threads(), {}, each_transport());
  auto mailbox = pair.server.mailbox<Number>("numbers", {.window_bytes = 1 * KiB});
  const std::jthread sender([&] {
    auto outbox = pair.endpoint.outbox<Number>("numbers");
    CHECK_NOTHROW(while (outbox.sent() < 20'000) outbox.send(outbox.sent()));
  });
  Sequence seen;
  CHECK(host_loop_reaches(pair.server, [&] {
    mailbox.drain([&](Message<Number>& message) { seen.note(*message); });
    return seen.count() == 20'000;
  }));
  CHECK(seen.faults() == 0);
  pair.client.shutdown(0s);
}

}  // namespace
}  // namespace verbline::test

// A thread that waits may borrow a loop from its progress thread. Nothing that the application sees may tell.
#include <set>
#include <thread>

#include "runtime/progress/lock_bias.hpp"
#include "tests/conformance/ordeals.hpp"
#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

// After so many calls by one thread, the loop stays reserved for it and the Caller's lock is biased to it.
constexpr Number kCallsUntilReserved = detail::LockBias::kRun;

// Blocking calls in quick succession are what makes a progress thread offer its loop.
struct Calling {
  void call(Number count) const {
    for (Number number = 0; number < count; ++number) REQUIRE(caller.call(number, pair.patience()) == number);
  }

  Pair pair{{}, {}, each_transport()};
  const Registration service = pair.server.serve<Number, Number>(
      "echo", [](Request<Number, Number>& request) { request.reply(*request); });
  const Caller<Number, Number> caller = pair.endpoint.caller<Number, Number>("echo");
};

TEST_CASE("no callback runs on a thread that has borrowed the loop") {
  std::atomic<int> ran = 0;
  std::atomic<int> ran_here = 0;
  const auto note = [&, here = std::this_thread::get_id()] {
    if (std::this_thread::get_id() == here) ++ran_here;
    ++ran;
  };
  Calling calling;
  Pair& pair = calling.pair;
  const auto kept = pair.server.mailbox<Number>("kept");
  auto outbox = pair.endpoint.outbox<Number>("kept");
  const auto other_caller = pair.endpoint.caller<Number, Number>("echo");
  const auto handler = pair.client.on<Number>("back", [&](Message<Number>&) { note(); });
  auto back = pair.accepted().outbox<Number>("back");
  const std::array<std::function<void()>, 4> causes{
      [&] { pair.client.post(0, note); },
      [&] {
        CHECK(other_caller.try_call(1, pair.patience(), [&](Message<Number>&) { note(); }) ==
              SendResult::sent);
      },
      [&] {
        outbox.on_confirmed([&](Number) { note(); });
        outbox.send(1);
      },
      [&] { back.send(1); }};
  for (const Number calls : {Number{200}, kCallsUntilReserved}) {
    for (const auto& cause : causes) {
      calling.call(calls);
      const int before = ran;
      cause();
      for (const Duration until = pair.now() + pair.patience(); ran == before && pair.now() < until;)
        calling.call(1);
      CHECK(ran > before);
    }
  }
  CHECK(ran_here == 0);
}

TEST_CASE("a loop that its borrower has left goes on working") {
  Calling calling;
  Pair& pair = calling.pair;
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  for (Number burst = 1, next = 0; burst <= 64; ++burst) {
    calling.call(30);
    for (Number index = 0; index < burst; ++index) outbox.send(next + index);
    for (Number index = 0; index < burst; ++index) REQUIRE(*mailbox.receive(pair.patience()) == next++);
    REQUIRE(pair.eventually([&] { return outbox.confirmed() == next; }));
  }
}

TEST_CASE("threads that take turns with one loop lose nothing, whatever each waits for") {
  constexpr Number kRounds = 1'500;
  Calling calling;
  Pair& pair = calling.pair;
  auto pings = pair.server.mailbox<Number>("pings");
  auto pongs = pair.client.mailbox<Number>("pongs");
  auto flushed = pair.server.mailbox<Number>("flushed");
  const auto now_and_then_rest = [](Number round, Number period) {
    if (round % period == 0) std::this_thread::sleep_for(round % 7 * 200us);
  };
  const auto run = [](auto work) { return std::jthread([work] { CHECK_NOTHROW(work()); }); };
  const Endpoint accepted = pair.accepted();
  const auto answerer = run([&] {
    auto outbox = accepted.outbox<Number>("pongs");
    for (Number round = 0; round < kRounds; ++round) outbox.send(*pings.receive(pair.patience()));
    outbox.flush(pair.patience());
  });
  const auto pinger = run([&] {
    auto outbox = pair.endpoint.outbox<Number>("pings");
    for (Number round = 0; round < kRounds; ++round) {
      outbox.send(round);
      CHECK(*pongs.receive(pair.patience()) == round);
      now_and_then_rest(round, 23);
    }
  });
  const auto flusher = run([&] {
    auto outbox = pair.endpoint.outbox<Number>("flushed");
    for (Number round = 0; round < kRounds; ++round) {
      outbox.send(round);
      outbox.flush(pair.patience());
      CHECK(*flushed.receive(pair.patience()) == round);
      now_and_then_rest(round, 17);
    }
  });
  for (Number round = 0; round < kRounds; ++round) {
    calling.call(2);
    if (round % 400 == 399) pair.endpoint.replace_link();
    now_and_then_rest(round, 29);
  }
}

TEST_CASE("threads that take lone messages from one mailbox get each once, also as their waits run out") {
  constexpr Number kMessages = 4'000;
  Pair pair{{}, {}, each_transport()};
  auto mailbox = pair.server.mailbox<Number>("numbers");
  std::atomic<Number> taken = 0;
  std::array<std::vector<Number>, 2> seen;
  {
    const auto read = [&](std::vector<Number>& numbers, Duration timeout, const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (const Message<Number> message = mailbox.receive(timeout)) {
          numbers.push_back(*message);
          ++taken;
        }
        if (timeout < 1ms) std::this_thread::sleep_for(300us);  // so that the other gets the loop
      }
    };
    const std::jthread hasty([&](const std::stop_token& stop) { read(seen[0], 20us, stop); });
    const std::jthread patient([&](const std::stop_token& stop) { read(seen[1], 20ms, stop); });
    auto outbox = pair.endpoint.outbox<Number>("numbers");
    for (Number number = 0; number < kMessages; ++number) {
      outbox.send(number);
      if (number % 5 != 0) outbox.flush(pair.patience());
      if (number % 1000 == 999) pair.endpoint.replace_link();
    }
    CHECK(pair.eventually([&] { return taken == kMessages; }));
  }
  CHECK(std::ranges::all_of(seen, std::ranges::is_sorted));
  std::set<Number> all(seen[0].begin(), seen[0].end());
  all.insert(seen[1].begin(), seen[1].end());
  CHECK(all.size() == kMessages);
}

TEST_CASE(
    "drain_in_place keeps the order, and leaves the rest when its visitor throws or closes the mailbox") {
  constexpr Number kMessages = 6'000;
  struct Refusal {};
  for (const unsigned threads : {0U, 1U}) {
    Pair pair{{[=](Config& config) { config.threads = threads; }}, {}, each_transport()};
    auto mailbox = pair.server.mailbox<Number>("numbers");
    auto silent = pair.server.mailbox<Number>("silent");
    auto outbox = pair.endpoint.outbox<Number>("numbers");
    const std::jthread sender([&] {
      thrown([&] {
        for (Number number = 0; number < 2 * kMessages; ++number) {
          outbox.send(number);
          if (number % 7 == 0) outbox.flush(pair.patience());
          if (number % 1000 == 999) pair.endpoint.replace_link();
        }
      });
    });
    Sequence seen;
    bool ran_in_the_loop = false;
    const auto visit = [&](Message<Number>& message) {
      seen.note(*message);
      if (!ran_in_the_loop) ran_in_the_loop = thrown([&] { silent.receive(1ns); }) == Errc::would_deadlock;
      if (*message == kMessages) mailbox.close();
      if (*message % 31 == 0) throw Refusal();
    };
    for (std::size_t taken = 1; taken != 0;) {
      try {
        taken = mailbox.drain_in_place(visit, pair.patience());
      } catch (const Refusal&) {  // the next call goes on after that message
      }
    }
    CHECK(pair.eventually([&] { return outbox.error().has_value(); }, threads == 0 ? &pair.server : nullptr));
    CHECK(seen.faults() == 0);
    CHECK(seen.count() > kMessages);
    CHECK(outbox.confirmed() == seen.count());
    if (threads == 0) CHECK(ran_in_the_loop);
  }
}

TEST_CASE("a visitor of drain_in_place may send into a full outbox, and nothing is lost") {
  constexpr Number kMessages = 600;
  for (const unsigned threads : {0U, 1U}) {
    Pair pair{{[=](Config& config) { config.threads = threads; }}, {}, each_transport()};
    auto mailbox = pair.server.mailbox<Number>("numbers");
    auto slow = pair.client.mailbox<std::string>("slow");
    auto outbox = pair.endpoint.outbox<Number>("numbers");
    Outbox<std::string> onward;
    Sequence seen;
    std::jthread others([&] {
      for (Number number = 0; number < kMessages; ++number) {
        outbox.send(number);
        if (number % 20 != 19) continue;
        for (int count = 0; count < 20; ++count) {
          const Message<std::string> message = slow.receive(pair.patience());
          if (message) seen.note(std::stoull(*message));
        }
      }
    });
    const auto pass_on = [&](Message<Number>& number) {
      if (*number == 0) onward = number.sender().outbox<std::string>("slow", {.max_bytes = 4 * KiB});
      onward.send(std::to_string(*number) + std::string(3 * KiB, ' '));
    };
    while (onward.sent() < kMessages) REQUIRE(mailbox.drain_in_place(pass_on, pair.patience()) != 0);
    onward.flush(pair.patience());
    others.join();
    CHECK(seen.count() == kMessages);
    CHECK(seen.faults() == 0);
  }
}

TEST_CASE("a visitor of drain_in_place that polls is not given later messages meanwhile") {
  Pair pair{{[](Config& config) { config.threads = 0; }}, {}, each_transport()};
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  const auto deliver = [&] {
    for (int count = 0; count < 3; ++count) outbox.send(outbox.sent());
    REQUIRE(pair.eventually([&] { return outbox.confirmed() == outbox.sent(); }, &pair.server));
  };
  deliver();
  Sequence seen;
  const auto visit = [&](Message<Number>& message) {
    seen.note(*message);
    if (*message == 0) deliver();
  };
  while (mailbox.drain_in_place(visit) != 0) continue;
  CHECK(seen.count() == 6);
  CHECK(seen.faults() == 0);
}

TEST_CASE(
    "a blocking call is stopped though its progress thread is held up, and its handler hears of that later") {
  Collected<Request<Number, Number>> kept;
  Pair pair{{}, {}, each_transport()};
  const auto service =
      pair.server.serve<Number, Number>("keep", [&](auto& request) { kept.add(std::move(request)); });
  std::stop_source stop;
  std::atomic<bool> has_returned = false;
  const std::jthread stopper([&] {
    while (kept.size() == 0 && !has_returned) std::this_thread::sleep_for(1ms);
    pair.client.post(0, [&] {
      stop.request_stop();
      has_returned.wait(false);
    });
  });
  const Failure failure = thrown([&] {
    pair.endpoint.caller<Number, Number>("keep").call(1,
                                                      {.timeout = pair.patience(), .stop = stop.get_token()});
  });
  has_returned = true;
  has_returned.notify_all();
  CHECK(failure == Errc::cancelled);
  const auto requests = kept.take();
  REQUIRE(requests.size() == 1);
  CHECK(pair.eventually([token = requests.front().stop_token()] { return token.stop_requested(); }));
  pair.client.shutdown();  // before what its task uses is gone
}

void check_borrower_is_woken(Number calls_before) {
  Calling calling;
  Pair& pair = calling.pair;
  auto empty = pair.client.mailbox<Number>("empty");
  const auto unanswered = pair.endpoint.caller<Number, Number>("absent");
  std::stop_source stop;
  const auto wait_until = [&](const std::function<void()>& wait, const std::function<void()>& end) {
    calling.call(calls_before);
    const std::jthread other([&] {
      std::this_thread::sleep_for(20ms);
      end();
    });
    const std::optional<Error> error = thrown(wait).error;
    REQUIRE(error.has_value());
    return error->code();
  };
  CHECK(wait_until([&] { unanswered.call(1, 40ms); }, [] {}) == Errc::timed_out);
  CHECK(wait_until([&] { *empty.receive(40ms); }, [] {}) == Errc::timed_out);
  CHECK(wait_until([&] { unanswered.call(1, {.timeout = forever, .stop = stop.get_token()}); },
                   [&] { stop.request_stop(); }) == Errc::cancelled);
  CHECK(wait_until([&] { *empty.receive(); }, [&] { empty.close(); }) == Errc::closed);
  CHECK(wait_until([&] { unanswered.call(1, forever); }, [&] { pair.client.shutdown(pair.moment()); }) !=
        Errc::timed_out);
}

TEST_CASE("a borrower that sleeps is woken by whatever ends its wait") { check_borrower_is_woken(200); }
TEST_CASE("so is one for which the loop is reserved") { check_borrower_is_woken(kCallsUntilReserved); }

TEST_CASE("a loop and a Caller that one thread has had to itself serve another at any moment") {
  constexpr int kIntrusions = 6;
  Calling calling;
  std::atomic<Number> calls = 0;
  const std::jthread favourite([&](const std::stop_token& stop) {
    for (Number number = 0; !stop.stop_requested(); calls = ++number)
      CHECK(calling.caller.call(number, calling.pair.patience()) == number);
  });
  for (int intrusion = 0; intrusion < kIntrusions; ++intrusion) {
    const Number enough = calls + kCallsUntilReserved;
    while (calls < enough) std::this_thread::sleep_for(1ms);
    if (intrusion % 3 == 2) calling.pair.endpoint.replace_link();
    calling.call(10);
  }
}

TEST_CASE("a reserved loop goes back to its progress thread when the borrower's thread ends") {
  Calling calling;
  Pair& pair = calling.pair;
  auto mailbox = pair.client.mailbox<Number>("back");
  auto back = pair.accepted().outbox<Number>("back");
  std::jthread([&] { calling.call(kCallsUntilReserved); }).join();
  back.send(1);
  CHECK_NOTHROW(back.flush(pair.patience()));
}

}  // namespace
}  // namespace verbline::test

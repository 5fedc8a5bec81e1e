// Request and reply.
#include <stdexcept>

#include "tests/conformance/tampering.hpp"

namespace verbline::test {
namespace {

using Question = Request<Number, Number>;

// A service that answers nothing by itself, and the outcomes of the calls made to it.
class Desk {
 public:
  Desk(const Setup& for_server = {}, const Setup& for_client = {}, MailboxOptions options = {})
      : pair(for_server, for_client),
        service(pair.server.serve<Number, Number>(
            "desk", [this](Question& question) { waiting.add(std::move(question)); }, std::move(options))),
        caller(pair.endpoint.caller<Number, Number>("desk")) {}

  SendResult ask(Number number, Duration timeout) {
    return caller.try_call(number, timeout,
                           [this](Message<Number>& reply) { outcomes.add(std::move(reply)); });
  }
  std::vector<Question> take_questions(std::size_t count) {
    REQUIRE(pair.eventually([&] { return waiting.size() >= count; }));
    return waiting.take();
  }
  Message<Number> take_outcome() {
    REQUIRE(pair.eventually([&] { return outcomes.size() > 0; }));
    auto all = outcomes.take();
    CHECK(all.size() == 1);
    return std::move(all.front());
  }

  Collected<Message<Number>> outcomes;
  Collected<Question> waiting;
  Pair pair;
  Registration service;
  Caller<Number, Number> caller;
};

TEST_CASE("a call returns its reply, whatever the size of either") {
  Pair pair;
  const auto service =
      pair.server.serve<std::string, Buffer>("make", [&](Request<std::string, Buffer>& request) {
        const bool intact =
            has_pattern(*request, request->size()) && request.sender().peer_name() == "client";
        intact ? request.reply(patterned_buffer(pair.server, 2 * request->size(), 1))
               : request.fail("damaged");
      });
  const auto caller = pair.endpoint.caller<std::string, Buffer>("make");
  for (const std::size_t size : {0 * KiB, 1 * KiB, 16 * KiB, 20 * KiB, 32 * KiB, 150 * KiB}) {
    CHECK(has_pattern(chars(caller.call(pattern(size), pair.patience())), 2 * size, 1));
  }
  CHECK(!caller.error());
}

TEST_CASE("a call that its handler fails, drops or throws on is a remote_error that may have run") {
  Pair pair;
  const auto service = pair.server.serve<Number, Number>("moody", [](Question& question) {
    if (*question == 0) question.fail("not today");
    if (*question == 1) throw std::runtime_error("a tantrum");
    if (*question == 2) return;
    question.reply(7);
    question.reply(8);  // only the first answer counts
  });
  const auto caller = pair.endpoint.caller<Number, Number>("moody");
  for (Number mood = 0; mood < 3; ++mood) {
    const Failure failure = thrown([&] { caller.call(mood, pair.patience()); });
    CHECK(failure == Errc::remote_error);
    CHECK(failure.may_have_run());
    CHECK(failure.mentions("not today") == (mood == 0));
  }
  CHECK(caller.call(3, pair.patience()) == 7);
}

TEST_CASE("deferred replies may come in any order, from outside the handler and across a broken link") {
  Desk desk;
  const Duration timeout = desk.pair.patience();
  for (Number number = 0; number < 64; ++number) {
    auto done = [&desk, expected = std::make_unique<Number>(number + 100)](Message<Number>& reply) {
      if (*reply == *expected) desk.outcomes.add(std::move(reply));
    };
    REQUIRE(desk.caller.try_call(number, timeout, std::move(done)) == SendResult::sent);
  }
  desk.caller = {};  // calls in flight outlive it
  auto questions = desk.take_questions(64);
  CHECK(questions.front().remaining() > 0s);
  CHECK(questions.front().remaining() <= timeout + detail::Platform::kCoarseLag);
  desk.pair.endpoint.replace_link();
  for (; !questions.empty(); questions.pop_back()) questions.back().reply(*questions.back() + 100);
  REQUIRE(desk.pair.eventually([&] { return desk.outcomes.size() == 64; }));
  CHECK(*desk.outcomes.items().front() == 163);
  CHECK(desk.outcomes.items().front().sender() == desk.pair.endpoint);
}

TEST_CASE("a call that times out may have run, ends once, and its late reply answers nothing else") {
  Desk desk;
  desk.pair.accepted();
  const Duration start = desk.pair.now();
  REQUIRE(desk.ask(1, desk.pair.a_while()) == SendResult::sent);
  auto late = desk.take_questions(1);
  const Failure failure = desk.take_outcome();
  CHECK(failure == Errc::timed_out);
  CHECK(failure.may_have_run());
  CHECK(desk.pair.now() - start >= desk.pair.a_while() - desk.pair.moment());
  CHECK(desk.pair.eventually([&] { return late.front().remaining() == 0s; }));

  REQUIRE(desk.ask(2, desk.pair.patience()) == SendResult::sent);
  auto timely = desk.take_questions(1);
  late.front().reply(1);
  timely.front().reply(2);
  CHECK(*desk.take_outcome() == 2);
}

TEST_CASE("a call that timed out before it left says that it did not run, and never does") {
  Pair pair;
  const std::string address = pair.fresh_address();
  Collected<Number> runs;
  const auto service = pair.server.serve<Number, Number>("echo", [&](Question& question) {
    runs.add(*question);
    question.reply(*question);
  });
  const auto caller = pair.client.connect(address).caller<Number, Number>("echo");
  const Failure failure = thrown([&] { caller.call(1, pair.moment()); });
  CHECK(failure == Errc::timed_out);
  CHECK(!failure.may_have_run());
  const auto listener = pair.server.listen(address);
  CHECK(caller.call(2, forever) == 2);
  CHECK((runs.items() == std::vector<Number>{2}));
}

TEST_CASE("a call to the wrong kind of name fails without having run") {
  const Duration timeout = World().a_while();
  Pair pair({}, {[&](Config& config) { config.connect_timeout = timeout; }});
  pair.connect_despite_short_timeout();
  const auto mailbox = pair.server.mailbox<Number>("mailbox");
  const auto service =
      pair.server.serve<Number, double>("other reply", [](auto& request) { request.reply(0); });
  const std::vector<std::pair<std::string, Errc>> cases{{"mailbox", Errc::type_mismatch},
                                                        {"other reply", Errc::type_mismatch},
                                                        {"none", Errc::no_such_mailbox}};
  for (const auto& entry : cases) {
    const auto caller = pair.endpoint.caller<Number, Number>(entry.first);
    const Failure failure = thrown([&] { caller.call(1, pair.patience()); });
    CHECK(failure == entry.second);
    CHECK(!failure.may_have_run());
    CHECK(pair.eventually([&] { return Failure(caller.error()) == entry.second; }));
  }
  CHECK(pair.failure_of(pair.endpoint.outbox<Number>("other reply")) == Errc::type_mismatch);
}

TEST_CASE("a request or reply over max_message_bytes fails that call with too_large") {
  const Setup limited{[](Config& config) { config.max_message_bytes = 50 * KiB; }};
  for (const bool on_server : {true, false}) {
    CAPTURE(on_server);
    Pair pair(on_server ? limited : Setup{}, on_server ? Setup{} : limited);
    const auto service = pair.server.serve<std::string, std::string>(
        "double", [](auto& request) { request.reply(*request + *request); });
    const auto caller = pair.endpoint.caller<std::string, std::string>("double");
    const Failure reply = thrown([&] { caller.call(pattern(26 * KiB), pair.patience()); });
    CHECK(reply == Errc::too_large);
    CHECK(reply.may_have_run());
    CHECK(caller.call(pattern(25 * KiB), pair.patience()).size() == 50 * KiB);
    const Failure request = thrown([&] { caller.call(pattern(51 * KiB), pair.patience()); });
    CHECK(request == Errc::too_large);
    CHECK(!request.may_have_run());
    pair.check_alive();
  }
}

TEST_CASE("unanswered requests hold their credit, so callers feel back-pressure") {
  std::atomic<Number> wakes = 0;
  Desk desk({}, {}, {.window_bytes = 1 * KiB});
  desk.caller.on_writable([&] { ++wakes; });
  Number asked = 0;
  REQUIRE(desk.pair.eventually([&] {
    desk.pair.sleep(desk.pair.moment());
    const Number before = asked;
    while (desk.ask(asked, desk.pair.patience()) == SendResult::sent) ++asked;
    return asked == before && desk.waiting.size() > 0;
  }));
  CHECK(desk.waiting.size() <= 1 * KiB / sizeof(Number));
  CHECK(desk.waiting.size() < asked);
  const Number wakes_before = wakes;
  for (Number answered = 0; answered < asked;) {
    for (Question& question : desk.take_questions(1)) question.reply(answered++);
  }
  CHECK(desk.pair.eventually([&] { return desk.outcomes.size() == asked && wakes > wakes_before; }));
}

TEST_CASE("a call in flight ends once, as may have run, when its endpoint does") {
  const auto tampering = std::make_shared<Tampering>();
  const Duration timeout = World().moment();
  Desk desk({.tampering = tampering}, {[&](Config& config) {
              config.recovery_timeout = timeout;
              config.link_timeout = 30 * timeout;
            }});
  REQUIRE(desk.ask(1, forever) == SendResult::sent);
  auto questions = desk.take_questions(1);
  SUBCASE("by an outage") {
    tampering->drop_requests = true;
    desk.pair.endpoint.replace_link();
    CHECK(desk.pair.failure_of(desk.pair.endpoint) == Errc::peer_lost);
  }
  SUBCASE("by the caller's shutdown") { desk.pair.client.shutdown(timeout); }
  SUBCASE("by the service's shutdown") { desk.pair.server.shutdown(timeout); }
  const Failure failure = desk.take_outcome();
  CHECK_MESSAGE(failure.may_have_run(), failure);
  questions.front().reply(1);
  desk.pair.client.shutdown(0s);
  CHECK(desk.outcomes.size() == 0);
}

TEST_CASE("a service that ends fails its callers with mailbox_closed") {
  Desk desk;
  REQUIRE(desk.ask(1, desk.pair.patience()) == SendResult::sent);
  desk.take_questions(1).front().reply(1);
  CHECK(*desk.take_outcome() == 1);
  desk.service.pause();
  REQUIRE(desk.ask(2, desk.pair.patience()) == SendResult::sent);
  desk.pair.check_alive();
  desk.service = {};
  CHECK(Failure(desk.take_outcome()) == Errc::mailbox_closed);
  CHECK_FAILS(Errc::mailbox_closed, desk.caller.call(3, desk.pair.patience()));
  CHECK(desk.waiting.size() == 0);
}

TEST_CASE("a service may answer by calling another, with threads = 0 at the caller") {
  Pair pair({}, {[](Config& config) { config.threads = 0; }});
  const auto inner = pair.client.serve<Number, Number>("double", [](Question& q) { q.reply(2 * *q); });
  const auto outer = pair.server.serve<Number, Number>("double and add", [&](Question& question) {
    const auto caller = question.sender().caller<Number, Number>("double");
    const Number number = *question;
    const Duration remaining = question.remaining();
    (void)caller.try_call(number, remaining, [kept = std::move(question)](Message<Number>& reply) mutable {
      kept.reply(*reply + 1);
    });
  });
  CHECK(pair.endpoint.caller<Number, Number>("double and add").call(20, pair.patience()) == 41);
}

}  // namespace
}  // namespace verbline::test

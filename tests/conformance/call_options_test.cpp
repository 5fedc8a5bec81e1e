// Metadata, cancellation and void replies.
#include "tests/conformance/tampering.hpp"
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

using Question = Request<Number, Number>;

// A service that answers nothing by itself.
struct Silent : Pair {
  using Pair::Pair;

  void ask(Number number, const CallOptions& options) {
    REQUIRE(caller.try_call(number, options, [this](Message<Number>& reply) {
      outcomes.add(std::move(reply));
    }) == SendResult::sent);
  }
  template <class T>
  T take_one(Collected<T>& list) {
    REQUIRE(eventually([&] { return list.size() != 0; }));
    std::vector<T> all = list.take();
    CHECK(all.size() == 1);
    return std::move(all.front());
  }
  ~Silent() { client.shutdown(0s); }

  Collected<Message<Number>> outcomes;
  Collected<Question> questions;
  Registration service = server.serve<Number, Number>(
      "silent", [this](Question& question) { questions.add(std::move(question)); });
  Caller<Number, Number> caller = endpoint.caller<Number, Number>("silent");
  std::stop_source stop;
};

std::string flattened(const Metadata& metadata) {
  std::string all;
  for (const auto& [name, value] : metadata) all.append(name).append("=").append(value).append(";");
  return all;
}

TEST_CASE("a call's metadata reaches its handler and no other, whatever the size of either") {
  Pair pair;
  const auto echo = [](auto& request) { return flattened(request.metadata()); };
  const auto fixed = pair.server.serve<Number, std::string>("fixed", echo);
  const auto sized = pair.server.serve<std::string, std::string>("sized", echo);
  const auto with_number = pair.endpoint.caller<Number, std::string>("fixed");
  const auto with_text = pair.endpoint.caller<std::string, std::string>("sized");
  for (const Metadata& metadata : {Metadata{{"a", "b"}}, Metadata{}, Metadata(1024), Metadata{{"", ""}},
                                   Metadata{{"n", pattern(8 * KiB - 1)}}}) {
    const CallOptions options{pair.patience(), metadata};
    CHECK(with_number.call(1, options) == flattened(metadata));
    for (const std::size_t size : {0 * KiB, 5 * KiB, 100 * KiB})
      CHECK(with_text.call(pattern(size), options) == flattened(metadata));
  }
  CHECK_FAILS(Errc::too_large, with_number.call(1, {.metadata = {{"n", pattern(8 * KiB)}}}));
  CHECK_FAILS(Errc::too_large, with_number.call(1, {.metadata = Metadata(1025)}));
  CHECK(with_number.call(1, pair.patience()).empty());
}

TEST_CASE_FIXTURE(Silent,
                  "a cancel fails the call, which may have run, and stops its handler's token alone") {
  ask(1, {.stop = stop.get_token()});
  Question cancelled = take_one(questions);
  ask(2, {});
  Question other = take_one(questions);
  std::stop_token token;
  SUBCASE("asked for before") { token = cancelled.stop_token(); }
  SUBCASE("asked for afterwards") {}
  stop.request_stop();
  const Failure failure = take_one(outcomes);
  CHECK(failure == Errc::cancelled);
  CHECK(failure.may_have_run());
  check_alive();
  if (!token.stop_possible()) token = cancelled.stop_token();
  CHECK(eventually([&] { return token.stop_requested(); }));
  CHECK(!other.stop_token().stop_requested());
  cancelled.reply(10);
  other.reply(20);
  CHECK(*take_one(outcomes) == 20);
}

TEST_CASE_FIXTURE(Silent, "a call that is cancelled before it is sent never runs, and says so") {
  service = {};  // so its channel is not accepted, and it waits here
  caller = endpoint.caller<Number, Number>("later");
  SUBCASE("stopped already") { stop.request_stop(); }
  SUBCASE("stopped in the queue") {}
  ask(1, {.metadata = {{"a", "b"}}, .stop = stop.get_token()});
  stop.request_stop();
  const Failure failure = take_one(outcomes);
  CHECK(failure == Errc::cancelled);
  CHECK(!failure.may_have_run());
  CHECK_FAILS(Errc::cancelled, caller.call(2, {.stop = stop.get_token()}));

  Sequence runs;
  const auto later = server.serve<Number, Number>("later", [&](Question& question) {
    runs.note(*question, question.metadata().empty());
    return *question;
  });
  CHECK(caller.call(0, patience()) == 0);
  CHECK(runs.count() == 1);
  CHECK(runs.faults() == 0);
}

// The news of an abort may be lost with its link, and the server then waits for the caller to come back.
struct Impatient : Silent {
  explicit Impatient(const std::shared_ptr<Tampering>& at_server = std::make_shared<Tampering>())
      : Silent({[](Config& config) {
                  config.heartbeat = config.link_timeout = config.recovery_timeout = World().a_while();
                },
                at_server}),
        tampering(at_server) {}

  std::shared_ptr<Tampering> tampering;
};

TEST_CASE_FIXTURE(Impatient, "a handler's token stops when its caller times out or is gone") {
  bool times_out = false;
  bool unheard = false;
  SUBCASE("times out") { times_out = true; }
  SUBCASE("is gone") {}
  SUBCASE("is gone, and its abort is lost") { unheard = true; }
  check_alive();
  ask(1, {.timeout = times_out ? a_while() : forever});
  const Question question = take_one(questions);
  std::atomic<bool> told{false};
  const std::stop_callback on_stop(question.stop_token(), [&] { told = true; });
  if (!times_out) {
    CHECK(!told);
    tampering->lose_frames = unheard;
    client.shutdown(0s);
  }
  CHECK(eventually([&] { return told.load(); }));
}

TEST_CASE_FIXTURE(Silent, "a handler that gives up at the deadline leaves its caller with timed_out") {
  check_alive();
  ask(1, {.timeout = std::max<Duration>(a_while(), 1s)});  // so long that the caller's timer is a coarse one
  Question question = take_one(questions);
  const std::stop_callback on_stop(question.stop_token(), [&] { question.fail("too late"); });
  const Message<Number> outcome = take_one(outcomes);
  CHECK(outcome.error().errc() == Errc::timed_out);
  CHECK(outcome.error().may_have_run());
}

TEST_CASE_FIXTURE(Silent, "a blocking call is ended by a stop from elsewhere") {
  const auto stopper = server.serve<Number, Number>("stopper", [&](Question& question) {
    questions.add(std::move(question));
    stop.request_stop();
  });
  CHECK_FAILS(Errc::cancelled,
              endpoint.caller<Number, Number>("stopper").call(1, {.stop = stop.get_token()}));
}

TEST_CASE("a call without a reply succeeds when its handler returns, and can still fail") {
  Pair pair;
  const auto service = pair.server.serve<Number, void>("note", [](Request<Number, void>& request) {
    if (*request == 0) request.fail("not zero");
  });
  const auto caller = pair.endpoint.caller<Number, void>("note");
  caller.call(1, pair.patience());
  CHECK(thrown([&] { caller.call(0, pair.patience()); }).mentions("not zero"));
  std::atomic<bool> succeeded{false};
  CHECK(caller.try_call(1, forever, [&](Message<void>& reply) { succeeded = !!reply; }) == SendResult::sent);
  CHECK(pair.eventually([&] { return succeeded.load(); }));
  CHECK_FAILS(Errc::type_mismatch, pair.endpoint.caller<Number, Number>("note").call(1, pair.patience()));
}

}  // namespace
}  // namespace verbline::test

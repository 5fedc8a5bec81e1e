// Handlers that run on threads of their own.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

TEST_CASE_FIXTURE(Pair, "requests bring their metadata and any size to workers, which may answer later") {
  Collected<Request<std::string, std::string>> kept;
  const auto service =
      server.serve<std::string, std::string>("work",
                                             [&](Request<std::string, std::string>& request) {
                                               if (request->empty()) throw std::runtime_error("no words");
                                               kept.add(std::move(request));
                                             },
                                             {.workers = 3});
  const auto caller = endpoint.caller<std::string, std::string>("work");
  CHECK_FAILS(Errc::remote_error, caller.call("", patience()));

  std::atomic<Number> intact{0};
  constexpr std::array kSizes{1 * KiB, 300 * KiB, 2 * KiB, 20 * KiB, 3 * KiB};
  for (const std::size_t size : kSizes) {
    const CallOptions options{.metadata =
                                  size == 2 * KiB ? Metadata() : Metadata{{"trace", pattern(6000, size)}}};
    const auto check = [&, size](Message<std::string>& reply) {
      intact += has_pattern(*reply, size) ? 1 : 0;
    };
    REQUIRE(eventually([&] { return caller.try_call(pattern(size), options, check) == SendResult::sent; }));
  }
  REQUIRE(eventually([&] { return kept.size() == kSizes.size(); }));
  for (auto& request : kept.take()) {
    const std::size_t size = request->size();
    CHECK((size == 2 * KiB ? request.metadata().empty()
                           : has_pattern(request.metadata().at(0).second, 6000, size)));
    request.reply(*request);
  }
  CHECK(eventually([&] { return intact == kSizes.size(); }));
}

TEST_CASE_FIXTURE(Pair, "paused workers hold their senders back, and go on in order") {
  Sequence sequence;
  auto handler = server.on<Number>("work", [&](auto& message) { sequence.note(*message); },
                                   {.window_bytes = 16 * KiB, .workers = 2});
  handler.pause();
  auto outbox = endpoint.outbox<Number>("work");
  const Number sent = saturate(outbox, std::identity());
  CHECK(sequence.count() == 0);
  CHECK(sent * sizeof(Number) < 64 * KiB);
  handler.resume();
  CHECK(eventually([&] { return sequence.count() == sent; }));
  CHECK(sequence.faults() == 0);
}

TEST_CASE_FIXTURE(Pair, "a call that waits for a worker does not run once it has ended") {
  std::atomic<Number> runs{0};
  auto service =
      server.serve<Number, Number>("work", [&](auto& /*request*/) { return ++runs; }, {.workers = 1});
  const auto caller = endpoint.caller<Number, Number>("work");
  CHECK(caller.call(0, patience()) == 1);
  service.pause();
  SUBCASE("its time runs out") {
    CHECK_FAILS(Errc::timed_out, caller.call(0, moment()));
    sleep(a_while());
    service.resume();
    CHECK(caller.call(0, patience()) == 2);
  }
  SUBCASE("its service ends") {
    Collected<Failure> ends;
    REQUIRE(caller.try_call(0, patience(), [&](Message<Number>& reply) { ends.add(reply); }) ==
            SendResult::sent);
    REQUIRE(eventually([&] { return metric(server, "verbline_mailbox_messages{mailbox=\"work\"") == 1; }));
    SUBCASE("by itself") { service = {}; }
    SUBCASE("with its runtime") { CHECK_FALSE(server.shutdown()); }
    REQUIRE(eventually([&] { return ends.size() == 1; }));
    CHECK(ends.items().front().error);
    CHECK_FALSE(ends.items().front().may_have_run());
    CHECK(runs == 1);
  }
}

TEST_CASE_FIXTURE(Pair, "confirmed messages reach workers before their handler goes, or are counted") {
  Sequence sequence;
  auto captured = std::make_shared<int>();
  auto handler =
      server.on<Number>("work", [&, captured](auto& message) { sequence.note(*message); }, {.workers = 2});
  handler.pause();
  auto outbox = endpoint.outbox<Number>("work");
  for (Number number = 0; number < 20; ++number) outbox.send(number);
  outbox.flush(patience());
  SUBCASE("it is destroyed") {
    handler.resume();
    handler = {};
    CHECK(sequence.count() == 20);
  }
  SUBCASE("its runtime shuts down") {
    handler.resume();
    CHECK_FALSE(server.shutdown());
    CHECK(sequence.count() == 20);
  }
  SUBCASE("it is destroyed while it is paused") {
    handler = {};
    CHECK(logged("20 confirmed messages") == 1);
  }
  SUBCASE("its runtime shuts down while it is paused") {
    CHECK(Failure(server.shutdown()).mentions("20 messages"));
  }
  CHECK(sequence.faults() == 0);
  CHECK(captured.use_count() == 1);
}

TEST_CASE_FIXTURE(Pair, "a worker may destroy its own Registration") {
  Registration handler;
  const auto captured = std::make_shared<int>();
  handler = server.on<Number>("work", [&, captured](auto& /*message*/) { handler = {}; }, {.workers = 2});
  auto outbox = endpoint.outbox<Number>("work");
  outbox.send(1);
  CHECK(failure_of(outbox) == Errc::mailbox_closed);
  CHECK(eventually([&] { return captured.use_count() == 1; }));
}

TEST_CASE("workers are refused without a handler, without progress threads, and above 1,024") {
  World world;
  Runtime threaded = world.runtime("threaded");
  Runtime driven = world.runtime("driven", {[](Config& config) { config.threads = 0; }});
  const auto ignore = [](auto& /*message*/) {};
  CHECK_FAILS(Errc::bad_config, threaded.mailbox<Number>("work", {.workers = 1}));
  CHECK_FAILS(Errc::bad_config, driven.on<Number>("work", ignore, {.workers = 1}));
  CHECK_FAILS(Errc::bad_config, threaded.on<Number>("work", ignore, {.workers = 1025}));
  CHECK_NOTHROW((void)threaded.on<Number>("work", ignore, {.workers = 1024}));
}

}  // namespace
}  // namespace verbline::test

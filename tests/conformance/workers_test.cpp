// Handlers that run on threads of their own.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

// Handlers of the server block in a call to the client, which answers once so many of them are waiting.
struct Crew : Pair {
  using Pair::Pair;

  void meet_in_groups_of(std::size_t size) {
    meeting = client.serve<Number, Number>("meet", [this, size](Request<Number, Number>& request) {
      waiting.push_back(std::move(request));
      if (waiting.size() < size) return;
      for (auto& each : std::exchange(waiting, {})) each.reply(*each);
    });
    meeter = accepted().caller<Number, Number>("meet");
  }
  Number meet(Number number) {
    const Number here = ++inside;
    for (Number most = most_inside; here > most && !most_inside.compare_exchange_weak(most, here);) continue;
    const Number same = meeter.call(number, patience());
    --inside;
    return same;
  }

  std::vector<Request<Number, Number>> waiting;
  Registration meeting;
  Caller<Number, Number> meeter;
  std::atomic<Number> inside{0};
  std::atomic<Number> most_inside{0};
};

TEST_CASE_FIXTURE(Crew, "the calls of one caller overlap on as many workers as there are, and may block") {
  meet_in_groups_of(3);
  const auto service =
      server.serve<Number, Number>("work", [&](auto& request) { return meet(*request); }, {.workers = 3});
  const auto caller = endpoint.caller<Number, Number>("work");
  std::atomic<Number> sum{0};
  for (Number number = 1; number <= 9; ++number)
    REQUIRE(caller.try_call(number, patience(), [&](Message<Number>& reply) { sum += *reply; }) ==
            SendResult::sent);
  CHECK(eventually([&] { return sum == 45; }));
  CHECK(most_inside == 3);
}

TEST_CASE_FIXTURE(Crew, "a peer's messages keep their order on workers, while those of other peers overlap") {
  meet_in_groups_of(2);
  std::array<Sequence, 2> sequences;
  const auto handler = server.on<Number>(
      "work", [&](Message<Number>& message) { sequences.at(*message % 2).note(meet(*message / 2)); },
      {.workers = 4});
  auto even = endpoint.outbox<Number>("work");
  auto odd = client.connect(address).outbox<Number>("work");
  for (Number number = 0; number < 40; ++number) (number % 2 == 0 ? even : odd).send(number);
  CHECK(eventually([&] { return sequences[0].count() + sequences[1].count() == 40; }));
  CHECK(sequences[0].faults() + sequences[1].faults() == 0);
  CHECK(most_inside == 2);
}

TEST_CASE_FIXTURE(Crew, "with `concurrent` the messages of one peer overlap on workers") {
  meet_in_groups_of(4);
  std::atomic<Number> sum{0};
  const auto handler = server.on<Number>("work", [&](auto& message) { sum += meet(*message); },
                                         {.concurrent = true, .workers = 4});
  auto outbox = endpoint.outbox<Number>("work");
  for (Number number = 1; number <= 4; ++number) outbox.send(number);
  CHECK(eventually([&] { return sum == 10; }));
}

TEST_CASE_FIXTURE(Crew, "streams overlap on workers, whose receive and send may wait") {
  meet_in_groups_of(2);
  const auto acceptor = server.accept<std::string, Number>(
      "talk",
      [&](Stream<std::string, Number> stream) {
        for (Number left = meet(*stream.receive(patience())); left != 0; --left) stream.send(pattern(1000));
        stream.finish();
      },
      {.workers = 2});
  std::array<Stream<Number, std::string>, 2> streams;
  std::atomic<Number> received{0};
  for (auto& stream : streams) {
    stream = endpoint.stream<Number, std::string>("talk");
    stream.on_readable([&] {
      while (stream.try_receive()) ++received;
    });
    stream.send(500);
  }
  CHECK(eventually([&] { return received == 1000; }));
}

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

TEST_CASE_FIXTURE(Crew, "confirmed messages reach workers before their handler goes, or are counted") {
  meet_in_groups_of(1);
  Sequence sequence;
  auto captured = std::make_shared<int>();
  auto handler = server.on<Number>("work", [&, captured](auto& message) { sequence.note(meet(*message)); },
                                   {.workers = 2});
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

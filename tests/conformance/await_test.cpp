// The plain awaitables.
#include "verbline/await.hpp"
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

// Starts at once. Destroying it destroys the coroutine, if that has not ended.
class Routine {
 public:
  struct End {
    std::optional<Error> error;
    std::atomic<bool> done{false};
  };
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name
    Routine get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this), end}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const {}
    void unhandled_exception() const {
      end->error = thrown([] { throw; }).error;
    }
    ~promise_type() { end->done = true; }
    std::shared_ptr<End> end = std::make_shared<End>();
  };

  Routine(std::coroutine_handle<> handle, std::shared_ptr<End> end) : handle_(handle), end_(std::move(end)) {}
  Routine(Routine&&) noexcept = default;
  ~Routine() {
    if (end_ && !done()) handle_.destroy();
  }

  bool done() const { return end_->done; }
  Failure outcome(World& world, Runtime* driven = nullptr) const {
    REQUIRE(world.eventually([&] { return done(); }, driven));
    return end_->error;
  }

 private:
  std::coroutine_handle<> handle_;
  std::shared_ptr<End> end_;
};

Routine count_up(Mailbox<Number>& mailbox, Sequence& sequence, Number until) {
  while (sequence.count() < until) sequence.note(*co_await async_receive(mailbox));
}

Routine send_all(Endpoint endpoint, Number count) {
  co_await async_wait(endpoint);
  auto outbox = endpoint.outbox<Number>("numbers");
  for (Number number = 0; number < count; ++number) co_await async_send(outbox, number);
  co_await async_flush(outbox);
  if (outbox.confirmed() != count) throw Error(Errc::timed_out, "the flush ended early");
}

Routine ask(Caller<Number, Number> caller, Number question, CallOptions options, Number& answer) {
  answer = co_await async_call(caller, question, options);
}

TEST_CASE("coroutines send through a narrow window and receive, with progress threads and without") {
  unsigned threads = 0;
  SUBCASE("with") { threads = 1; }
  SUBCASE("without") {}
  World world;
  Runtime runtime = world.runtime("both", {[&](Config& config) { config.threads = threads; }});
  Runtime* const driven = threads == 0 ? &runtime : nullptr;
  auto mailbox = runtime.mailbox<Number>("numbers", {.window_bytes = 1 * KiB});
  const Listener listener = runtime.listen(world.fresh_address());
  const Number count = world.thinned(20'000);
  Sequence sequence;
  const Routine receiver = count_up(mailbox, sequence, count);
  const Routine sender = send_all(runtime.connect(listener.address()), count);
  CHECK(!sender.outcome(world, driven).error);
  CHECK(!receiver.outcome(world, driven).error);
  CHECK(sequence.faults() == 0);
}

Routine publish_all(Topic<Number>& topic, Subscription<Number>& subscription, Number count) {
  co_await async_wait(subscription);
  for (Number number = 0; number < count; ++number) co_await async_publish(topic, number);
}

Routine follow(Subscription<Number>& subscription, Sequence& sequence, Number until) {
  while (sequence.count() < until) sequence.note(*co_await async_receive(subscription));
}

TEST_CASE_FIXTURE(Pair, "coroutines subscribe, publish into a topic that fills, and receive") {
  auto subscription = endpoint.subscribe<Number>("news");
  auto topic = server.topic<Number>("news", {.when_slow = WhenSlow::wait, .max_bytes = 1 * KiB});
  const Number count = thinned(20'000);
  Sequence sequence;
  const Routine publisher = publish_all(topic, subscription, count);
  const Routine subscriber = follow(subscription, sequence, count);
  CHECK(!publisher.outcome(*this).error);
  CHECK(!subscriber.outcome(*this).error);
  CHECK(sequence.faults() == 0);
}

TEST_CASE("without threads, a callback that runs inside a receive does not get ahead of it") {
  World world;
  Runtime receiver = world.runtime("receiver", {[](Config& config) { config.threads = 0; }});
  Runtime sender = world.runtime("sender");
  auto mailbox = receiver.mailbox<Number>("numbers");
  const Listener listener = receiver.listen(world.fresh_address());
  auto outbox = sender.connect(listener.address()).outbox<Number>("numbers");
  Sequence sequence;
  mailbox.on_readable([&] { mailbox.drain([&](Message<Number>& message) { sequence.note(*message); }); });
  outbox.send(0);
  REQUIRE(world.eventually([&] { return outbox.confirmed() == 1 && sequence.count() == 1; }, &receiver));
  for (const Number number : {Number{1}, Number{2}}) {
    outbox.send(number);
    world.sleep(world.moment());  // so that each has a frame of its own
  }
  if (const Message<Number> message = mailbox.try_receive()) sequence.note(*message);
  CHECK(world.eventually([&] { return outbox.confirmed() == 3 && sequence.count() == 3; }, &receiver));
  CHECK(sequence.faults() == 0);
}

TEST_CASE("a destroyed wait loses no message, and a shutdown ends the others") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Number>("numbers");
  Sequence sequence;
  CHECK(!count_up(mailbox, sequence, 1).done());
  pair.endpoint.outbox<Number>("numbers").send(7);
  CHECK(*mailbox.receive(pair.patience()) == 7);

  const Routine receiver = count_up(mailbox, sequence, 1);
  const Routine dialler = send_all(pair.server.connect(pair.fresh_address()), 1);
  pair.server.shutdown(0s);
  CHECK(receiver.outcome(pair) == Errc::closed);
  CHECK(dialler.outcome(pair).error.has_value());
  CHECK(sequence.count() == 0);
}

TEST_CASE("an awaited call gives its reply or its failure, and is cancelled with its coroutine") {
  Collected<Request<Number, Number>> kept;
  Pair pair;
  const auto service = pair.server.serve<Number, Number>("double", [&](Request<Number, Number>& request) {
    *request == 0 ? kept.add(std::move(request)) : request.reply(2 * *request);
  });
  const auto caller = pair.endpoint.caller<Number, Number>("double");
  Number answer = 0;
  CHECK(!ask(caller, 21, {}, answer).outcome(pair).error);
  CHECK(answer == 42);
  {
    const Routine unanswered = ask(caller, 0, {}, answer);
    REQUIRE(pair.eventually([&] { return kept.size() == 1; }));
  }
  const auto requests = kept.take();
  CHECK(pair.eventually([&] { return requests[0].stop_token().stop_requested(); }));
  CHECK(ask(caller, 0, {.timeout = pair.moment()}, answer).outcome(pair) == Errc::timed_out);
  CHECK(ask({}, 1, {}, answer).outcome(pair) == Errc::closed);
}

TEST_CASE("an awaited call that finds no room waits for it, within its timeout and its stop") {
  Pair pair;
  const auto caller = pair.endpoint.caller<Number, Number>("late");
  while (caller.try_call(1, forever, [](Message<Number>& /*reply*/) {}) == SendResult::sent) {
  }
  Number answer = 0;
  const Failure late = ask(caller, 1, {.timeout = pair.moment()}, answer).outcome(pair);
  CHECK(late == Errc::timed_out);
  CHECK(!late.may_have_run());
  std::stop_source stop;
  const Routine stopped = ask(caller, 1, {.stop = stop.get_token()}, answer);
  const Routine patient = ask(caller, 5, {}, answer);
  stop.request_stop();
  CHECK(stopped.outcome(pair) == Errc::cancelled);
  const auto service = pair.server.serve<Number, Number>("late", [](auto& request) { return *request; });
  CHECK(!patient.outcome(pair).error);
  CHECK(answer == 5);
}

TEST_CASE_FIXTURE(Pair, "a coroutine may end with the last copy of its Caller") {
  const auto service = server.serve<Number, Number>("echo", [](auto& request) { return *request; });
  Number answer = 0;
  const Routine answered = ask(endpoint.caller<Number, Number>("echo"), 7, {}, answer);
  CHECK(!answered.outcome(*this).error);
  CHECK(answer == 7);
  std::optional<Routine> late;
  {
    const auto caller = endpoint.caller<Number, Number>("absent");
    while (caller.try_call(0, patience(), [](auto& /*reply*/) {}) == SendResult::sent) continue;
    late.emplace(ask(caller, 1, {.timeout = moment()}, answer));
  }
  CHECK(late->outcome(*this) == Errc::timed_out);
  CHECK(endpoint.caller<Number, Number>("echo").call(8, patience()) == 8);
}

Routine note_thread_after_call(Caller<Number, Number> caller, std::atomic<unsigned>& thread) {
  co_await async_call(caller, 1);
  thread = Runtime::this_thread().value();
}

TEST_CASE("a coroutine stays on its thread through a call on another's endpoint") {
  Pair pair({}, {[](Config& config) { config.threads = 2; }});
  const auto service = pair.server.serve<Number, Number>("echo", [](auto& request) { return *request; });
  const auto caller = pair.client.connect(pair.address, {.thread = 0}).caller<Number, Number>("echo");
  std::atomic<unsigned> thread{2};
  Collected<Routine> routines;
  pair.client.post(1, [&] { routines.add(note_thread_after_call(caller, thread)); });
  REQUIRE(pair.eventually([&] { return routines.size() == 1; }));
  CHECK(!routines.take().front().outcome(pair).error);
  CHECK(thread == 1);
}

Routine await_transfer(Transfer transfer) { co_await async_wait(transfer); }

TEST_CASE("a transfer can be awaited") {
  Pair pair;
  const Share share = pair.accepted().share(patterned_buffer(pair.server, 100 * KiB), Permit::read);
  const Buffer local = pair.client.allocate(100 * KiB);
  const std::array whole{Extent{0, 0, 100 * KiB}};
  CHECK(!await_transfer(pair.endpoint.read(local, share.remote(), whole)).outcome(pair).error);
  CHECK(has_pattern(chars(local), 100 * KiB));
  CHECK(await_transfer(pair.endpoint.write(local, share.remote(), whole)).outcome(pair) == Errc::refused);
}

TEST_CASE_FIXTURE(Pair, "destroying an outbox ends the flush that is awaited on it") {
  auto unread = server.mailbox<Number>("unread", {.window_bytes = KiB});
  auto outbox = endpoint.outbox<Number>("unread");
  saturate(outbox, [](Number number) { return number; });
  const Routine flusher = [](Outbox<Number>& full) -> Routine { co_await async_flush(full); }(outbox);
  outbox = {};
  CHECK(flusher.outcome(*this) == Errc::closed);
  unread.close();
}

TEST_CASE_FIXTURE(Pair, "a receive that outlives its stream does not take that for finished") {
  auto stream = endpoint.stream<Number, Number>("absent");
  const Routine reader = [](Stream<Number, Number>& from) -> Routine {
    (void)*co_await async_receive(from);
  }(stream);
  stream = {};
  CHECK(reader.outcome(*this) == Errc::cancelled);
}

TEST_CASE_FIXTURE(Pair, "a coroutine that always finds a message lets its thread do other work") {
  constexpr Number kMessages = 5000;
  auto mailbox = server.mailbox<Number>("numbers");
  auto outbox = endpoint.outbox<Number>("numbers");
  for (Number number = 0; number < kMessages; ++number) outbox.send(number);
  outbox.flush(patience());
  Sequence sequence;
  Collected<Routine> readers;
  std::atomic<Number> read_before_task{0};
  server.post(0, [&] {
    server.post(0, [&] { read_before_task = 1 + sequence.count(); });
    readers.add(count_up(mailbox, sequence, kMessages));
  });
  REQUIRE(eventually([&] { return readers.size() == 1 && read_before_task != 0; }));
  CHECK_FALSE(readers.take().front().outcome(*this).error);
  CHECK(read_before_task < kMessages);
  CHECK(sequence.faults() == 0);
}

// Counts how often it is measured, which each attempt to send it does.
struct Counted {
  static inline std::atomic<Number> attempts{0};
};

}  // namespace
}  // namespace verbline::test

template <>
struct verbline::Codec<verbline::test::Counted> {
  static std::string_view name() { return "Counted"; }
  static std::size_t size(const test::Counted& /*value*/) { return ++test::Counted::attempts, 20'000; }
  static void encode(const test::Counted& /*value*/, std::span<std::byte> /*room*/) {}
  static std::optional<test::Counted> decode(std::span<const std::byte> /*bytes*/) { return test::Counted(); }
};

namespace verbline::test {
namespace {

TEST_CASE_FIXTURE(Pair, "calls that await room are woken in turn, and not all for each bit of room") {
  constexpr Number kCalls = 400;
  auto service = server.serve<Counted, void>("work", [](auto& /*request*/) {}, {.window_bytes = 40 * KiB});
  const auto caller = endpoint.caller<Counted, void>("work");
  caller.call({}, patience());
  service.pause();
  std::vector<Routine> calls;
  while (calls.size() < kCalls)
    calls.push_back([](Caller<Counted, void> copy) -> Routine { co_await async_call(copy, {}); }(caller));
  Counted::attempts = 0;
  service.resume();
  for (const Routine& call : calls) REQUIRE_FALSE(call.outcome(*this).error);
  CHECK(Counted::attempts < 20 * kCalls);
}

}  // namespace
}  // namespace verbline::test

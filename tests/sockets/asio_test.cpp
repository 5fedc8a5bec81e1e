// The waits, with Asio's completion tokens.
#include "verbline/asio.hpp"

#include <boost/asio.hpp>
#include <thread>

#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

namespace asio = boost::asio;
using Numbers = Stream<Number, Number>;

asio::awaitable<void> echo_stream(Numbers stream) {
  while (true) {
    const Message<Number> number = co_await async_receive(stream, asio::use_awaitable);
    if (!number) break;
    co_await async_send(stream, *number, asio::use_awaitable);
  }
  stream.finish();
}

asio::awaitable<Number> use_everything(Endpoint endpoint, Number count) {
  co_await async_wait(endpoint, asio::use_awaitable);
  Numbers stream = endpoint.stream<Number, Number>("echo");
  const auto twice = endpoint.caller<Number, Number>("twice");
  const CallOptions options;
  Number right = 0;
  for (Number number = 0; number < count; ++number) {
    co_await async_send(stream, number, asio::use_awaitable);
    const Number doubled = co_await async_call(twice, number, options, asio::use_awaitable);
    const Message<Number> echoed = co_await async_receive(stream, asio::use_awaitable);
    if (doubled == 2 * number && *echoed == number) ++right;
  }
  co_await async_flush(stream, asio::use_awaitable);
  stream.finish();
  co_return right;
}

TEST_CASE("Asio coroutines call and converse, on many threads, or on the one that drives the runtime") {
  World world(each_transport());
  for (const unsigned threads : {0U, 2U}) {
    Runtime runtime = world.runtime("both", {[&](Config& config) { config.threads = threads; }});
    asio::io_context io;
    std::optional<AsioDriver> driver;
    if (threads == 0) driver.emplace(io.get_executor(), runtime);
    const auto service = runtime.serve<Number, Number>("twice", [](auto& request) { return 2 * *request; });
    const auto acceptor = runtime.accept<Number, Number>("echo", [&](Numbers stream) {
      co_spawn(asio::make_strand(io), echo_stream(std::move(stream)), asio::detached);
    });
    const Listener listener = runtime.listen(world.fresh_address());
    constexpr Number kClients = 8;
    constexpr Number kEach = 100;
    std::atomic<Number> right{0};
    std::atomic<Number> ended{0};
    for (Number client = 0; client < kClients; ++client) {
      co_spawn(asio::make_strand(io), use_everything(runtime.connect(listener.address()), kEach),
               [&](const std::exception_ptr& /*error*/, Number count) {
                 right += count;
                 if (++ended == kClients) io.stop();
               });
    }
    std::vector<std::jthread> runners;
    while (runners.size() < threads) runners.emplace_back([&] { io.run_for(world.patience()); });
    io.run_for(world.patience());
    runners.clear();
    CHECK(right == kClients * kEach);
  }
}

asio::awaitable<void> follow_topic(Topic<Number>& topic, Endpoint publisher, Sequence& arrived) {
  Subscription<Number> subscription = publisher.subscribe<Number>("numbers");
  co_await async_wait(subscription, asio::use_awaitable);
  for (Number number = 0; number < 100; ++number) {
    co_await async_publish(topic, number, asio::use_awaitable);
    const Message<Number> message = co_await async_receive(subscription, asio::use_awaitable);
    arrived.note(*message);
  }
}

TEST_CASE("Asio coroutines subscribe, publish and receive") {
  Pair pair({}, {}, each_transport());
  auto topic = pair.server.topic<Number>("numbers");
  asio::io_context io;
  Sequence arrived;
  co_spawn(io, follow_topic(topic, pair.endpoint, arrived), asio::detached);
  io.run_for(pair.patience());
  CHECK(arrived.count() == 100);
  CHECK(arrived.faults() == 0);
  auto mistyped = pair.endpoint.subscribe<std::string>("numbers");
  CHECK_FAILS(Errc::type_mismatch, async_wait(mistyped, asio::use_future).get());
}

TEST_CASE("Asio waits for a group's members, and its calls keep their affinity") {
  Pair pair({}, {}, each_transport());
  Runtime late = pair.runtime("late");
  const std::string late_address = pair.fresh_address();
  const auto one = pair.server.serve<Number, Number>("which", [](auto& /*request*/) { return Number{1}; });
  const auto two = late.serve<Number, Number>("which", [](auto& /*request*/) { return Number{2}; });
  const Group group = pair.client.group({pair.address, late_address}, {.balance = Balance::round_robin});
  async_wait(group, 1, asio::use_future).get();
  auto both = async_wait(group, 2, asio::use_future);
  CHECK(both.wait_for(pair.moment()) == std::future_status::timeout);
  const Listener listener = late.listen(late_address);
  both.get();
  const auto caller = group.caller<Number, Number>("which");
  const auto ask = [&](const CallOptions& options) {
    return async_call(caller, 0, options, asio::use_future).get();
  };
  CHECK(pair.eventually([&] { return ask({}) + ask({}) == 3; }));
  const Number home = caller.call(0, {.affinity = "key"});
  for (int call = 0; call < 4; ++call) CHECK(ask({.affinity = "key"}) == home);
}

TEST_CASE("a wait completes through a future, a bare callback, or a callback on its executor") {
  Pair pair({}, {}, each_transport());
  const auto service = pair.server.serve<Number, void>("note", [](auto& request) {
    if (*request == 0) request.fail("not zero");
  });
  const auto caller = pair.endpoint.caller<Number, void>("note");
  async_call(caller, 1, {}, asio::use_future).get();
  CHECK_FAILS(Errc::remote_error, async_call(caller, 0, {}, asio::use_future).get());
  CHECK_FAILS(Errc::closed, async_wait(Endpoint(), asio::use_future).get());

  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  std::atomic<bool> on_progress_thread{false};
  async_receive(
      mailbox, [&](const Message<Number>& number) { on_progress_thread = number && Runtime::this_thread(); });
  async_send(outbox, 1, asio::use_future).get();
  CHECK(pair.eventually([&] { return on_progress_thread.load(); }));

  asio::io_context io;
  Number got = 0;
  outbox.send(2);
  outbox.flush(pair.patience());
  async_receive(mailbox, asio::bind_executor(io, [&](const Message<Number>& number) { got = *number; }));
  CHECK(got == 0);
  io.run();
  CHECK(got == 2);
}

TEST_CASE("a wait whose io_context is destroyed loses no message, whenever that arrives") {
  Pair pair({}, {}, each_transport());
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  const auto held = std::make_shared<int>();
  for (Number number = 0; number < 200; ++number) {
    {
      asio::io_context io;
      const auto wait_on = [&](const auto& executor) {
        async_receive(mailbox, asio::bind_executor(executor, [held](const Message<Number>& /*number*/) {}));
      };
      wait_on(io.get_executor());
      wait_on(asio::make_strand(io));
      wait_on(asio::io_context::strand(io));
      io.poll();
      outbox.send(number);
      if (number % 2 == 0) outbox.flush(pair.patience());
    }
    CHECK(held.use_count() == 1);
    REQUIRE(*mailbox.receive(pair.patience()) == number);
  }
}

TEST_CASE("a chain of callbacks empties a long mailbox after the shutdown") {
  Pair pair({}, {}, each_transport());
  constexpr Number kCount = 30'000;
  auto mailbox = pair.server.mailbox<Number>("numbers", {.window_bytes = MiB});
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  for (Number number = 0; number < kCount; ++number) outbox.send(number);
  outbox.flush(pair.patience());
  pair.server.shutdown();
  Number count = 0;
  std::function<void(const Message<Number>&)> next = [&](const Message<Number>& number) {
    if (number && *number == count++) async_receive(mailbox, next);
  };
  async_receive(mailbox, next);
  CHECK(count == kCount);
}

TEST_CASE("what a handler throws under an AsioDriver leaves the io_context") {
  World world(each_transport());
  Runtime runtime = world.runtime("alone", {[](Config& config) { config.threads = 0; }});
  asio::io_context io;
  const AsioDriver driver(io.get_executor(), runtime);
  const Listener listener = runtime.listen(world.fresh_address());
  const auto tantrum = [](const std::exception_ptr& /*error*/) { throw std::range_error("a tantrum"); };
  async_wait(runtime.connect(listener.address()), asio::bind_executor(io, tantrum));
  CHECK_THROWS_AS(io.run_for(world.patience()), std::range_error);
  const auto service = runtime.serve<Number, void>("note", [](auto& /*request*/) {});
  const auto caller = runtime.connect(listener.address()).caller<Number, void>("note");
  async_call(caller, 1, {}, asio::bind_executor(io, tantrum));
  CHECK_THROWS_AS(io.run_for(world.patience()), std::range_error);
}

// A third of its calls are refused, a third are too large to send, and many find no room at first.
asio::awaitable<void> call_in_turn(Caller<std::string, Number> caller, Number first, Number& right) {
  const CallOptions options;
  for (Number number = first; number < first + 30; ++number) {
    const std::array<std::size_t, 3> sizes{0, 4000 + number, 2 * MiB};
    const std::array<std::optional<Errc>, 3> failures{Errc::remote_error, std::nullopt, Errc::too_large};
    std::string request(sizes.at(number % 3), 'x');
    try {
      const Number size = co_await async_call(caller, std::move(request), options, asio::use_awaitable);
      if (size == 4000 + number) ++right;
    } catch (const Error& error) {
      if (error.errc() == failures.at(number % 3)) ++right;
    }
  }
}

TEST_CASE("each of many calls under an AsioDriver gets its own outcome, and they leave no work behind") {
  World world(each_transport());
  Runtime runtime = world.runtime("alone", {[](Config& config) {
                                    config.threads = 0;
                                    config.max_message_bytes = MiB;
                                  }});
  asio::io_context io;
  std::optional<AsioDriver> driver(std::in_place, io.get_executor(), runtime);
  const auto service = runtime.serve<std::string, Number>("size", [](auto& request) {
    request->empty() ? request.fail("nothing") : request.reply(request->size());
  });
  const Listener listener = runtime.listen(world.fresh_address());
  const auto caller = runtime.connect(listener.address()).caller<std::string, Number>("size");
  constexpr Number kClients = 100;
  Number right = 0;
  Number ended = 0;
  const auto last_word = [&](const std::exception_ptr& error, Number size) {
    if (!error && size == 3) ++right;
    if (++ended == kClients) driver.reset();
  };
  for (Number client = 0; client < kClients; ++client) {
    co_spawn(io, call_in_turn(caller, client, right), [&](const std::exception_ptr& /*error*/) {
      async_call(caller, "bye", {}, asio::bind_executor(io, last_word));
    });
  }
  io.run_for(world.patience());
  CHECK(right == kClients * 31);
  CHECK(io.stopped());
}

TEST_CASE("a call whose io_context is destroyed lets go of its handler, and is cancelled") {
  Collected<Request<Number, Number>> kept;
  Pair pair({}, {}, each_transport());
  const auto service = pair.server.serve<Number, Number>(
      "keep", [&](auto& call) { *call == 0 ? kept.add(std::move(call)) : call.reply(1); });
  const auto caller = pair.endpoint.caller<Number, Number>("keep");
  const auto held = std::make_shared<int>();
  const auto handler = [held](const std::exception_ptr& /*error*/, Number /*reply*/) {};
  for (Number number = 0; number < 200; ++number) {
    {
      asio::io_context io;
      async_call(caller, number, {}, asio::bind_executor(io, handler));
      async_call(caller, number, {}, asio::bind_executor(asio::make_strand(io), handler));
      async_call(caller, number, {}, asio::bind_executor(asio::io_context::strand(io), handler));
      if (number % 2 == 0) caller.call(1, pair.patience());  // so the others have been served
    }
    CHECK(held.use_count() == 2);
  }
  const auto requests = kept.take();
  CHECK(requests.size() == 3);
  for (const auto& request : requests)
    CHECK(pair.eventually([&] { return request.stop_token().stop_requested(); }));
}

TEST_CASE("a call keeps its metadata and its stop token, which may be stopped as the reply comes") {
  Pair pair({}, {}, each_transport());
  const auto service = pair.server.serve<Number, Number>(
      "count", [](auto& request) { return *request + request.metadata().size(); });
  const auto caller = pair.endpoint.caller<Number, Number>("count");
  for (Number number = 0; number < 300; ++number) {
    asio::io_context io;
    std::stop_source stop;  // NOLINT(misc-const-correctness): request_stop() is const only in libstdc++
    CallOptions options{.metadata = {{"key", "value"}}};
    if (number % 3 != 0) options.stop = stop.get_token();
    std::optional<Number> got;
    async_call(caller, number, options,
               asio::bind_executor(io, [&](const std::exception_ptr& error, Number sum) {
                 if (!error) return void(got = sum);
                 CHECK_FAILS(Errc::cancelled, std::rethrow_exception(error));
               }));
    const std::jthread runner([&] { io.run(); });
    if (number % 3 == 2) stop.request_stop();
    REQUIRE(pair.eventually([&] { return io.stopped(); }));
    CHECK((got == number + 1 || (!got && number % 3 == 2)));
  }
}

TEST_CASE("a call that a handler's destructor begins goes with the io_context too") {
  Pair pair({}, {}, each_transport());
  const auto service = pair.server.serve<Number, void>("note", [](auto& /*request*/) {});
  const auto caller = pair.endpoint.caller<Number, void>("note");
  const auto held = std::make_shared<int>();
  const auto handler = [held](const std::exception_ptr& /*error*/) {};
  {
    asio::io_context io;
    const auto call = [&, executor = io.get_executor()](void* /*nothing*/) {
      async_call(caller, 1, {}, asio::bind_executor(executor, handler));
    };
    call(nullptr);
    asio::post(io, [farewell = std::shared_ptr<void>(nullptr, call)] {});
  }
  caller.call(1, pair.patience());
  CHECK(held.use_count() == 2);
}

#ifdef VERBLINE_ASIO_CANCELS
TEST_CASE("a cancellation slot ends a receive without losing a message, and a call at its handler too") {
  Collected<Request<Number, Number>> kept;
  Pair pair({}, {}, each_transport());
  asio::io_context io;
  asio::cancellation_signal signal;
  const auto cancellable = [&](auto handler) {
    return asio::bind_cancellation_slot(signal.slot(), asio::bind_executor(io, std::move(handler)));
  };
  const auto cancel = [&] {
    signal.emit(asio::cancellation_type::terminal);
    io.run();
    io.restart();
  };
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  Failure failure(std::nullopt);
  for (Number number = 0; number < 200; ++number) {
    async_receive(mailbox, cancellable([&](const Message<Number>& message) { failure = message; }));
    io.poll();
    outbox.send(number);
    cancel();
    CHECK(failure == Errc::cancelled);
    REQUIRE(*mailbox.receive(pair.patience()) == number);
  }

  const auto service =
      pair.server.serve<Number, Number>("keep", [&](auto& call) { kept.add(std::move(call)); });
  async_call(pair.endpoint.caller<Number, Number>("keep"), 1, {},
             cancellable([&](const std::exception_ptr& error, Number /*reply*/) {
               failure = thrown([&] { std::rethrow_exception(error); });
             }));
  REQUIRE(pair.eventually([&] { return kept.size() == 1; }));
  cancel();
  CHECK(failure == Errc::cancelled);
  CHECK(failure.may_have_run());
  const auto requests = kept.take();
  CHECK(pair.eventually([&] { return requests[0].stop_token().stop_requested(); }));
}

TEST_CASE("a call that has been sent ignores a cancellation that asks for no side effects") {
  Collected<Request<Number, Number>> kept;
  Pair pair({}, {}, each_transport());
  asio::io_context io;
  asio::cancellation_signal signal;
  const auto service =
      pair.server.serve<Number, Number>("keep", [&](auto& call) { kept.add(std::move(call)); });
  Number reply = 0;
  const auto done = [&](const std::exception_ptr& /*error*/, Number value) { reply = value; };
  async_call(pair.endpoint.caller<Number, Number>("keep"), 1, {},
             asio::bind_cancellation_slot(signal.slot(), asio::bind_executor(io, done)));
  REQUIRE(pair.eventually([&] { return kept.size() == 1; }));
  signal.emit(asio::cancellation_type::total);
  pair.sleep(pair.moment());
  kept.take().front().reply(7);
  io.run();
  CHECK(reply == 7);
}
#endif

}  // namespace
}  // namespace verbline::test

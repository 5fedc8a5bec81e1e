// Use from many threads at once. ThreadSanitizer is the other half of these tests.
#include <algorithm>
#include <thread>

#include "tests/conformance/ordeals.hpp"
#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

constexpr Number kThreads = 4;

Setup three_threads() {
  return {[](Config& config) { config.threads = 3; }};
}

void in_parallel(const std::function<void(Number)>& work) {
  std::vector<std::jthread> threads;
  for (Number index = 0; index < kThreads; ++index) {
    threads.emplace_back([&work, index] { CHECK_NOTHROW(work(index)); });
  }
}

// Each thread sends 0 to count - 1 on an endpoint of its own, tagged with its index, and breaks that once.
void send_from_threads(Pair& pair, Number count) {
  in_parallel([&](Number index) {
    const Endpoint endpoint = pair.client.connect(pair.address);
    auto outbox = endpoint.outbox<Number>("numbers");
    for (Number number = 0; number < count; ++number) {
      outbox.send(number * kThreads + index);
      if (number == count / 2) endpoint.replace_link();
    }
    outbox.flush(pair.patience());
  });
}

TEST_CASE("the calls of one handler never overlap, whichever progress thread makes them") {
  Pair pair(three_threads(), three_threads(), each_transport());
  std::array<Sequence, kThreads> seen;
  Number unguarded = 0;
  std::atomic<Number> inside = 0;
  std::atomic<Number> handled = 0;
  const auto handler = pair.server.on<Number>("numbers", [&](Message<Number>& message) {
    const bool alone = ++inside == 1;
    if (++unguarded % 1024 == 0) std::this_thread::yield();
    seen[*message % kThreads].note(*message / kThreads, alone);
    --inside;
    ++handled;
  });
  send_from_threads(pair, 50'000);
  REQUIRE(pair.eventually([&] { return handled == kThreads * 50'000; }));
  CHECK(unguarded == handled);
  for (const Sequence& sequence : seen) CHECK(sequence.faults() == 0);
}

TEST_CASE("a concurrent handler runs on several progress threads at once") {
  Pair pair(three_threads(), {}, each_transport());
  std::atomic<Number> inside = 0;
  std::atomic<bool> met = false;
  const auto wait_for_company = [&](Message<Number>&) {
    if (++inside > 1) met = true;
    for (int look = 0; look < 200 && !met; ++look) std::this_thread::sleep_for(100us);
    --inside;
  };
  const auto handler = pair.server.on<Number>("numbers", wait_for_company, {.concurrent = true});
  std::vector<Outbox<Number>> outboxes;
  while (outboxes.size() < 24)
    outboxes.push_back(pair.client.connect(pair.address).outbox<Number>("numbers"));
  CHECK(pair.eventually([&] {
    for (auto& outbox : outboxes) outbox.send(1);
    for (auto& outbox : outboxes) outbox.flush(pair.patience());
    return met.load();
  }));
}

TEST_CASE("many receivers share a mailbox, each message going to one, and close wakes them all") {
  Pair pair(three_threads(), {}, each_transport());
  constexpr Number kEach = 20'000;
  auto mailbox = pair.server.mailbox<Number>("numbers", {.window_bytes = 16 * KiB});
  std::vector<std::atomic<int>> deliveries(kThreads * kEach);
  const std::jthread senders([&] {
    send_from_threads(pair, kEach);
    mailbox.close();
  });
  in_parallel([&](Number index) {
    const auto count = [&](Message<Number>& message) { ++deliveries.at(*message); };
    while (index % 2 == 0 && mailbox.drain(count, forever) > 0) {
    }
    while (auto message = mailbox.receive()) count(message);
  });
  CHECK(std::count(deliveries.begin(), deliveries.end(), 1) == std::ssize(deliveries));
}

TEST_CASE("one Caller serves many threads, with replies from yet another") {
  Pair pair(three_threads(), three_threads(), each_transport());
  Collected<Request<Number, Number>> deferred;
  const auto service = pair.server.serve<Number, Number>("echo", [&](Request<Number, Number>& request) {
    *request % 50 == 0 ? deferred.add(std::move(request)) : request.reply(*request);
  });
  const std::jthread worker([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(100us)) {
      for (auto& request : deferred.take()) request.reply(*request);
    }
  });
  const auto caller = pair.endpoint.caller<Number, Number>("echo");
  in_parallel([&](Number index) {
    for (Number number = index; number < 4'000; number += kThreads) {
      if (number % 1001 == 1000) pair.endpoint.replace_link();
      CHECK(caller.call(number, pair.patience()) == number);
    }
  });
}

TEST_CASE("handles come and go on many threads while others watch") {
  Pair pair(three_threads(), three_threads(), each_transport());
  const std::jthread watcher([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
      CHECK(!pair.server.metrics().empty());
      for (const Endpoint& endpoint : pair.server_states.endpoints()) {
        CHECK(endpoint.peer_name() == "client");
        CHECK(endpoint.stats().messages_sent == 0);
      }
    }
  });
  in_parallel([&](Number index) {
    for (int round = 0; round < 10; ++round) {
      const auto listener =
          pair.server.listen(pair.properties().scheme == "tcp" ? "tcp://127.0.0.1:0"
                                                               : pair.address + "-" + std::to_string(index));
      const Endpoint endpoint = pair.client.connect(listener.address());
      Feed stream(endpoint, pair.server, std::to_string(index));
      stream.send(120);
      stream.check_all_arrive(pair);
      endpoint.close();
    }
  });
}

TEST_CASE("destroying a Registration or an Outbox waits for its running callback") {
  Pair pair({}, {}, each_transport());
  std::atomic<int> entered = 0;
  std::atomic<int> left = 0;
  const auto dawdle = [&] {
    ++entered;
    std::this_thread::sleep_for(30ms);
    ++left;
  };
  auto handler = pair.server.on<Number>("handled", [&](Message<Number>&) { dawdle(); });
  pair.endpoint.outbox<Number>("handled").send(1);
  REQUIRE(pair.eventually([&] { return entered == 1; }));
  handler = {};
  CHECK(left == 1);

  const auto mailbox = pair.server.mailbox<Number>("kept");
  auto outbox = pair.endpoint.outbox<Number>("kept");
  outbox.on_confirmed([&](Number) { dawdle(); });
  outbox.send(1);
  REQUIRE(pair.eventually([&] { return entered == 2; }));
  outbox = {};
  CHECK(left == 2);
}

TEST_CASE("shutdown wakes every thread that waits") {
  Pair pair({}, {}, each_transport());
  const auto unread = pair.server.mailbox<Number>("unread", {.window_bytes = 1 * KiB});
  auto empty = pair.client.mailbox<Number>("empty");
  auto outbox = pair.endpoint.outbox<Number>("unread");
  const auto caller = pair.endpoint.caller<Number, Number>("absent");
  const Endpoint dialling = pair.client.connect(pair.fresh_address());
  const std::array<std::function<void()>, kThreads> waits{
      [&] { *empty.receive(); }, [&] { caller.call(1, forever); }, [&] { dialling.wait_connected(); },
      [&] {
        while (true) outbox.send(1);
      }};
  const std::jthread stopper([&] {
    CHECK(pair.eventually([&] { return outbox.confirmed() > 0; }));
    pair.client.shutdown(pair.moment());
  });
  in_parallel([&](Number index) { CHECK(thrown(waits[index]).error.has_value()); });
}

TEST_CASE("a sender and a receiver that keep falling asleep lose no wake-up") {
  const Setup sleepy{[](Config& config) { config.spin = 5us; }};
  Pair pair(sleepy, sleepy, each_transport());
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  for (Number number = 0; number < 5'000; ++number) {
    const Duration until = pair.now() + number % 40 * 500ns;  // sweeps across the moment of falling asleep
    while (pair.now() < until) {
    }
    outbox.send(number);
    REQUIRE(*mailbox.receive(pair.patience()) == number);
  }
}

TEST_CASE("threads publish into one topic while subscribers come and go") {
  Pair pair(three_threads(), three_threads(), each_transport());
  constexpr Number kEach = 20'000;
  auto topic =
      pair.server.topic<Number>("news", {.when_slow = WhenSlow::wait, .max_bytes = 16 * KiB, .history = 8});
  auto steady = pair.endpoint.subscribe<Number>("news");
  steady.wait_subscribed(pair.patience());
  std::array<Sequence, kThreads> sequences;
  const auto note = [&](Message<Number>& number) {
    sequences.at(*number % kThreads).note(*number / kThreads);
  };
  steady.on_readable([&] { steady.drain(note); });
  in_parallel([&](Number index) {
    const Endpoint endpoint = pair.client.connect(pair.address);
    for (Number number = 0; number < kEach; ++number) {
      topic.publish(number * kThreads + index);
      if (number % 1000 == 0) (void)*endpoint.subscribe<Number>("news").receive(pair.patience());
    }
  });
  for (const Sequence& sequence : sequences) {
    CHECK(pair.eventually([&] { return sequence.count() == kEach; }));
    CHECK(sequence.faults() == 0);
  }
  steady = {};
}

TEST_CASE("workers answer the calls of many threads, each with its own metadata") {
  Pair pair(three_threads(), three_threads(), each_transport());
  const auto service = pair.server.serve<Number, std::string>(
      "tag", [](auto& request) { return request.metadata().at(0).second; }, {.workers = 3});
  const auto caller = pair.endpoint.caller<Number, std::string>("tag");
  in_parallel([&](Number index) {
    for (Number number = 0; number < 500; ++number) {
      const std::string tag = pattern(10 * number, index);
      if (caller.call(number, {pair.patience(), {{"tag", tag}}}) != tag)
        throw std::runtime_error("another call's metadata");
    }
  });
}

TEST_CASE("a shutdown ends the waits of a blocked worker, and counts the messages behind it") {
  Pair pair({}, {}, each_transport());
  auto never = pair.server.mailbox<Number>("written to by nobody");
  std::atomic<bool> has_begun{false};
  Collected<Failure> ends;
  const auto handler = pair.server.on<Number>("block",
                                              [&](auto& /*message*/) {
                                                has_begun = true;
                                                ends.add(never.receive());
                                              },
                                              {.workers = 1});
  auto outbox = pair.endpoint.outbox<Number>("block");
  for (Number number = 0; number < 3; ++number) outbox.send(number);
  outbox.flush(pair.patience());
  REQUIRE(pair.eventually([&] { return has_begun.load(); }));
  CHECK(Failure(pair.server.shutdown(pair.moment())).mentions("2 messages"));
  REQUIRE(ends.size() == 1);
  CHECK(ends.items().front() == Errc::closed);
}

}  // namespace
}  // namespace verbline::test

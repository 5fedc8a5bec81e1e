// Handlers that block on their workers. A simulated thread cannot, so these run only on real transports.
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

TEST_CASE_FIXTURE(Crew, "a shutdown keeps the endpoints open for workers that finish their backlog") {
  meet_in_groups_of(1);
  Sequence sequence;
  const auto handler =
      server.on<Number>("work", [&](auto& message) { sequence.note(meet(*message)); }, {.workers = 2});
  auto outbox = endpoint.outbox<Number>("work");
  for (Number number = 0; number < 100; ++number) outbox.send(number);
  outbox.flush(patience());
  CHECK_FALSE(server.shutdown());
  CHECK(sequence.count() == 100);
  CHECK(sequence.faults() == 0);
}

}  // namespace
}  // namespace verbline::test

// A thread that shares a handle, or is slow in it, must not hold up the others.
#include <sys/resource.h>

#include <latch>
#include <thread>

#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

// Its encoding waits, if it is told where.
struct Report {
  std::latch* begun = nullptr;
  std::latch* may_end = nullptr;
  std::size_t bytes = 1;
};

struct Reports {
  static constexpr std::string_view message_name = "test.Reports";
  std::vector<Report> all;
  static constexpr auto message_fields = std::tuple{&Reports::all};
};

}  // namespace
}  // namespace verbline::test

template <>
struct verbline::Codec<verbline::test::Report> {
  static std::string_view name() { return "test.Report"; }
  static std::size_t size(const test::Report& report) { return report.bytes; }
  static void encode(const test::Report& report, std::span<std::byte> room) {
    std::fill(room.begin(), room.end(), std::byte{});
    if (report.begun == nullptr) return;
    report.begun->count_down();
    report.may_end->wait();
  }
  static std::optional<test::Report> decode(std::span<const std::byte> bytes) {
    return test::Report{.bytes = bytes.size()};
  }
};

namespace verbline::test {
namespace {

void check_calls_pass_a_slow_encoding(Pair& pair, std::size_t bytes, bool slow_reply) {
  std::latch begun(1);
  std::latch may_end(1);
  const Reports slow{{{&begun, &may_end, bytes}}};
  Collected<Request<Reports, Reports>> held;
  const auto service = pair.server.serve<Reports, Reports>("report", [&](auto& request) {
    slow_reply && !request->all.empty() ? held.add(std::move(request)) : request.reply(*request);
  });
  const auto caller = pair.endpoint.caller<Reports, Reports>("report");
  std::atomic<std::size_t> echoed = 0;
  const auto note = [&](Message<Reports>& reply) { echoed = reply->all.at(0).bytes; };
  if (slow_reply) {
    REQUIRE(caller.try_call({{Report{}}}, forever, note) == SendResult::sent);
    REQUIRE(pair.eventually([&] { return held.size() == 1; }));
  }
  const std::jthread encoder(
      [&] { slow_reply ? held.take().at(0).reply(slow) : (void)caller.try_call(slow, forever, note); });
  begun.wait();
  std::atomic<bool> answered = false;
  const std::jthread other([&] { answered = !thrown([&] { caller.call({}, pair.patience()); }).error; });
  CHECK(pair.eventually([&] { return answered.load(); }));
  may_end.count_down();
  CHECK(pair.eventually([&] { return echoed == slow.all[0].bytes; }));
}

TEST_CASE("while one thread encodes a request or a reply, calls on the same Caller go on") {
  Pair pair({}, {}, each_transport());
  for (const bool slow_reply : {false, true}) {
    for (const std::size_t bytes : {1 * KiB, 100 * KiB})
      check_calls_pass_a_slow_encoding(pair, bytes, slow_reply);
  }
}

TEST_CASE("a shutdown with a short linger ends one that another thread began with none") {
  Pair pair({}, {}, each_transport());
  pair.endpoint.outbox<Number>("absent").send(0);
  const std::jthread patient([&] { pair.client.shutdown(forever); });
  REQUIRE(pair.reaches(pair.endpoint, State::closing));
  pair.client.shutdown(0s);
  CHECK(pair.failure_of(pair.endpoint) == Errc::timed_out);
}

TEST_CASE("a reply wakes only the thread that waits for it, however many share the Caller") {
  constexpr std::size_t kCallers = 100;
  Pair pair({}, {}, each_transport());
  Collected<Request<Number, Number>> requests;
  const auto service =
      pair.server.serve<Number, Number>("slow", [&](auto& request) { requests.add(std::move(request)); });
  const auto caller = pair.endpoint.caller<Number, Number>("slow");
  Collected<long> sleeps;
  std::vector<std::jthread> threads;
  while (threads.size() < kCallers) {
    threads.emplace_back([&] {
      rusage before{};
      rusage after{};
      getrusage(RUSAGE_THREAD, &before);
      (void)thrown([&] { caller.call(0, pair.patience()); });
      getrusage(RUSAGE_THREAD, &after);
      sleeps.add(after.ru_nvcsw - before.ru_nvcsw);
    });
    REQUIRE(pair.eventually([&] { return requests.size() == threads.size(); }));
  }
  std::size_t answers = 0;
  for (auto& request : requests.take()) {
    request.reply(0);
    ++answers;
    REQUIRE(pair.eventually([&] { return sleeps.size() == answers; }));
  }
  CHECK(sleeps.items().back() < static_cast<long>(kCallers) / 4);
}

}  // namespace
}  // namespace verbline::test

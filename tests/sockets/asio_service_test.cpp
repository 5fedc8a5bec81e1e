// Services whose handlers are Asio coroutines.
#include "verbline/asio.hpp"

#include <poll.h>

#include <boost/asio.hpp>
#include <thread>

#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

namespace asio = boost::asio;

// Answers at once, after a wait, by throwing, or by failing the call.
asio::awaitable<std::string> answer_by_kind(Request<Number, std::string>& request) {
  if (*request % 4 == 1) co_await asio::post(co_await asio::this_coro::executor, asio::use_awaitable);
  if (*request % 4 == 2) throw std::range_error("thrown " + std::to_string(*request));
  if (*request % 4 == 3) request.fail("failed " + std::to_string(*request));
  co_return "answered " + std::to_string(*request);
}

asio::awaitable<void> ask_each_kind(Caller<Number, std::string> caller, Number first,
                                    std::atomic<Number>& right) {
  const CallOptions options;
  for (Number number = first; number < first + 40; ++number) {
    std::string said;
    try {
      said = co_await async_call(caller, number, options, asio::use_awaitable);
    } catch (const Error& error) {
      if (error.errc() == Errc::remote_error) said = error.what();
    }
    const std::array words{"answered ", "answered ", "thrown ", "failed "};
    const bool has_words = said.find(words.at(number % 4) + std::to_string(number)) != std::string::npos;
    // The text of an exception stays in the server's log.
    if (number % 4 == 2 ? !has_words && said.find("the handler threw") != std::string::npos : has_words)
      ++right;
  }
}

TEST_CASE("co_serve gives each call its own outcome, under a driver or on many threads") {
  World world(each_transport());
  for (const unsigned threads : {0U, 2U}) {
    Runtime runtime = world.runtime("both", {[&](Config& config) { config.threads = threads; }});
    asio::io_context io;
    std::optional<AsioDriver> driver;
    if (threads == 0) driver.emplace(io.get_executor(), runtime);
    const auto service = co_serve<Number, std::string>(io.get_executor(), runtime, "kinds", &answer_by_kind);
    const Listener listener = runtime.listen(world.fresh_address());
    const auto caller = runtime.connect(listener.address()).caller<Number, std::string>("kinds");
    constexpr Number kClients = 64;
    std::atomic<Number> right{0};
    std::atomic<Number> ended{0};
    for (Number client = 0; client < kClients; ++client) {
      co_spawn(io, ask_each_kind(caller, 1001 * client, right), [&](const std::exception_ptr& /*error*/) {
        if (++ended == kClients) io.stop();
      });
    }
    std::vector<std::jthread> runners;
    while (runners.size() < threads) runners.emplace_back([&] { io.run_for(world.patience()); });
    io.run_for(world.patience());
    runners.clear();
    CHECK(right == kClients * 40);
  }
  CHECK(world.logged(R"(the handler of "kinds" threw: thrown)") >= 2);
}

// A service on a driven runtime, whose coroutines all wait until the gate is cancelled.
struct GatedService {
  GatedService() {
    const auto pass_gate = [this, held = held](Request<Number, void>& /*request*/) -> asio::awaitable<void> {
      ++waiting;
      boost::system::error_code cancelled;
      co_await gate->async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
    };
    service = co_serve<Number, void>(io->get_executor(), runtime, "gate", pass_gate, {.window_bytes = MiB});
  }

  void call_until_all_wait(Number count) {
    waiting = 0;
    for (Number sent = 0; sent < count;) {
      const auto count_reply = [this](const auto& reply) { ++(reply ? answered : failed); };
      caller.try_call(sent, forever, count_reply) == SendResult::sent ? ++sent : io->run_one();
    }
    run_until([&] { return waiting == count; });
  }
  void run_until(const std::function<bool()>& done) {
    while (!done()) REQUIRE(io->run_one_for(world.patience()) == 1);
  }

  World world{each_transport()};
  Number waiting = 0;
  Number answered = 0;
  Number failed = 0;
  std::shared_ptr<int> held = std::make_shared<int>();
  Runtime runtime = world.runtime("alone", {[](Config& config) { config.threads = 0; }});
  std::optional<asio::io_context> io{std::in_place};
  std::optional<asio::steady_timer> gate{std::in_place, *io, std::chrono::hours(1)};
  std::optional<AsioDriver> driver{std::in_place, io->get_executor(), runtime};
  Registration service;
  Listener listener = runtime.listen(world.fresh_address());
  Caller<Number, void> caller = runtime.connect(listener.address()).caller<Number, void>("gate");
};

TEST_CASE("co_serve runs all its requests at once, finishes them after it is closed, and leaves no work") {
  GatedService gated;
  constexpr Number kCount = detail::IdleWorkers::kMost + 100;
  gated.call_until_all_wait(kCount);
  gated.gate->cancel();
  gated.run_until([&] { return gated.answered == kCount; });

  gated.call_until_all_wait(10);
  gated.service = {};
  gated.gate->cancel();
  gated.run_until([&] { return gated.answered + gated.failed == kCount + 10; });
  gated.driver.reset();
  gated.io->run_for(gated.world.patience());
  CHECK(gated.io->stopped());
  CHECK(gated.held.use_count() == 1);
}

TEST_CASE("requests whose coroutines go with their io_context fail, and whoever polls next is woken") {
  GatedService gated;
  gated.call_until_all_wait(20);
  gated.gate->cancel();
  gated.run_until([&] { return gated.answered == 20; });
  gated.call_until_all_wait(10);

  gated.driver.reset();
  pollfd ready{gated.runtime.fd(), POLLIN, 0};
  CHECK(::poll(&ready, 1, 0) == 1);
  gated.gate.reset();
  gated.io.reset();
  gated.service = {};
  for (int polls = 0; gated.failed != 10 && polls < 1000; ++polls) gated.runtime.poll(gated.world.patience());
  CHECK(gated.failed == 10);
  CHECK(gated.held.use_count() == 1);
}

}  // namespace
}  // namespace verbline::test

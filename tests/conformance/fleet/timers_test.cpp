// Runtime::after and Runtime::every.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

struct Clockwork : World {
  // By then a timer that was set before, for a moment or less, has had its turn.
  void let_timers_run() {
    std::atomic<bool> ran{false};
    const Registration last = host.after(2 * moment(), [&] { ran = true; });
    REQUIRE(eventually([&] { return ran.load(); }));
  }

  Runtime host = runtime("host", {[](Config& config) { config.threads = 2; }});
  std::atomic<int> runs{0};
};

TEST_CASE_FIXTURE(Clockwork,
                  "after runs a move-only task once, on a progress thread, and not before its time") {
  Collected<std::optional<unsigned>> threads;
  const Registration never = host.after(forever, [&] { ++runs; });
  const Registration late = host.after(10 * patience(), [&] { ++runs; });
  const Registration soon =
      host.after(moment(), [&, owned = std::make_unique<int>()] { threads.add(Runtime::this_thread()); });
  let_timers_run();
  let_timers_run();
  CHECK((threads.items() == std::vector<std::optional<unsigned>>{0U}));
  CHECK(runs == 0);
}

TEST_CASE_FIXTURE(Clockwork, "a timer that is set on a progress thread runs there") {
  Collected<Registration> timers;
  std::atomic<unsigned> thread{0};
  host.post(1, [&] { timers.add(host.after(0s, [&] { thread = Runtime::this_thread().value_or(0); })); });
  CHECK(eventually([&] { return thread == 1 && timers.size() == 1; }));
}

TEST_CASE_FIXTURE(Clockwork,
                  "every runs until its Registration is destroyed, also after its task has thrown") {
  Registration timer = host.every(1ms, [&] {
    if (++runs == 1) throw std::runtime_error("the first run fails");
  });
  REQUIRE(eventually([&] { return runs >= 5; }));
  timer = {};
  const int seen = runs;
  let_timers_run();
  CHECK(runs == seen);
  CHECK(logged("the first run fails") == 1);
}

TEST_CASE_FIXTURE(Clockwork, "a task may destroy its own timer") {
  Collected<Registration> timer;
  timer.add(host.every(1ms, [&] { runs += static_cast<int>(timer.take().size()) + (runs != 0 ? 1 : 0); }));
  REQUIRE(eventually([&] { return runs != 0; }));
  let_timers_run();
  CHECK(runs == 1);
}

TEST_CASE_FIXTURE(Clockwork,
                  "a timer lets go of its task once it has run, is destroyed, or its runtime has shut down") {
  const auto held = std::make_shared<int>();
  const Registration done = host.after(0s, [held] {});
  (void)host.after(forever, [held] {});
  CHECK(eventually([&] { return held.use_count() == 1; }));
  const Registration left = host.every(patience(), [held] {});
  host.shutdown();
  CHECK(held.use_count() == 1);
  CHECK_FAILS(Errc::closed, host.after(0s, [] {}));
}

TEST_CASE_FIXTURE(Clockwork, "a timer without a task or a period is refused") {
  CHECK_FAILS(Errc::bad_config, host.every(0s, [] {}));
  CHECK_FAILS(Errc::bad_config, host.every(-1s, [] {}));
  CHECK_FAILS(Errc::bad_config, host.after(1s, {}));
}

TEST_CASE("without threads a timer runs inside poll, and the periods that passed meanwhile are left out") {
  World world;
  Runtime host = world.runtime("host", {[](Config& config) { config.threads = 0; }});
  int runs = 0;
  const Registration timer = host.every(world.moment(), [&] { ++runs; });
  world.sleep(10 * world.moment());
  CHECK(runs == 0);
  CHECK(world.eventually([&] { return runs != 0; }, &host));
  CHECK(runs < 5);
}

}  // namespace
}  // namespace verbline::test

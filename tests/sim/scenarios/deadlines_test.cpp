// A call's deadline counts all the time that its request has waited, wherever that was.
#include "runtime/protocol/peer_clock.hpp"
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

// A service that notes how much time each request had left.
struct Timed : Scene {
  explicit Timed(const Setting& its_setting) : Scene(its_setting) {
    call(0, 1min);
    wait(100ms);
    left.clear();
  }
  void call(std::size_t size, Duration timeout) const {
    REQUIRE(caller.try_call(std::string(size, 'x'), timeout, [](auto& /*reply*/) {}) == SendResult::sent);
  }
  void wait(Duration time) {
    world.run_until([] { return false; }, world.now() + time);
  }

  std::vector<Duration> left;
  Registration service = server.runtime().serve<std::string, void>(
      "work", [this](auto& request) { left.push_back(request.remaining()); });
  Caller<std::string, void> caller = link.dialled.caller<std::string, void>("work");
};

TEST_CASE("after a stall, calls that have expired do not run, and the others have less time") {
  for (const Setting& setting : every_setting()) {
    for (const Duration stall : {500ms, 5000ms}) {  // the second breaks the link
      Timed timed(setting);
      timed.server.freeze(stall);
      for (const std::size_t size : {0 * kKiB, 100 * kKiB, 1 * kKiB}) timed.call(size, 200ms);
      timed.call(0, 20s);
      timed.wait(10s);
      REQUIRE(timed.left.size() == 1);
      CHECK(timed.left.front() <= 20s - stall + 20ms);
      CHECK(timed.left.front() >= 17s - stall);
    }
  }
}

TEST_CASE("a small call behind a large one is not charged for the time before it was made") {
  Timed timed({});
  std::vector<Request<std::string, void>> held;
  std::vector<Duration> left;
  const auto keep = [&](auto& request) {
    left.push_back(request.remaining());
    held.push_back(std::move(request));
  };
  const auto narrow = timed.server.runtime().serve<std::string, void>("narrow", keep, {.max_bytes = kKiB});
  timed.caller = timed.link.dialled.caller<std::string, void>("narrow");
  timed.call(100 * kKiB, 1min);
  timed.call(100 * kKiB, 1min);  // waits for the room of the first
  timed.wait(5s);
  timed.call(0, 2s);
  timed.wait(1s);
  held.clear();
  timed.wait(100ms);
  REQUIRE(left.size() == 3);
  CHECK(left.back() > 900ms);
  CHECK(left.back() < 1100ms);
}

TEST_CASE("a caller's clock that stood still looks like a delay for one round trip only") {
  detail::PeerClock clock;
  const auto at = [](Duration time) { return TimePoint(time); };
  CHECK_FALSE(clock.handle_record({10s, {}}, at(1000s)));
  CHECK(clock.handle_record({11s, {}}, at(1004s)));
  CHECK(clock.sent_at(at(1004s)) < at(1002s));
  SUBCASE("it stood still") {
    CHECK_FALSE(clock.handle_record({11001ms, 1004s}, at(1004002ms)));
    CHECK_FALSE(clock.handle_record({12s, {}}, at(1005s)));
    CHECK(clock.sent_at(at(1005s)) == at(1005s));
  }
  SUBCASE("it was a delay") {
    CHECK_FALSE(clock.handle_record({14001ms, 1004s}, at(1009s)));
    CHECK(clock.sent_at(at(1009s)) < at(1005s));
  }
}

}  // namespace
}  // namespace verbline::sim

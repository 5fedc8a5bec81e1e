// A lock that is biased to one thread still keeps all others out.
#include <doctest/doctest.h>

#include <thread>

#include "runtime/progress/callback_gate.hpp"
#include "runtime/progress/optional_mutex.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

bool earns(LockBias& bias, unsigned uses) {
  bool earned = false;
  for (; uses != 0; --uses) earned = bias.count_use();
  return earned;
}

TEST_CASE("only the first thread with an unbroken run ever gets a lock's bias") {
  const auto platform = make_system_platform();
  LockBias bias(*platform);
  const auto other_earns = [&](unsigned uses) {
    bool earned = false;
    std::jthread([&] { earned = earns(bias, uses) || bias.is_mine(); }).join();
    return earned;
  };
  CHECK_FALSE(earns(bias, LockBias::kRun - 1));
  CHECK_FALSE(other_earns(1));
  CHECK_FALSE(earns(bias, LockBias::kRun - 1));
  CHECK(earns(bias, 1) == platform->can_fence_others());
  CHECK(bias.is_mine() == platform->can_fence_others());

  bias.revoke();
  CHECK_FALSE(bias.try_enter());
  CHECK_FALSE(bias.favourite_is_inside());
  CHECK_FALSE(other_earns(2 * LockBias::kRun));
  CHECK(earns(bias, LockBias::kRun) == platform->can_fence_others());
}

TEST_CASE("closing a biased gate waits for its favourite, who does not get in again") {
  const auto platform = make_system_platform();
  for (std::uint64_t round = 0; round < 200; ++round) {
    CallbackGate gate;
    gate.allow_bias(*platform);
    std::uint64_t calls = 0;  // plain, so that TSan sees any that the close does not wait for
    std::atomic<bool> is_due = false;
    std::jthread favourite([&] {
      while (true) {
        const CallbackGate::Entry entry(gate, true);
        if (!entry) return;
        if (calls == LockBias::kRun - 100 + round) {
          is_due = true;
          if (round % 2 == 0) std::this_thread::sleep_for(200us);
        }
        ++calls;
      }
    });
    while (!is_due) std::this_thread::yield();
    CHECK(gate.close());
    const std::uint64_t at_close = calls;
    favourite.join();
    CHECK(calls == at_close);
  }
}

TEST_CASE("the favourite of a gate may close it from inside") {
  const auto platform = make_system_platform();
  CallbackGate gate;
  gate.allow_bias(*platform);
  const auto gets_in = [&] { return static_cast<bool>(CallbackGate::Entry(gate, true)); };
  for (unsigned use = 0; use < LockBias::kRun; ++use) REQUIRE(gets_in());
  {
    const CallbackGate::Entry entry(gate, true);
    CHECK(gate.occupied());
    CHECK_FALSE(gets_in());
    CHECK_FALSE(gate.close());
    CHECK(entry.closed_from_inside());
  }
  CHECK_FALSE(gets_in());
}

TEST_CASE("an OptionalMutex loses no update when other threads keep taking it from its favourite") {
  constexpr std::uint64_t kIntrusions = 300;
  const Context context(Config{}, make_system_platform());
  OptionalMutex mutex(context);
  std::uint64_t total = 0;
  const auto add_one = [&] {
    const std::lock_guard lock(mutex);
    const std::uint64_t before = total;
    if (before % 1000 == 0) std::this_thread::yield();
    total = before + 1;
  };
  std::atomic<std::uint64_t> by_favourite = 0;
  {
    const std::jthread favourite([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); by_favourite.fetch_add(1, std::memory_order_relaxed)) add_one();
    });
    const auto intrude = [&] {
      for (std::uint64_t count = 0; count < kIntrusions; ++count) {
        const std::uint64_t enough =
            by_favourite.load(std::memory_order_relaxed) + 2 * std::uint64_t{LockBias::kRun};
        while (by_favourite.load(std::memory_order_relaxed) < enough) std::this_thread::sleep_for(50us);
        add_one();
      }
    };
    const std::jthread second(intrude);
    intrude();
  }
  CHECK(total == by_favourite + 2 * kIntrusions);
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail

// What blocks on a helper thread holds up nothing else.
#include <doctest/doctest.h>

#include <filesystem>
#include <thread>

#include "runtime/context/context.hpp"
#include "tests/unit/mock_domain.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

using test::MockDomain;
using test::Turnstile;

struct WithHelpers {
  ~WithHelpers() { context.platform->finish_offloaded(); }

  bool pin(const Buffer& buffer) {
    const auto pinned = std::make_shared<Turnstile>();
    pinned->open();
    context.pin(buffer, domain, Access::read_source, [&] { return [pinned] { pinned->pass(); }; });
    return pinned->await_arrivals(1);
  }

  Turnstile held;
  const std::shared_ptr<MockDomain> domain = std::make_shared<MockDomain>();
  std::array<std::byte, 64> memory{};
  Context context{{.max_pool_bytes = 16 << 20}, make_system_platform()};
};

std::ptrdiff_t running_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST_CASE_FIXTURE(WithHelpers,
                  "look-ups that hang delay no other look-up and no pin, and leave few threads") {
  constexpr unsigned kLookUps = 200;
  const std::ptrdiff_t before = running_threads();
  for (unsigned count = 0; count < kLookUps; ++count)
    context.platform->offload(Chore::look_up, [this] { held.pass(); });
  CHECK(held.await_arrivals(kLookUps));
  CHECK(pin(context.buffers->try_allocate(64).value()));
  CHECK(held.open());
  const TimePoint deadline = context.platform->now() + 30s;
  while (running_threads() > before + 10 && context.platform->now() < deadline)
    std::this_thread::sleep_for(1ms);
  CHECK(running_threads() <= before + 10);
}

TEST_CASE_FIXTURE(WithHelpers, "dropping a pinned Buffer does not wait for the unpin, but released does") {
  std::atomic<int> pins_at_release = -1;
  Buffer buffer = lent_buffer(context.budget, memory, [&] { pins_at_release = domain->pins.load(); });
  Storage::range_of(buffer)->pin(domain, Access::read_source, false);
  domain->unpinning = &held;
  buffer = {};
  CHECK(held.await_arrivals(1));
  CHECK(pins_at_release == -1);
  CHECK(held.open());
  context.platform->finish_offloaded();
  CHECK(pins_at_release == 0);
}

TEST_CASE_FIXTURE(WithHelpers, "an allocation takes an empty slab's room without waiting for its unpin") {
  Storage::range_of(context.buffers->try_allocate(8 << 20).value())->pin(domain, Access::read_target, false);
  domain->unpinning = &held;
  CHECK(context.buffers->try_allocate(1 << 20));
  CHECK(held.await_arrivals(1));
  CHECK(held.open());
}

TEST_CASE_FIXTURE(WithHelpers, "a pinned Buffer that outlives the helpers is released by its last owner") {
  int released = 0;
  Buffer buffer = lent_buffer(context.budget, memory, [&] { ++released; });
  REQUIRE(pin(buffer));
  context.platform->finish_offloaded();
  buffer = {};
  CHECK(released == 1);
  CHECK(domain->pins == 0);
}

TEST_CASE("a task may end the helpers that it runs on") {
  const auto done = std::make_shared<Turnstile>();
  done->open();
  const auto platform = make_system_platform();
  platform->offload(Chore::look_up, [platform, done] {
    platform->finish_offloaded();
    done->pass();
  });
  CHECK(done->await_arrivals(1));
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail

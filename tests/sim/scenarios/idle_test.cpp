// What channels keep once a burst is over.
#include <malloc.h>

#include "tests/conformance/talks.hpp"

namespace verbline::test {
namespace {

// A sanitizer has an allocator of its own, and then this is 0.
std::size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST_CASE_FIXTURE(Talks,
                  "an idle stream takes under 7 KiB at each end, also after a burst, and works again") {
  constexpr std::size_t kStreams = 200;
  std::vector<std::pair<Talk, Talk>> talks(kStreams);
  const auto burst = [&](Talk& from, Talk& to) {
    const std::size_t sent = saturate(from);
    for (std::size_t number = 0; number < sent; ++number) REQUIRE(has_pattern(next(to), 1000, number));
  };
  const auto use = [&](Talk& near, Talk& far) {
    near = open();
    far = take();
    burst(near, far);
    burst(far, near);
  };
  use(talks.front().first, talks.front().second);
  sleep(20s);
  const std::size_t before = heap_bytes();
  for (auto& [near, far] : talks) use(near, far);
  sleep(20s);
  CHECK(heap_bytes() <= before + kStreams * 2 * 7 * KiB);
  for (auto& [near, far] : talks) burst(near, far);
}

TEST_CASE_FIXTURE(Pair,
                  "an idle outbox and its place in a mailbox together take under 6 KiB, also after a burst") {
  constexpr std::size_t kOutboxes = 200;
  const auto sink = server.on<std::string>("sink", [](auto&) {});
  std::vector<Outbox<std::string>> outboxes(kOutboxes + 1);
  const auto burst = [&](Outbox<std::string>& outbox) {
    outbox = endpoint.outbox<std::string>("sink");
    fill(outbox, [](Number number) { return pattern(1000, number); });
    outbox.flush(patience());
  };
  burst(outboxes.back());
  sleep(20s);
  const std::size_t before = heap_bytes();
  for (auto& outbox : std::span(outboxes).first(kOutboxes)) burst(outbox);
  sleep(20s);
  CHECK(heap_bytes() <= before + kOutboxes * 6 * KiB);
}

}  // namespace
}  // namespace verbline::test

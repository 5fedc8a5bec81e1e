// What channels keep once a burst is over.
#include <malloc.h>

#include "tests/conformance/talks.hpp"

namespace verbline::test {
namespace {

// A sanitizer has an allocator of its own, and then this is 0.
std::size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST_CASE_FIXTURE(Talks,
                  "an idle stream takes under 10 KiB at each end, also after a burst, and works again") {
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
  CHECK(heap_bytes() <= before + kStreams * 2 * 10 * KiB);
  for (auto& [near, far] : talks) burst(near, far);
}

}  // namespace
}  // namespace verbline::test

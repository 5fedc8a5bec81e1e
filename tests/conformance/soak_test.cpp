#include <malloc.h>

#include "tests/conformance/ordeals.hpp"

namespace verbline::test {
namespace {

void print_totals(Pair& pair) {
  const EndpointStats near = pair.endpoint.stats();
  const EndpointStats far = pair.accepted().stats();
  MESSAGE(pair.properties().scheme, ": ", far.messages_received, " messages out, ", near.messages_received,
          " back, ", near.recoveries, " recoveries, ", near.frames_replayed + far.frames_replayed,
          " frames replayed");
}

std::size_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

TEST_CASE("100,000 calls through 100 broken links each run exactly once" * doctest::test_suite("soak")) {
  Pair pair;
  call_through_breaks(pair, 100'000, 100);
  print_totals(pair);
}

TEST_CASE("10,000,000 messages survive 1,000 broken links" * doctest::test_suite("soak")) {
  Pair pair;
  stream_through_breaks(pair, 10'000'000, 1'000);
  print_totals(pair);
}

TEST_CASE("many clients read one large Share through broken links and a revoke" *
          doctest::test_suite("soak")) {
  World world;
  const bool is_emulated = world.properties().scheme == "rdma";
  read_one_share(world, is_emulated ? 8 : 200, is_emulated ? 32 * MiB : 4096 * MiB);
}

TEST_CASE("10,000 streams, a tenth of them unread, run through 100 broken links" *
          doctest::test_suite("soak")) {
  constexpr Number kStreams = 10'000;
  // As docs/guarantees.md states it, for both sides together.
  constexpr std::size_t kBound = kStreams * 2 * 24 * KiB + kStreams / 10 * (128 + 68) * KiB;
  Pair pair;
  const std::size_t before = heap_in_use();
  converse_through_breaks(pair, kStreams, 100, [&] {
    MESSAGE("the heap has grown by ", (heap_in_use() - before) / MiB, " MiB of ", kBound / MiB);
    CHECK(heap_in_use() - before < kBound);
  });
  print_totals(pair);
}

}  // namespace verbline::test

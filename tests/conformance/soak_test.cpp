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

}  // namespace verbline::test

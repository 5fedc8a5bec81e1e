#include "tests/conformance/ordeals.hpp"

namespace verbline::test {

TEST_CASE("100,000 calls through 100 broken links each run exactly once" * doctest::test_suite("soak")) {
  Pair pair;
  call_through_breaks(pair, 100'000, 100);
}

TEST_CASE("10,000,000 messages survive 1,000 broken links" * doctest::test_suite("soak")) {
  Pair pair;
  stream_through_breaks(pair, 10'000'000, 1'000);
}

}  // namespace verbline::test

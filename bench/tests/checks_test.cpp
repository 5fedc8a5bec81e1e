// What the benchmark's figures rest on: that it notices wrong messages, and reads quantiles rightly.
#include <doctest/doctest.h>

#include "bench/program/histogram.hpp"
#include "bench/program/lanes.hpp"

namespace bench {
namespace {

TEST_CASE("lanes count messages in order, and none that is lost, doubled, damaged or foreign") {
  Lanes lanes(2);
  for (const Stamp stamp : {Stamp{0}, Stamp{1}, kStampStep}) lanes.check(stamp);
  CHECK(lanes.wrong() == 0);
  for (const Stamp stamp : {kStampStep, 3 * kStampStep, kDamaged, Stamp{2}}) lanes.check(stamp);
  CHECK(lanes.received() == 3);
  CHECK(lanes.wrong() == 4);
}

TEST_CASE("a message with a changed or missing end is damaged") {
  verbline::Runtime runtime({.threads = 0});
  constexpr Stamp kStamp = 5 * kStampStep + 1;

  Fixed<32> fixed = Source<Fixed<32>>(runtime, 32).stamped(kStamp);
  CHECK(Source<Fixed<32>>::stamp_of(fixed, 32) == kStamp);
  ++fixed.words[2];
  CHECK(Source<Fixed<32>>::stamp_of(fixed, 32) == kDamaged);

  std::string text = Source<std::string>(runtime, 100).stamped(kStamp);
  CHECK(Source<std::string>::stamp_of(text, 100) == kStamp);
  CHECK(Source<std::string>::stamp_of(text, 101) == kDamaged);
  ++text.back();
  CHECK(Source<std::string>::stamp_of(text, 100) == kDamaged);

  Source<Large> source(runtime, 1 << 16);
  Large large = source.stamped(kStamp);
  CHECK(Source<Large>::stamp_of(large, 1 << 16) == kStamp);
  large.body = source.stamped(kStamp + kStampStep).body;
  CHECK(Source<Large>::stamp_of(large, 1 << 16) == kDamaged);
}

TEST_CASE("quantiles are never below the truth, nor 1 part in 256 above it") {
  for (const std::int64_t unit : {1, 1'000, 1'000'000'000}) {
    Histogram histogram;
    for (std::int64_t step = 1000; step > 0; --step) histogram.add(Nanoseconds(step * unit));
    for (const std::int64_t rank : {1, 500, 990, 1000}) {
      const double ratio =
          histogram.quantile(static_cast<double>(rank) / 1000) / Seconds(Nanoseconds(rank * unit));
      CHECK(ratio >= 1);
      CHECK(ratio <= 1 + 1.0 / 256);
    }
  }
}

}  // namespace
}  // namespace bench

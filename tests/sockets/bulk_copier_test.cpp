#include "transport/shm/bulk_copier.hpp"

#include <deque>

#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

using detail::BulkCopier;

TEST_CASE("both ways of copying into a ring write exactly their bytes, at any alignment") {
  const std::string source = pattern(400);
  for (const BulkCopier::Way way : {BulkCopier::cached, BulkCopier::streamed}) {
    for (std::size_t offset = 0; offset <= 64; ++offset) {
      for (const std::size_t size : {0U, 1U, 63U, 64U, 65U, 127U, 128U, 333U}) {
        std::string target(512, '-');
        const std::string expected = std::string(target).replace(offset, size, source, 3, size);
        BulkCopier::copy(way, &std::as_writable_bytes(std::span(target))[offset],
                         detail::bytes_of(source).subspan(3, size));
        REQUIRE(target == expected);
      }
    }
  }
}

// What each reading of the copier's clock adds to it.
std::deque<Duration> clock_steps;

detail::TimePoint scripted_clock() {
  static detail::TimePoint now;
  REQUIRE_FALSE(clock_steps.empty());
  now += clock_steps.front();
  clock_steps.pop_front();
  return now;
}

TEST_CASE("the copier changes its way when the other is faster, but not for one interrupted copy") {
  BulkCopier copier(&scripted_clock);
  // The times of two copies the present way, and of two the other way.
  const auto round_with = [&](std::initializer_list<Duration> times) {
    for (const Duration time : times) clock_steps.insert(clock_steps.end(), {0ns, time});
    for (unsigned count = 0; count < BulkCopier::kRound; ++count) {
      const std::string source = pattern(BulkCopier::kLeastBytes, count);
      std::string target(source.size(), '-');
      copier.copy(std::as_writable_bytes(std::span(target)).data(), detail::bytes_of(source));
      REQUIRE(target == source);
    }
    return copier.way();
  };
  CHECK(round_with({1us, 1us, 2us, 2us}) == BulkCopier::cached);
  CHECK(round_with({1us, 4ms, 2us, 2us}) == BulkCopier::cached);
  CHECK(round_with({7us, 7us, 4ms, 2us}) == BulkCopier::streamed);
  CHECK(round_with({2us, 2us, 7us, 7us}) == BulkCopier::streamed);
  CHECK(round_with({2us, 2us, 1us, 1us}) == BulkCopier::cached);
}

}  // namespace
}  // namespace verbline::test

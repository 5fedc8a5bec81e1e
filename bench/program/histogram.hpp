#pragma once
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "bench/program/clocks.hpp"

namespace bench {

// Any number of durations in constant memory, each to 1 part in 256.
class Histogram {
 public:
  void add(Nanoseconds duration) {
    const auto value = static_cast<std::uint64_t>(std::max(duration, Nanoseconds{}).count());
    const auto shift = static_cast<std::uint64_t>(std::bit_width(value / kBucketsPerShift));
    ++buckets_[shift * kBucketsPerShift + (value >> shift)];
    ++count_;
    sum_ += duration;
  }

  std::uint64_t count() const { return count_; }
  Seconds mean() const { return Seconds(sum_) / static_cast<double>(std::max<std::uint64_t>(count_, 1)); }

  // The least duration that `fraction` of all do not exceed, rounded up to the end of its bucket.
  Seconds quantile(double fraction) const {
    const auto rank = static_cast<std::uint64_t>(std::ceil(fraction * static_cast<double>(count_)));
    std::size_t bucket = 0;
    for (std::uint64_t seen = buckets_[0]; seen < rank;) seen += buckets_[++bucket];
    return Nanoseconds(((bucket % kBucketsPerShift + 1) << (bucket / kBucketsPerShift)) - 1);
  }

 private:
  static constexpr std::size_t kBucketsPerShift = 512;

  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>(64 * kBucketsPerShift);
  std::uint64_t count_ = 0;
  Nanoseconds sum_{};
};

}  // namespace bench

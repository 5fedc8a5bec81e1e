#pragma once
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "bench/program/messages.hpp"

namespace bench {

// Checks that each lane's messages arrive once, in order and intact. One thread at a time checks a lane; any
// thread may read the totals.
class Lanes {
 public:
  explicit Lanes(std::size_t count) : lanes_(count), count_(count) {
    for (std::size_t lane = 0; lane < count; ++lane) lanes_[lane].expected = lane;
  }

  [[gnu::always_inline]] void check(Stamp stamp) {
    const std::size_t lane = lane_of(stamp);
    if (lane < count_ && lanes_[lane].expected.load(std::memory_order_relaxed) == stamp) [[likely]] {
      lanes_[lane].expected.store(stamp + kStampStep, std::memory_order_relaxed);
    } else {
      ++wrong_;
    }
  }

  std::uint64_t received() const {
    std::uint64_t total = 0;
    for (const Lane& lane : lanes_) total += number_of(lane.expected.load(std::memory_order_relaxed));
    return total;
  }

  std::uint64_t wrong() const { return wrong_; }

 private:
  struct alignas(64) Lane {  // lanes of different threads share no cache line
    std::atomic<Stamp> expected{0};
  };

  std::vector<Lane> lanes_;
  std::size_t count_;
  std::atomic<std::uint64_t> wrong_{0};
};

}  // namespace bench

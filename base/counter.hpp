#pragma once
#include <atomic>
#include <cstdint>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Written by one thread and read by any, so it needs no locked instruction.
class Counter {
 public:
  void add(std::uint64_t amount = 1) { set(get() + amount); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

}  // namespace verbline::VERBLINE_ABI::detail

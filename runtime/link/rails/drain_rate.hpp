#pragma once
#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// How fast a rail's READs land while it has any.
class DrainRate {
 public:
  void handle_landed(std::size_t bytes, Duration since_last) {
    bytes_ = bytes_ * kKept + static_cast<double>(bytes);
    nanoseconds_ = nanoseconds_ * kKept + static_cast<double>(since_last.count() + 1);
  }
  double bytes_per_nanosecond() const { return bytes_ / nanoseconds_; }  // 0 until it is known

 private:
  static constexpr double kKept = 7.0 / 8;

  double bytes_ = 0;
  double nanoseconds_ = 1;
};

}  // namespace verbline::VERBLINE_ABI::detail

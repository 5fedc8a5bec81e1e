#pragma once
#include <algorithm>
#include <utility>

#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Decides when a subscriber that keeps its topic full counts as slow. It has no clock of its own.
class HoldUp {
 public:
  explicit HoldUp(Duration patience) : patience_(patience) {}

  // It has made room for messages, or has just been given some after it had them all.
  void handle_reading(TimePoint now) { read_at_ = now; }

  // It keeps the topic full. Returns the time from which it counts as slow if that goes on.
  TimePoint handle_holding(TimePoint now, bool others_wait) {
    holds_since_ = std::min(holds_since_, now);
    if (others_wait) starves_since_ = std::min(starves_since_, now);
    const TimePoint due = after(std::min(holds_since_, read_at_), patience_);
    if (starves_since_ == kNever) return due;
    return std::min(due, after(starves_since_, patience_ - debt_at(starves_since_)));
  }

  void handle_released(TimePoint now) {
    holds_since_ = kNever;
    const TimePoint since = std::exchange(starves_since_, kNever);
    if (since == kNever) return;
    debt_ = debt_at(since) + (now - since);
    debt_counted_at_ = since;
  }

 private:
  // How long it has kept others waiting, less a tenth of the time since.
  Duration debt_at(TimePoint time) const { return debt_ - std::min(debt_, (time - debt_counted_at_) / 10); }

  Duration patience_;
  TimePoint read_at_ = kNever;
  TimePoint holds_since_ = kNever;
  TimePoint starves_since_ = kNever;
  Duration debt_{};
  TimePoint debt_counted_at_{};
};

}  // namespace verbline::VERBLINE_ABI::detail

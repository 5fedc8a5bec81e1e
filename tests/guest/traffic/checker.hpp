// Everything that arrives from one peer. A message lost, doubled, reordered or changed ends the program.
#pragma once
#include <optional>
#include <utility>

#include "payload.hpp"
#include "status.hpp"

namespace traffic {

class Checker {
 public:
  struct Tally {
    Counts received{};
    std::uint64_t bytes = 0;
    std::uint64_t over_frame = 0;
    std::uint64_t over_push = 0;
    std::uint64_t empty = 0;
    std::uint64_t largest = 0;
    std::uint64_t longest_gap_ms = 0;
    std::uint64_t longest_lane_gap_ms = 0;  // between two messages of one kind
  };

  explicit Checker(const Pattern& pattern) : pattern_(pattern) {}

  void take(Lane lane, const Small& message) {
    expect_next(lane, message.number);
    count(lane, sizeof message, message == small_message(message.number));
  }

  // A bare string has no number, so that it can be empty; its size and bytes stand for one.
  void take(const std::string& text) {
    const std::uint64_t number = tally_.received[kText];
    count(kText, text.size(),
          text.size() == text_size(number) && pattern_.matches(number, text.data(), text.size()));
  }

  void take(const Bulk& message) {
    expect_next(kBulk, message.number);
    std::string_view bytes = message.copied;
    if (bytes.empty()) bytes = {reinterpret_cast<const char*>(message.lent.data()), message.lent.size()};
    if (!pattern_.matches(message.number, bytes.data(), bytes.size())) {
      fail(describe(kBulk) + ": " + pattern_.damage(message.number, bytes));
    }
    count(kBulk, message.size, message.lent.size() + message.copied.size() == message.size);
  }

  void take(const Counts& totals) {
    if (totals_) fail("the totals arrived twice");
    totals_ = totals;
  }

  bool has_everything() const { return totals_ == tally_.received; }
  const Tally& tally() const { return tally_; }

 private:
  void expect_next(Lane lane, std::uint64_t number) const {
    if (number != tally_.received[lane])
      fail(describe(lane) + " was due, and " + std::to_string(number) + " came");
  }

  void count(Lane lane, std::uint64_t size, bool intact) {
    if (!intact) fail(describe(lane) + " is damaged; it has " + std::to_string(size) + " bytes");
    if (totals_ && tally_.received[lane] >= (*totals_)[lane]) fail(describe(lane) + " was never sent");
    ++tally_.received[lane];
    tally_.bytes += size;
    tally_.over_frame += size > kFrameBytes ? 1 : 0;
    tally_.over_push += size > kPushBytes ? 1 : 0;
    tally_.empty += size == 0 ? 1 : 0;
    tally_.largest = std::max(tally_.largest, size);
    const std::uint64_t now = now_ms();
    if (last_ms_ != 0) tally_.longest_gap_ms = std::max(tally_.longest_gap_ms, now - last_ms_);
    last_ms_ = now;
    if (const std::uint64_t before = std::exchange(lane_last_ms_[lane], now); before != 0)
      tally_.longest_lane_gap_ms = std::max(tally_.longest_lane_gap_ms, now - before);
  }

  std::string describe(Lane lane) const {
    return std::string(kLaneNames[lane]) + " message " + std::to_string(tally_.received[lane]);
  }

  const Pattern& pattern_;
  Tally tally_;
  std::optional<Counts> totals_;
  std::uint64_t last_ms_ = 0;
  Counts lane_last_ms_{};
};

}  // namespace traffic

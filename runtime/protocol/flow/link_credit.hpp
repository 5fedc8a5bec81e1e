#pragma once
#include "base/probe.hpp"
#include "runtime/wire/frame.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The receives that each side has posted before a link's first frame, and never has fewer of.
inline constexpr unsigned kReservedReceives = 4;

// One credit is one posted receive, and every frame costs one. Counted afresh on each link.
class LinkCredit {
 public:
  // Our receives.
  void on_posted(unsigned receives) { posted_ += receives; }
  std::uint64_t window() const { return posted_ - received_; }
  std::uint64_t owed() const { return posted_ - granted_; }
  // Due only below half. At exactly half of the smallest window, a status frame and a message would use up
  // enough credit to need another status frame, in every round trip.
  bool grant_due() const { return owed() != 0 && 2 * (granted_ - received_) < window(); }

  // The peer's receives. The last one is kept for a frame that grants, or both sides could run dry.
  std::uint64_t available() const { return limit_ - spent_; }
  bool may_send_data() const { return available() >= 2; }
  bool may_send_status() const { return available() >= (owed() != 0 ? 1 : 2); }

  // Pays for a frame, and returns its credit field, which grants all that is owed.
  std::uint16_t spend() {
    VERBLINE_INVARIANT(may_send_status());
    ++spent_;
    granted_ = posted_;
    return static_cast<std::uint16_t>(granted_);
  }

  void on_frame(std::uint16_t credit_field) {
    constexpr std::uint64_t kLargestWindow = 1 << 15;
    expect(received_ < granted_, "a frame sent without link credit");
    ++received_;
    limit_ = widen(credit_field, limit_);
    expect(available() < kLargestWindow, "link credit that ran backwards");
  }

 private:
  std::uint64_t posted_ = kCreditOrigin + kReservedReceives;
  std::uint64_t granted_ = kCreditOrigin + kReservedReceives;
  std::uint64_t received_ = kCreditOrigin;
  std::uint64_t limit_ = kCreditOrigin + kReservedReceives;
  std::uint64_t spent_ = kCreditOrigin;
};

}  // namespace verbline::VERBLINE_ABI::detail

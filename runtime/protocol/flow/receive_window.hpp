#pragma once
#include <optional>

#include "runtime/protocol/flow/channel_credit.hpp"
#include "runtime/protocol/flow/path_meter.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A channel's receiver: how wide a window it wants, and what credit it grants. MailboxRoom decides how much
// of that it gets. `refunded` is the cost of all that the application has taken. A handle_ call throws
// Errc::malformed for a sender that goes beyond its credit.
class ReceiveWindow {
 public:
  // `watched`: room is scarce and the sender has credit to spare, so its use is measured for kUsePeriod.
  enum class State : std::uint8_t { open, watched, closed };
  static constexpr Duration kUsePeriod = 100ms;

  static constexpr std::uint64_t kWidestGrown = 8 << 20;  // unless the path is known to hold more
  static constexpr Duration kLongPath = PathMeter::kLongPath;
  static constexpr unsigned kRoundsBeforeWidening = 2;
  static constexpr unsigned kRoundsBeforeNarrowing = 8;

  // Given a `widest_on_short_path`, it may grow past `full`, and further if the path `may_be_long`.
  ReceiveWindow(std::uint64_t first, std::uint64_t full, std::uint64_t widest_on_short_path = 0,
                bool may_be_long = true)
      : first_(first), full_(full), widest_on_short_path_(widest_on_short_path), may_be_long_(may_be_long) {}

  State state() const { return state_; }
  bool has_credit() const { return credit_.any(); }
  std::uint64_t accepted() const { return accepted_; }
  bool all_taken(std::uint64_t refunded) const { return refunded >= credit_.spent(); }
  bool flushing() const { return accepted_ < flush_until_; }  // so confirmations must not wait
  std::uint64_t refunded_when_granted() const { return refunded_when_granted_; }
  std::uint64_t urgent_from() const { return refunded_when_granted_ + window_ / 2; }  // of `refunded`

  // Only the last message may overdraw.
  void handle_messages(std::uint64_t cost, std::uint64_t cost_of_longest) {
    expect(credit_.any() && credit_.spent() + cost < credit_.limit() + cost_of_longest,
           "messages sent without channel credit");
    credit_.spend(cost);
  }
  // The sender has run out of credit; and its next messages have come. If a pass of the loop lies between the
  // two, the link has idled. On a short path that is only the sender's own pause, which no window cures.
  void note_sender_stopped(std::uint64_t pass, TimePoint now) { stop_ = {pass, now}; }
  bool sender_is_stopped() const { return stop_.has_value(); }
  void note_sender_resumed(std::uint64_t pass, TimePoint now) {
    const auto [stop_pass, stop_time] = std::exchange(stop_, std::nullopt).value();
    left_idle_ |= pass > stop_pass + 1 &&
                  (window_ < widest_for_path() || (may_be_long_ && now - stop_time >= kLongPath));
  }
  void handle_pushed(std::uint64_t cost) {
    expect(cost <= credit_.available(), "a large message pushed without channel credit");
    credit_.spend(cost);
  }
  void handle_yield(const YieldRecord& yield) {
    expect(yield.credit <= credit_.available(), "a yield of credit that it did not have");
    credit_.spend(yield.credit);
    spent_when_granted_ += yield.credit;
    spent_when_watched_ += yield.credit;
    round_began_at_ += yield.credit;
  }
  void handle_flush(const FlushRecord& flush) { flush_until_ = flush.messages; }
  void handle_accepted(std::uint64_t messages, std::uint64_t bytes) {
    accepted_ += messages;
    accepted_bytes_ += bytes;
  }

  void extend_credit(std::uint64_t refunded) { credit_.raise_to(refunded + window_); }
  void close() { state_ = State::closed; }

  void note_path(std::uint64_t inbound_bytes) { path_bytes_ = may_be_long_ ? inbound_bytes : 0; }
  // A sender that has used half its window wants four times as much, whether or not it is being read. `done`
  // is the cost of all that does not wait for the reader.
  void note_demand(std::uint64_t done) {
    if (std::exchange(spent_when_granted_, credit_.spent()) == credit_.spent()) return;
    if (widest_on_short_path_ != 0 && window_ >= full_) follow_path(done);
    if (credit_.available() <= window_ / 2) wanted_ = std::min(4 * window_, widest_);
  }
  // So does a caller whose requests fill half of it while a service works on them.
  void note_in_progress(std::uint64_t cost) {
    if (widest_on_short_path_ == 0 || cost <= window_ / 2) return;
    wanted_ = std::max(wanted_, 4 * cost);
    widest_ = std::max(widest_, wanted_);
  }
  // So does one whose large message could have been pushed.
  void note_large(std::uint64_t cost_if_pushed) {
    if (cost_if_pushed <= full_) wanted_ = std::max(wanted_, std::min(4 * cost_if_pushed, full_));
  }
  std::uint64_t granted() const { return window_; }
  std::uint64_t wanted() const { return wanted_; }
  std::uint64_t outstanding(std::uint64_t refunded) const {
    return credit_.limit() - std::min(credit_.limit(), refunded);
  }
  bool handle_grant(std::uint64_t window, bool room_is_scarce) {  // true if it has grown
    room_is_scarce_ = room_is_scarce;
    return std::exchange(window_, window) < window;
  }
  CreditRecord make_credit(std::uint64_t refunded) {
    refunded_when_granted_ = refunded;
    credit_.raise_to(refunded + window_);
    return {credit_.limit(), accepted_, accepted_bytes_};
  }

  bool poll_watch() {  // true if end_watch() is to follow in kUsePeriod
    if (state_ != State::open || !room_is_scarce_ || credit_.available() <= first_) return false;
    state_ = State::watched;
    spent_when_watched_ = credit_.spent();
    return true;
  }
  bool used_while_watched() const { return credit_.spent() != spent_when_watched_; }
  // The sender keeps twice what it has used, and is asked to give back the rest.
  std::optional<RecallRecord> end_watch(std::uint64_t refunded) {
    state_ = State::open;
    const std::uint64_t keep = std::max(first_, 2 * (credit_.spent() - spent_when_watched_));
    if (!room_is_scarce_ || credit_.available() <= keep) return std::nullopt;
    wanted_ = std::min(wanted_, credit_.spent() - refunded + keep);
    return RecallRecord{keep};
  }

 private:
  std::uint64_t widest_for_path() const { return std::max(widest_on_short_path_, path_bytes_); }
  // A round is one window of messages. If the link idled for credit while the reader kept up, only the window
  // was in the way; one such round may be chance. A wide one that has long sufficed narrows again, since what
  // it lets in beyond the path's need only queues.
  void follow_path(std::uint64_t done) {
    if (credit_.spent() - round_began_at_ < window_) return;
    round_began_at_ = credit_.spent();
    const bool in_the_way = std::exchange(left_idle_, false) && credit_.spent() - done <= window_ / 2;
    rounds_alike_ = std::exchange(was_in_the_way_, in_the_way) == in_the_way ? rounds_alike_ + 1 : 1;
    if (in_the_way && rounds_alike_ >= kRoundsBeforeWidening)
      wanted_ = widest_ = std::min(
          2 * window_, window_ < widest_for_path() ? widest_for_path() : std::max(kWidestGrown, window_));
    if (in_the_way || rounds_alike_ % kRoundsBeforeNarrowing != 0 || widest_ <= widest_for_path()) return;
    widest_ = std::max(widest_ - widest_ / 4, widest_for_path());
    wanted_ = std::min(wanted_, widest_);
  }

  const std::uint64_t first_;
  const std::uint64_t full_;
  const std::uint64_t widest_on_short_path_;
  const bool may_be_long_;
  std::uint64_t path_bytes_ = 0;
  std::uint64_t widest_ = full_;
  std::uint64_t round_began_at_ = 0;
  unsigned rounds_alike_ = 0;
  bool was_in_the_way_ = false;
  std::optional<std::pair<std::uint64_t, TimePoint>> stop_;
  bool left_idle_ = false;
  State state_ = State::open;
  ChannelCredit credit_;
  std::uint64_t window_ = 0;
  std::uint64_t wanted_ = 0;
  bool room_is_scarce_ = false;
  std::uint64_t spent_when_granted_ = 0;
  std::uint64_t spent_when_watched_ = 0;
  std::uint64_t refunded_when_granted_ = 0;
  std::uint64_t accepted_ = 0;
  std::uint64_t accepted_bytes_ = 0;
  std::uint64_t flush_until_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail

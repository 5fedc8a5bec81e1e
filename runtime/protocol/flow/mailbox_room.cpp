#include "runtime/protocol/flow/mailbox_room.hpp"

#include <algorithm>
#include <utility>

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// A sender that has gone is remembered for as long as one of its messages waits, which takes memory too.
constexpr std::uint64_t kLeastLeftBehind = 1 << 10;

std::uint64_t beyond(std::uint64_t amount, std::uint64_t level) { return amount - std::min(amount, level); }

}  // namespace

MailboxRoom::MailboxRoom(std::uint64_t window_bytes, std::uint64_t max_bytes, std::uint64_t max_large_bytes)
    : first_window_(std::min(kFirstWindowBytes, window_bytes)),
      max_bytes_(max_bytes),
      max_large_bytes_(max_large_bytes) {}

std::uint64_t MailboxRoom::resize(Account& sender, std::uint64_t outstanding, std::uint64_t wanted) {
  if (sender.window_ == 0 && sender.wanted_ != 0) return 0;  // it keeps its place
  wanted = std::max(wanted, first_window_);
  const std::uint64_t keep = others_are_short() ? std::min(wanted, fair_window()) : wanted;
  set_window(sender, std::min(sender.window_, std::max(keep, outstanding)), wanted);
  serve();
  if (!sender.large_granted_) sender.ListHook<Changed>::unlink();  // it learns the rest from the result
  return sender.window_;
}

void MailboxRoom::leave(Account& sender, std::uint64_t waiting) {
  set_window(sender, 0, 0);
  sender.LineHook<ForLarge>::unlink();
  if (std::exchange(sender.large_granted_, false)) large_ -= sender.large_wanted_;
  left_behind_ -= sender.left_behind_;
  sender.left_behind_ = waiting == 0 ? 0 : std::max(waiting, kLeastLeftBehind);
  left_behind_ += sender.left_behind_;
  serve();
}

bool MailboxRoom::claim_large(Account& sender, std::uint64_t bytes) {
  if (!sender.large_granted_ && !sender.LineHook<ForLarge>::is_linked()) {
    sender.large_wanted_ = bytes;
    sender.large_served_ = std::max(sender.large_served_, large_clock_);
    large_line_.insert(sender);
    const std::pair before(sender.window_, scarce());
    serve();
    if (before == std::pair(sender.window_, scarce())) sender.ListHook<Changed>::unlink();
  }
  return std::exchange(sender.large_granted_, false);
}

void MailboxRoom::release_large(std::uint64_t bytes) {
  large_ -= bytes;
  serve();
}

// While large messages wait, half of the room is theirs.
std::uint64_t MailboxRoom::fair_window() const {
  const std::uint64_t room = beyond(max_bytes_, left_behind_) / (large_line_.empty() ? 1 : 2);
  return first_window_ + std::min(room / std::max<std::uint64_t>(claimants_, 1), UINT64_MAX / 2);
}

bool MailboxRoom::others_are_short() const {
  return !large_line_.empty() || (!window_line_.empty() && window_line_.begin()->window_ < fair_window());
}

void MailboxRoom::set_window(Account& sender, std::uint64_t window, std::uint64_t wanted) {
  const auto claims = [&] { return std::max(sender.window_, sender.wanted_) > first_window_ ? 1U : 0U; };
  sender.LineHook<ForWindow>::unlink();
  sender.ListHook<Account>::unlink();
  claimants_ -= claims();
  windows_ += window - sender.window_;
  widened_ += beyond(window, first_window_) - beyond(sender.window_, first_window_);
  sender.window_ = window;
  sender.wanted_ = wanted;
  claimants_ += claims();
  if (window < wanted) window_line_.insert(sender);
  if (window > first_window_ && !scarce()) wide_.push_back(sender);
}

// Room goes straight to whoever is first in line, so a sender that is quicker to ask cannot take it.
void MailboxRoom::serve() {
  while (!window_line_.empty()) {
    Account& sender = *window_line_.begin();
    const std::uint64_t window = next_window(sender);
    if (window <= sender.window_) break;
    set_window(sender, window, sender.wanted_);
    note_changed(sender);
  }
  // One always may come, so that no message is too large for a mailbox and windows cannot keep them out.
  while (!large_line_.empty() && ((used() < max_bytes_ && large_ < max_large_bytes_) || large_ == 0)) {
    Account& sender = *large_line_.begin();
    sender.LineHook<ForLarge>::unlink();
    large_clock_ = sender.large_served_;
    sender.large_served_ += sender.large_wanted_;
    sender.large_granted_ = true;
    large_ += sender.large_wanted_;
    note_changed(sender);
  }
  while (scarce() && !wide_.empty()) note_changed(take_front(wide_));
}

std::uint64_t MailboxRoom::next_window(const Account& sender) const {
  if (sender.window_ == 0) {
    // A first window is outside max_bytes, so there is no new one while those of departed senders stay full.
    if (used() <= max_bytes_ || left_behind_ == 0) return first_window_;
    VERBLINE_PROBE("window.new_sender_waits");
    return 0;
  }
  const std::uint64_t free = std::min(beyond(max_bytes_, used()), sender.wanted_ - sender.window_);
  const bool others_first = sender.window_ < fair_window() || !large_line_.empty();
  return others_first ? std::min(sender.window_ + free, fair_window()) : sender.window_ + free;
}

void MailboxRoom::note_changed(Account& sender) {
  if (!sender.ListHook<Changed>::is_linked()) changed_.push_back(sender);
}

}  // namespace verbline::VERBLINE_ABI::detail

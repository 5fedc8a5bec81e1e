// The part of Loop that offers it to threads which would otherwise wait for it.
#include "runtime/progress/loop.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The waiter that this pass has served is likely to wait again soon.
void Loop::offer() {
  constexpr std::uint64_t kUsesThatPay = 8;
  {
    const Inside inside(this);
    stop_watching(UINT64_MAX);
  }
  if (stopping_ || has_local_work() || remote_.has_work()) return wake_waiter();
  std::atomic<std::uint32_t>& word = *std::exchange(to_wake_, nullptr);
  const unsigned waits_begun = waits_begun_when_woken_;
  const TimePoint offered_at = now_;
  ++borrowed_waits_;
  lease_.offer();
  if (remote_.has_work() || waits_begun_ != waits_begun) lease_.recall();
  platform_.unpark(word);
  const std::uint64_t uses = lease_.stand_by();
  slept_ = true;
  if (uses < kUsesThatPay && exact_now() - offered_at < Lease::kPeriod)
    keep_until_ = std::max(keep_until_, now_ + kKeptAfterRecall);
}

// A writer that the loop watches does not announce its messages, so somebody must go on looking.
void Loop::give_back() noexcept {
  const bool has_more_to_do = needs_progress_thread() || has_local_work() || !watches_.empty();
  held_while_borrowed_ = nullptr;
  lease_.give_back(has_more_to_do);
  if (waiters_ != 0 || (remote_.has_work() && RemoteQueue::served_here != &remote_)) lease_.recall();
}

void Loop::serve_here() noexcept {
  const Borrowed borrowed(this);
  borrowed ? void(poll_unarmed()) : remote_.wake();
}

std::size_t Loop::run_internal_callbacks() {
  if (!releases_.empty()) return 0;  // they come before any Callback
  std::size_t count = 0;
  for (; !callbacks_.empty() && callbacks_.front().is_internal; ++count) {
    Callback& callback = take_front(callbacks_);
    const std::shared_ptr<void> owner = std::move(callback.owner);
    callback.task();
  }
  return count;
}

}  // namespace verbline::VERBLINE_ABI::detail

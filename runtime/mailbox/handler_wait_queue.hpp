#pragma once
#include "runtime/channel/receiving/mailbox_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The senders that found another thread in a handler which is not concurrent. They sleep, and are woken one
// at a time in order, so that no loop spins and none is starved. Thread-safe, and free while nobody waits.
class HandlerWaitQueue : Immovable {
 public:
  struct Waiter : ListHook<Waiter> {
    explicit Waiter(MailboxState::Member& its_sender) : sender(its_sender) {}
    MailboxState::Member& sender;
  };

  bool has_waiters() const { return waiting_; }
  bool allow(const Waiter& waiter) {
    if (!waiting_) return true;
    const std::lock_guard lock(mutex_);
    return line_.empty() || is_first(waiter);
  }
  void join(Waiter& waiter, const CallbackGate& handler) {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    if (!waiter.is_linked()) line_.push_back(waiter);
    waiting_ = true;
    // The thread that was in the way may have left without seeing us.
    if (is_first(waiter) && !handler.occupied()) waiter.sender.wake();
  }
  void on_handler_free(const Waiter& by) {
    if (waiting_) wake_first_unless(by);
  }
  void leave(Waiter& waiter) {
    if (!waiting_) return;
    const std::lock_guard lock(mutex_);
    const bool was_first = is_first(waiter);
    waiter.unlink();
    waiting_ = !line_.empty();
    if (was_first && waiting_) line_.front().sender.wake();
  }
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    line_.clear();
  }

 private:
  [[gnu::noinline]] void wake_first_unless(const Waiter& waiter) {
    const std::lock_guard lock(mutex_);
    if (!line_.empty() && !is_first(waiter)) line_.front().sender.wake();
  }
  bool is_first(const Waiter& waiter) const { return !line_.empty() && &line_.front() == &waiter; }

  std::atomic<bool> waiting_{false};
  std::mutex mutex_;
  List<Waiter, Waiter> line_;
  bool closed_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail

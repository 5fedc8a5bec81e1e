#pragma once
#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/list.hpp"
#include "runtime/progress/jobs.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Keeps order among the outboxes that one endpoint has to one mailbox: each sends only once those that were
// destroyed before its first send have sent everything. Thread-safe.
class Succession : Immovable {
  struct Departed;
  struct Waiting;

 public:
  class Member : public ListHook<Departed>, public ListHook<Waiting> {
   public:
    explicit Member(Action on_turn) : on_turn_(on_turn) {}
    bool waits() const { return waits_.load(std::memory_order_relaxed); }

   private:
    friend Succession;
    Action on_turn_;
    std::uint64_t began_after_ = 0;  // so many departures
    std::uint64_t departure_ = 0;
    std::atomic<bool> waits_{false};
    bool is_done_ = false;
  };

  void on_first_send(Member& member) noexcept {
    const std::lock_guard lock(mutex_);
    if (departed_.empty() || member.is_done_ || member.waits_) return;
    member.began_after_ = departures_;
    member.waits_ = true;
    waiting_.push_back(member);
  }

  void on_handle_destroyed(Member& member) noexcept {
    const std::lock_guard lock(mutex_);
    if (member.is_done_) return;
    member.departure_ = ++departures_;
    departed_.push_back(member);
  }

  // Nothing that is sent from now on can overtake its messages. This runs the `on_turn` of others.
  void on_done(Member& member) noexcept {
    const std::lock_guard lock(mutex_);
    member.is_done_ = true;
    member.ListHook<Departed>::unlink();
    member.ListHook<Waiting>::unlink();
    while (!waiting_.empty() &&
           (departed_.empty() || departed_.front().departure_ > waiting_.front().began_after_)) {
      Member& next = take_front(waiting_);
      next.waits_ = false;
      next.on_turn_();
    }
  }

 private:
  std::mutex mutex_;
  std::uint64_t departures_ = 0;
  List<Member, Departed> departed_;  // those that are not done, oldest first
  List<Member, Waiting> waiting_;
};

}  // namespace verbline::VERBLINE_ABI::detail

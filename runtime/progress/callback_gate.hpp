#pragma once
#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

#include "runtime/progress/lock_bias.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Stands before a handle's callbacks, so that destroying the handle can end them. Thread-safe.
class CallbackGate : Immovable {
 public:
  // One that is not `shared` among threads needs no locked instructions.
  explicit CallbackGate(bool shared = true) : shared_(shared) {}
  // Only for a gate that one thread at a time tries to enter. A thread that keeps entering it is then spared
  // the locked instructions.
  void allow_bias(Platform& platform) { bias_.emplace(platform); }

  // Stays inside the gate, if it got in, until it is destroyed.
  class Entry : Immovable {
   public:
    // An exclusive entry does not get in while another is inside.
    [[gnu::always_inline]] Entry(CallbackGate& gate, bool exclusive)
        : gate_(gate), outer_(innermost_), is_biased_(gate.shared_ && gate.try_enter_by_bias()) {
      if (gate.shared_ ? is_biased_ || gate.try_enter(exclusive) : !gate.is_closed()) innermost_ = this;
    }
    [[gnu::always_inline]] ~Entry() {
      if (std::exchange(innermost_, outer_) != this) return;
      if (gate_.shared_) is_biased_ ? gate_.bias_->leave() : gate_.leave();
    }

    explicit operator bool() const { return innermost_ == this; }
    // The callback closed the gate itself, so it falls to this entry's holder to destroy it.
    bool closed_from_inside() const { return closed_from_inside_; }

   private:
    friend class CallbackGate;

    CallbackGate& gate_;
    Entry* outer_;
    const bool is_biased_;
    bool closed_from_inside_ = false;
  };

  bool occupied() const { return state_ >= kOne || favourite_is_inside(); }
  bool is_closed() const { return (state_ & kClosed) != 0; }
  bool has_this_thread() const {
    const Entry* entry = innermost_;
    while (entry != nullptr && &entry->gate_ != this) entry = entry->outer_;
    return entry != nullptr;
  }

  // Lets nobody else in, and waits for the other threads inside. True if it falls to the caller to destroy
  // the callback: it was the first to close, and is not inside.
  bool close() {
    std::uint32_t state = state_.fetch_or(kClosed);
    const bool first = (state & kClosed) == 0;
    bool is_inside = false;
    std::uint32_t own = 0;
    for (Entry* entry = innermost_; entry != nullptr; entry = entry->outer_) {
      if (&entry->gate_ != this) continue;
      entry->closed_from_inside_ |= first;
      is_inside = true;
      if (!entry->is_biased_) own += kOne;
    }
    if (!first && is_inside) return false;  // the first is waiting for us
    for (state |= kClosed; shared_ && state != (own | kClosed); state = state_) state_.wait(state);
    if (!is_inside && was_biased_) bias_->revoke_and_wait();
    return first && !is_inside;
  }

 private:
  static constexpr std::uint32_t kClosed = 1;
  static constexpr std::uint32_t kOne = 2;
  static inline constinit thread_local Entry* innermost_ = nullptr;

  bool favourite_is_inside() const { return bias_ && bias_->favourite_is_inside(); }
  [[gnu::always_inline]] bool try_enter_by_bias() {
    return bias_ && bias_->is_mine() && !favourite_is_inside() && !is_closed() && bias_->try_enter();
  }
  [[gnu::always_inline]] bool try_enter(bool exclusive) {
    std::uint32_t state = state_.load(std::memory_order_relaxed);
    while ((state & kClosed) == 0 && (!exclusive || (state == 0 && !favourite_is_inside())))
      if (state_.compare_exchange_weak(state, state + kOne, std::memory_order_acquire)) return true;
    return false;
  }
  [[gnu::always_inline]] void leave() {
    if (bias_ && bias_->count_use()) was_biased_ = true;
    if ((state_.fetch_sub(kOne) & kClosed) != 0) state_.notify_all();
  }

  const bool shared_;
  std::atomic<bool> was_biased_{false};
  std::optional<LockBias> bias_;
  std::atomic<std::uint32_t> state_{0};
};

}  // namespace verbline::VERBLINE_ABI::detail

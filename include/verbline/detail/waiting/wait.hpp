// The one mechanism under await.hpp and asio.hpp.
#pragma once
#include <mutex>

#include "verbline/detail/waiting/operations.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Attempts an operation after each change, until it is done, cancelled or abandoned. Thread-safe. `Front`
// derives from it, and has hop(), which gets step() called where it should run, and finish().
template <class Front, class Op>
class Wait : public std::enable_shared_from_this<Front>, Immovable {
 public:
  explicit Wait(Op&& operation) : op_(std::move(operation)) {}

  // True if the operation is done, and the caller is to finish it.
  bool advance() {
    if (replied_.load(std::memory_order_acquire)) return !over_.exchange(true);
    std::unique_lock lock(mutex_);
    if (over_) return false;
    if (progress_ != Progress::done) attempt();
    if (progress_ == Progress::done) return !over_.exchange(true);
    if (progress_ == Progress::after_reply) return false;
    lock.unlock();
    await_change();
    return false;
  }
  void step() {
    if (advance()) front().finish();
  }
  void resume() {
    replied_.store(true, std::memory_order_release);
    if (!replies_by_alarm_) return front().hop();
    alarm_->ring();
    hop_after_alarm();
  }
  // Before the first advance(). A reply would else be taken on the thread of its endpoint.
  void stay_on_this_thread() {
    if (!Op::kGetsReply || !Runtime::this_thread()) return;
    alarm_ = op_.make_alarm();
    replies_by_alarm_ = alarm_ != nullptr;
  }
  // In place of the first advance(), so that a coroutine which never has to wait cannot hold its thread.
  // False if the operation is done after all.
  bool take_turn_later() {
    alarm_ = op_.make_alarm();
    if (!alarm_) return !advance();
    hop_from_runtime();
    return true;
  }

  // Only a call that has been sent cannot be given up without effect.
  void cancel(bool only_without_effect = false) {
    std::unique_lock lock(mutex_);
    if (only_without_effect && progress_ == Progress::after_reply) return;
    cancelled_ = true;
    if (progress_ == Progress::after_reply) op_.abandon();
    ring(lock);
  }
  // False if it was over already.
  bool abandon() noexcept {
    std::unique_lock lock(mutex_);
    if (over_.exchange(true)) return false;
    op_.abandon();
    ring(lock);
    return true;
  }

 protected:
  ~Wait() = default;

  Op& op() { return op_; }
  // For an operation that advance() has found done, if another step() is to finish it.
  void reopen() { over_ = false; }
  // Has hop() called from a progress thread, or from here if there is none.
  void hop_from_runtime() {
    std::unique_lock lock(mutex_);
    if (!alarm_) alarm_ = op_.make_alarm();
    ring(lock);
    alarm_ ? hop_after_alarm() : front().hop();
  }

 private:
  Front& front() { return static_cast<Front&>(*this); }
  void ring(std::unique_lock<std::mutex>& lock) {
    const std::shared_ptr<Alarm> alarm = alarm_;
    lock.unlock();
    if (alarm) alarm->ring();
  }
  void hop_after_alarm() {
    alarm_->set([self = this->shared_from_this()] { self->hop(); }, patience_);
  }

  void await_change() {
    if constexpr (Op::kGetsReply) {
      alarm_->set([self = this->shared_from_this()] { self->take_room(); }, patience_);
    } else {
      hop_after_alarm();
    }
  }

  // Calls that wait for room are woken in turn, so each is sent from the alarm's own thread. An executor that
  // has stopped would otherwise hold up those behind it.
  void take_room() {
    std::unique_lock lock(mutex_);
    if (over_) return;
    attempt();
    const Progress progress = progress_;
    lock.unlock();
    if (progress == Progress::after_change) await_change();
    if (progress == Progress::done) front().hop();
  }

  // An operation that is done at once needs no alarm.
  void attempt() noexcept try {
    if (progress_ == Progress::after_reply || (!alarm_ && try_once() != Progress::after_change)) return;
    if (!alarm_) alarm_ = op_.make_alarm();
    alarm_->prepare();
    if (try_once() == Progress::after_change) patience_ = op_.patience(*alarm_);
  } catch (...) {
    op_.fail();
    progress_ = Progress::done;
  }
  Progress try_once() {
    if (cancelled_) return progress_ = op_.cancel();
    if constexpr (Op::kGetsReply) {
      return progress_ = op_.attempt(front());
    } else {
      return progress_ = op_.attempt();
    }
  }

  std::mutex mutex_;
  std::shared_ptr<Alarm> alarm_;  // outlives the operation, which may point at it
  Op op_;
  Progress progress_ = Progress::after_change;
  Duration patience_ = forever;
  bool cancelled_ = false;
  bool replies_by_alarm_ = false;
  std::atomic<bool> over_{false};
  std::atomic<bool> replied_{false};
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

#pragma once
#include <array>
#include <mutex>

#include "base/platform.hpp"
#include "transport/verbs/device/control_thread.hpp"
#include "transport/verbs/device/handles.hpp"
#include "transport/verbs/host/device_traits.hpp"
#include "transport/verbs/host/queue_pins.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// A CQ and its completion channel. The control thread makes it, shares out its room and destroys it; in
// between it is lent to one TransportWorker, which polls it.
class CompletionQueue final : public Poller::Watcher, public ListHook<> {
 public:
  // Throws Failure.
  CompletionQueue(ibv_context*, const DeviceTraits&, QueueAccount&, unsigned entries);
  ~CompletionQueue() override;

  // On the control thread.
  ibv_cq* get() const { return cq_.get(); }
  bool reserve(unsigned entries);
  void unreserve(unsigned entries);  // that no queue pair has used
  // A destroyed queue pair may have left completions behind, so its room returns only after those.
  void abandon(unsigned entries);
  void condemn() { condemned_ = true; }
  bool spent() const { return condemned_ && reservations_ == 0; }
  // Keeps the TransportWorker off the CQ meanwhile, where the provider does not. That one never waits for it.
  template <class Action>
  auto while_unpolled(Action action) {
    wanted_.store(true, std::memory_order_relaxed);
    const std::lock_guard lock(polling_);
    wanted_.store(false, std::memory_order_relaxed);
    return action();
  }
  bool lent() const { return lent_.load(std::memory_order_acquire); }

  // On the TransportWorker's thread.
  int descriptor() const { return channel_->fd; }
  void on_ready(std::uint32_t /*epoll_events*/) override { maybe_fired_ = true; }
  // The next batch, valid until the next call.
  std::span<const ibv_wc> fetch();
  // False if completions wait; else the descriptor becomes readable with the next one.
  bool arm();
  // After a fetch(), passed(mark) says that all that was queued at the time of mark() has been fetched.
  std::uint64_t mark() const { return fetched_ + capacity_ + kBatch; }
  bool passed(std::uint64_t mark) const { return dry_ || fetched_ >= mark; }
  // A poll has failed. It may have swallowed completions, so none that follow can be matched to their
  // requests.
  bool failure_untold() const { return polls_ == Polls::failed; }
  // Returns the place for the task that tells the control thread.
  Spare<Task> tell_failure() {
    polls_ = Polls::over;
    return std::move(for_failure_);
  }
  // The TransportWorker's last call. It returns the place for the task that tells the control thread.
  Spare<Task> hand_back() {
    Spare<Task> place = std::move(for_hand_back_);
    lent_.store(false, std::memory_order_release);
    return place;
  }

  bool watched = false;  // by the TransportWorker's Poller

 private:
  static constexpr unsigned kBatch = 32;

  enum class Polls : std::uint8_t { free, guarded, failed, over };

  // False if the CQ could not be looked at just now.
  bool fill_batch();
  void poll_device();
  void take_event();

  Spare<Task> for_hand_back_;
  Spare<Task> for_failure_;
  CompChannelHandle channel_;
  CqHandle cq_;
  const QueueCharge charge_;
  const unsigned capacity_;
  std::atomic<unsigned> room_;
  std::atomic<unsigned> abandoned_{0};
  std::atomic<bool> lent_{true};
  unsigned reservations_ = 0;
  bool condemned_ = false;
  std::mutex polling_;
  std::atomic<bool> wanted_{false};  // a spinning poller would otherwise win the mutex every time

  Polls polls_;
  bool armed_ = false;
  bool maybe_fired_ = false;
  bool dry_ = true;
  unsigned unacknowledged_events_ = 0;
  unsigned draining_ = 0;  // abandoned room that returns at drained_mark_
  std::uint64_t drained_mark_ = 0;
  std::uint64_t fetched_ = 0;
  unsigned batch_size_ = 0;
  std::array<ibv_wc, kBatch> batch_{};
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

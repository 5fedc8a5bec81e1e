// The devices that a transport uses, from first use to removal. All of it belongs to the control thread.
#pragma once
#include <optional>
#include <unordered_set>
#include <vector>

#include "transport/verbs/device/async_events.hpp"
#include "transport/verbs/device/cm_channel.hpp"
#include "transport/verbs/device/notices.hpp"
#include "transport/verbs/device/protection_domain.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

// A connection, as its device sees it. Neither call may detach it.
class DeviceUser : public Interface {
 public:
  virtual void on_async_event(const AsyncEvent&) = 0;  // it may concern another
  virtual void on_device_removed() = 0;
};

class Devices;

class Device final : public CmHandler, public Poller::Watcher {
 public:
  // Of the device that rdma_cm chose for `id`. Throws Failure.
  Device(Devices&, rdma_cm_id* id);
  ~Device() override;

  const ibv_context* context() const { return context_; }
  const DeviceTraits& traits() const { return traits_; }
  const std::shared_ptr<VerbsDomain>& domain() const { return domain_; }
  bool removed() const { return removed_; }

  void attach(DeviceUser& user) { users_.insert(&user); }
  void detach(DeviceUser&);

  struct QueuePair {
    CompletionQueue* queue;
    unsigned inline_bytes;
  };
  // Gives `id` a queue pair whose completions go to the board's TransportWorker. Throws Failure.
  QueuePair create_queue_pair(rdma_cm_id* id, const std::shared_ptr<NoticeBoard>&);

  void on_async_event(const AsyncEvent&);
  // Breaks its links. Once they are retired and the Ports have handed its queues back, it can be destroyed.
  void remove();
  bool finished() const;

 private:
  struct LentQueue {
    std::shared_ptr<NoticeBoard> board;
    std::unique_ptr<CompletionQueue> queue;
    Spare<Notice> for_recall{};
  };

  void hold_context(rdma_cm_id* id);
  CompletionQueue& reserve_completions(const std::shared_ptr<NoticeBoard>&);
  void recall_queues_if_unused();
  void on_cm_event(CmEvent&) override;
  void on_ready(std::uint32_t epoll_events) override;

  Devices& owner_;
  ibv_context* context_;
  DeviceTraits traits_;
  IdHandle anchor_;
  ContextListHandle all_contexts_;  // only where there is no anchor
  CqHandle offset_cover_;
  std::shared_ptr<VerbsDomain> domain_;
  std::vector<LentQueue> queues_;
  std::unordered_set<DeviceUser*> users_;
  std::size_t inline_step_ = 0;
  bool removed_ = false;
};

class Devices : Immovable {
 public:
  Devices(ControlThread& thread, CmChannel& channel, Log& log) : thread(thread), channel(channel), log(log) {}

  // Of an id that is bound to a device. Throws Failure.
  Device& of(rdma_cm_id* id);
  // After RDMA_CM_EVENT_DEVICE_REMOVAL on any id of that context.
  void remove(const ibv_context*);
  // Destroys the removed devices that nothing uses any more.
  void reap();
  void reap_soon() { thread.start_timer(reaping_, {}); }

  ControlThread& thread;
  CmChannel& channel;
  Log& log;

 private:
  void on_async_event(const AsyncEvent&);
  Device* find(const ibv_context*) const;
  void release_removed_contexts();

  std::vector<std::unique_ptr<Device>> devices_;
  std::optional<AsyncSubscription> subscription_;
  ControlThread::Timer reaping_{[this] { reap(); }};
  ControlThread::Timer sweeping_{[this] { release_removed_contexts(); }};
};

}  // namespace verbline::detail::verbs

// The devices that a transport uses, from first use to removal. All of it belongs to the control thread.
#pragma once
#include <unordered_set>
#include <vector>

#include "transport/verbs/device/cm_channel.hpp"
#include "transport/verbs/device/notices.hpp"
#include "transport/verbs/device/protection_domain.hpp"
#include "transport/verbs/device/queue_pair.hpp"
#include "transport/verbs/device/shared_contexts.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// A copy of an acknowledged event. It concerns one of these three.
struct AsyncEvent {
  ibv_event_type type;
  const ibv_qp* qp = nullptr;
  const CompletionQueue* queue = nullptr;
  std::uint8_t port = 0;
};

// A connection, as its device sees it. Neither call may detach it.
class DeviceUser : public Interface {
 public:
  virtual void on_async_event(const AsyncEvent&) = 0;  // it may concern another
  virtual void on_device_removed() = 0;
};

class Devices;

// It has a context of its own. librdmacm's is shared by the process, and each of its events goes to one
// reader only.
class Device final : public CmHandler, public Poller::Watcher {
 public:
  // Of the device that rdma_cm chose for `id`. Throws Failure.
  Device(Devices&, rdma_cm_id* id);
  ~Device() override { close(); }

  ibv_context* shared_context() const { return shared_context_; }
  const DeviceTraits& traits() const { return traits_; }
  const std::shared_ptr<VerbsDomain>& domain() const { return domain_; }
  bool removed() const { return removed_; }
  // The largest packet that the port's MTU allows now; 0 if that is not known.
  unsigned packet_limit(std::uint8_t port) const;

  void attach(DeviceUser& user) { users_.insert(&user); }
  void detach(DeviceUser&);

  // As deep as wanted, or as can be had. Its completions go to the board's TransportWorker. Throws Failure.
  std::unique_ptr<QueuePair> create_queue_pair(const std::shared_ptr<NoticeBoard>&, ibv_pd*, unsigned depth);
  // If the queue is one of its own, breaks the links on it. It is destroyed after them.
  void condemn(const CompletionQueue*);

  // Breaks its links. Once they are retired and its queues handed back, it is finished.
  void remove();
  // Destroys the queues that have been handed back.
  void reap_queues();
  bool finished() const { return removed_ && users_.empty() && queues_.empty(); }
  // Closes its own context, with all that is left on it.
  void close() noexcept;

 private:
  struct LentQueue {
    std::shared_ptr<NoticeBoard> board;  // until it is recalled
    std::unique_ptr<CompletionQueue> queue;
    Spare<Notice> for_recall{};
  };

  void hold_shared_context(rdma_cm_id* id);
  std::unique_ptr<QueuePair> create_shallow(const std::shared_ptr<NoticeBoard>&, ibv_pd*);
  std::unique_ptr<QueuePair> try_create(const std::shared_ptr<NoticeBoard>&, ibv_pd*, QueuePair::Shape);
  bool affords(QueuePair::Shape) const;
  bool affords_queues(std::size_t more_bytes) const;
  std::unique_ptr<CompletionQueue> create_completion_queue(unsigned entries);
  CompletionQueue& reserve_completions(const std::shared_ptr<NoticeBoard>&, unsigned needed);
  void recall_unused_queues();
  void on_cm_event(CmEvent&) override;
  void on_ready(std::uint32_t epoll_events) override;
  void on_async_event(const ibv_async_event&);
  void tell_users(const AsyncEvent&);

  Devices& owner_;
  ibv_context* const shared_context_;
  IdHandle anchor_;
  ContextListHandle all_contexts_;  // only where there is no anchor
  ContextHandle context_;
  DeviceTraits traits_;
  CqHandle offset_cover_;
  std::shared_ptr<VerbsDomain> domain_;
  std::vector<LentQueue> queues_;
  std::unordered_set<DeviceUser*> users_;
  std::size_t inline_step_ = 0;
  bool inline_step_proven_ = false;
  bool removed_ = false;
};

class Devices : Immovable {
 public:
  Devices(ControlThread& thread, CmChannel& channel, Log& log) : thread(thread), channel(channel), log(log) {}

  // Of an id that is bound to a device. Throws Failure.
  Device& of(rdma_cm_id* id);
  // Of those that serve one of this host's addresses. Throws Failure.
  std::vector<std::shared_ptr<ProtectionDomain>> all_domains();
  // After RDMA_CM_EVENT_DEVICE_REMOVAL on any id of that context.
  void remove(const ibv_context* shared);
  // After a failed poll. The queue may be gone.
  void condemn(const CompletionQueue*);
  // Destroys the queues and the removed devices that nothing uses any more.
  void reap();
  void reap_soon() { thread.start_timer(reaping_, {}); }
  void review_tenants_later();

  ControlThread& thread;
  CmChannel& channel;
  Log& log;
  const std::shared_ptr<QueueAccount> queue_bytes = std::make_shared<QueueAccount>(0);

 private:
  Device* find(const ibv_context* shared) const;
  void sweep();
  void review_tenants();

  SharedContexts shared_contexts_;
  std::vector<std::unique_ptr<Device>> devices_;
  ControlThread::Timer reaping_{[this] { reap(); }};
  ControlThread::Timer sweeping_{[this] { sweep(); }};
  ControlThread::Timer reviewing_tenants_{[this] { review_tenants(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

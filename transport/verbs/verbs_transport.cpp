// RDMA over reliable connections, set up by rdma_cm: RoCE, InfiniBand and iWARP.
//
// A link has two halves. Its Connection lives on the control thread, which does all that can block; its
// VerbsLink lives on a progress thread, which posts and polls. Tasks go one way and notices the other, never
// per frame.

#include <sys/epoll.h>

#include "transport/verbs/link.hpp"
#include "transport/verbs/listener.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace verbs {
namespace {

// On Soft-RoCE the two ways take equally long at about 64 KiB, and there a READ costs the CPU far less.
constexpr std::uint32_t kPushRatherThanRead = 52 << 10;

class VerbsWorker final : public TransportWorker, private LinkHost {
 public:
  VerbsWorker(Fabric& fabric, Poller& poller) : fabric_(fabric), poller_(poller) {}
  ~VerbsWorker() override {
    board_->close();
    while (!queues_.empty()) hand_back(queues_.back());
  }

  std::unique_ptr<Link> dial(const Target& target, Bytes hello, LinkEvents& events) override {
    auto link =
        std::make_unique<VerbsLink>(fabric_, static_cast<LinkHost&>(*this), board_, events, target.depth);
    link->dial(target, hello);
    return link;
  }

  std::unique_ptr<Link> accept(std::unique_ptr<ConnectRequest> request, Bytes answer,
                               std::span<const Slice> receives, LinkEvents& events) override {
    auto link =
        std::make_unique<VerbsLink>(fabric_, static_cast<LinkHost&>(*this), board_, events, request->depth);
    auto& asking = static_cast<VerbsRequest&>(*request);
    link->accept(asking.connection, asking.domain, answer, receives);
    asking.connection.reset();
    return link;
  }

  std::size_t poll() override {
    std::size_t events = 0;
    if (board_->waiting()) [[unlikely]]
      events += read_notices();
    for (CompletionQueue& queue : queues_) {
      const std::span<const ibv_wc> batch = queue.fetch();
      for (const ibv_wc& completion : batch) {
        const WorkId work = WorkId::unpack(completion.wr_id);
        if (VerbsLink* link = find(work.link)) link->on_completion(work, completion);
      }
      events += batch.size();
      if (queue.failure_untold()) [[unlikely]]
        report_failure(queue);
    }
    if (!failing_.empty()) [[unlikely]]
      events += settle_failures();
    return events;
  }

  bool arm() override {
    if (board_->waiting() || !failing_.empty()) return false;
    // Without its descriptor in the Poller a queue can only be polled.
    return all_of(queues_, [this](CompletionQueue& queue) { return watch(queue) && queue.arm(); });
  }

 private:
  struct Slot {
    VerbsLink* link = nullptr;
    std::uint32_t generation = 0;
  };

  LinkKey next_key() override {
    if (free_slots_.empty()) {
      if (free_slots_.capacity() <= slots_.size())
        free_slots_.reserve(2 * slots_.size() + 1);  // for forget()
      slots_.emplace_back();
      free_slots_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
    }
    return {free_slots_.back(), slots_[free_slots_.back()].generation};
  }

  void enrol(VerbsLink& link) override {
    slots_[free_slots_.back()].link = &link;
    free_slots_.pop_back();
  }

  void forget(LinkKey key) override {
    slots_[key.slot] = {nullptr, (key.generation + 1) & LinkKey::kMask};
    free_slots_.push_back(key.slot);
  }

  void watch_failing(VerbsLink& link) override {
    if (failing_.empty()) poller_.wake();  // a post may fail after arm()
    if (!link.is_linked()) failing_.push_back(link);
  }

  VerbsLink* find(LinkKey key) const {
    const bool current = key.slot < slots_.size() && slots_[key.slot].generation == key.generation;
    return current ? slots_[key.slot].link : nullptr;
  }

  std::size_t read_notices() {
    std::list<Notice> notices = board_->take();
    for (Notice& notice : notices) std::visit([this](auto& kind) { on_notice(kind); }, notice);
    return notices.size();
  }

  void on_notice(LinkNotice& notice) {
    VerbsLink* link = find(notice.link);
    if (link != nullptr) std::visit([link](auto& news) { link->on_news(news); }, notice.news);
  }

  void on_notice(QueueLent lent) {
    queues_.push_back(*lent.queue);
    watch(*lent.queue);
  }

  void on_notice(QueueRecalled recalled) { hand_back(*recalled.queue); }

  bool watch(CompletionQueue& queue) {
    if (!queue.watched) queue.watched = poller_.watch(queue.descriptor(), EPOLLIN, queue);
    return queue.watched;
  }

  // Only the control thread knows every link on the queue, those being set up too.
  void report_failure(CompletionQueue& queue) {
    fabric_.thread.post([&devices = fabric_.devices, failed = &queue] { devices.condemn(failed); },
                        queue.tell_failure());
  }

  void hand_back(CompletionQueue& queue) {
    poller_.unwatch(queue.descriptor(), queue);
    queue.unlink();
    fabric_.thread.post([&devices = fabric_.devices] { devices.reap(); }, queue.hand_back());
  }

  std::size_t settle_failures() {
    std::size_t settled = 0;
    List<VerbsLink> batch;
    batch.swap(failing_);
    while (!batch.empty()) {
      VerbsLink& link = take_front(batch);
      link.settle() ? void(++settled) : failing_.push_back(link);
    }
    return settled;
  }

  Fabric& fabric_;
  Poller& poller_;
  const std::shared_ptr<NoticeBoard> board_ = std::make_shared<NoticeBoard>(poller_);
  List<CompletionQueue> queues_;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_slots_;
  List<VerbsLink> failing_;
};

bool is_served_by_iwarp(const HostReport& host, const SocketAddress& local) {
  const PortReport* holder = place(host, local).port;
  for (const DeviceReport& device : host.devices) {
    for (const PortReport& port : device.ports) {
      if (device.opens() && port.kind == FabricKind::iwarp && (local.is_wildcard() || &port == holder))
        return true;
    }
  }
  return false;
}

class VerbsTransport final : public Transport {
 public:
  explicit VerbsTransport(const TransportContext& context) : fabric_(context) {}

  Traits traits() const override {
    return {Scheme::rdma, kFrameBytes, kFrameBytes, true, kPushRatherThanRead};
  }

  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    return start_listening(fabric_, watch_, target, std::move(on_request));
  }

  std::vector<std::shared_ptr<ProtectionDomain>> domains() override try {
    std::vector<std::shared_ptr<ProtectionDomain>> all;
    if (!has_rdma_device(this_host())) return all;
    fabric_.wake();
    fabric_.thread.run([&] {
      fabric_.open();
      all = fabric_.devices.all_domains();
    });
    return all;
  } catch (const Failure& failure) {
    throw Error(failure.fault().errc, failure.fault().text);
  }

  bool takes_tcp_port(const Target& target) override try {
    bool takes = false;
    fabric_.wake();
    fabric_.thread.run([&] { takes = is_served_by_iwarp(fabric_.host(), target.socket); });
    return takes;
  } catch (const Failure&) {
    return false;
  }

  std::unique_ptr<TransportWorker> make_worker(Poller& poller) override {
    return std::make_unique<VerbsWorker>(fabric_, poller);
  }

 private:
  Fabric fabric_;
  HostWatch watch_{fabric_};  // at rest once the last Acceptor has gone
};

}  // namespace
}  // namespace verbs

std::unique_ptr<Transport> make_verbs_transport(const TransportContext& context) {
  return std::make_unique<verbs::VerbsTransport>(context);
}

}  // namespace verbline::VERBLINE_ABI::detail

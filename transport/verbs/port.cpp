#include "transport/verbs/port.hpp"

#include <sys/epoll.h>

#include "transport/verbs/link.hpp"
#include "transport/verbs/listener.hpp"

namespace verbline::detail::verbs {
namespace {

class VerbsPort final : public Port, private LinkHost {
 public:
  VerbsPort(Fabric& fabric, Poller& poller) : fabric_(fabric), poller_(poller) {}
  ~VerbsPort() override {
    board_->close();
    while (!queues_.empty()) hand_back(queues_.back());
  }

  std::unique_ptr<Link> dial(const Target& target, Bytes hello, LinkEvents& events) override {
    auto link = std::make_unique<VerbsLink>(fabric_, static_cast<LinkHost&>(*this), board_, events);
    link->dial(target.socket, hello);
    return link;
  }

  std::unique_ptr<Link> accept(std::unique_ptr<ConnectRequest> request, Bytes answer,
                               std::span<const Slice> receives, LinkEvents& events) override {
    auto link = std::make_unique<VerbsLink>(fabric_, static_cast<LinkHost&>(*this), board_, events);
    link->accept(static_cast<VerbsRequest&>(*request).take_connection(), request->domain(), answer, receives);
    return link;
  }

  std::size_t poll() override {
    std::size_t events = 0;
    if (board_->waiting()) [[unlikely]] {
      events += read_notices();
    }
    for (CompletionQueue* queue : queues_) {
      const std::span<const ibv_wc> batch = queue->fetch();
      for (const ibv_wc& completion : batch) {
        const WorkId work = WorkId::unpack(completion.wr_id);
        if (VerbsLink* link = find(work.link)) link->on_completion(work, completion);
      }
      events += batch.size();
    }
    if (!failing_.empty()) [[unlikely]] {
      events += settle_failures();
    }
    return events;
  }

  bool arm() override {
    if (board_->waiting() || !failing_.empty()) return false;
    // Without its descriptor in the Poller a queue can only be polled.
    std::erase_if(unwatched_, [this](CompletionQueue* queue) { return watch(queue); });
    return unwatched_.empty() &&
           std::all_of(queues_.begin(), queues_.end(), [](CompletionQueue* queue) { return queue->arm(); });
  }

 private:
  struct Slot {
    VerbsLink* link = nullptr;
    std::uint32_t generation = 0;
  };

  LinkKey enrol(VerbsLink& link) override {
    if (free_slots_.empty()) {
      free_slots_.push_back(static_cast<std::uint32_t>(slots_.size()));
      slots_.emplace_back();
    }
    const std::uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    slots_[slot].link = &link;
    return {slot, slots_[slot].generation};
  }

  void forget(LinkKey key) override {
    slots_[key.slot] = {nullptr, (key.generation + 1) & LinkKey::kMask};
    free_slots_.push_back(key.slot);
  }

  void watch_failing(LinkKey key) override {
    if (failing_.empty()) poller_.wake();  // a post may fail after arm()
    failing_.push_back(key);
  }

  VerbsLink* find(LinkKey key) const {
    const bool current = key.slot < slots_.size() && slots_[key.slot].generation == key.generation;
    return current ? slots_[key.slot].link : nullptr;
  }

  std::size_t read_notices() {
    std::vector<Notice> notices = board_->take();
    for (Notice& notice : notices) std::visit([this](auto& kind) { on_notice(kind); }, notice);
    return notices.size();
  }

  void on_notice(LinkNotice& notice) {
    VerbsLink* link = find(notice.link);
    if (link != nullptr) std::visit([link](auto& news) { link->on_news(news); }, notice.news);
  }

  void on_notice(QueueLent lent) {
    queues_.push_back(lent.queue);
    if (!watch(lent.queue)) unwatched_.push_back(lent.queue);
  }

  void on_notice(QueueRecalled recalled) { hand_back(recalled.queue); }

  bool watch(CompletionQueue* queue) { return poller_.watch(queue->descriptor(), EPOLLIN, *queue); }

  void hand_back(CompletionQueue* queue) {
    poller_.unwatch(queue->descriptor(), *queue);
    std::erase(queues_, queue);
    std::erase(unwatched_, queue);
    queue->hand_back();
    fabric_.thread.post([&devices = fabric_.devices] { devices.reap(); });
  }

  std::size_t settle_failures() {
    std::size_t settled = 0;
    for (const LinkKey key : std::exchange(failing_, {})) {
      VerbsLink* link = find(key);
      if (link == nullptr || link->settle()) {
        ++settled;
      } else {
        failing_.push_back(key);
      }
    }
    return settled;
  }

  Fabric& fabric_;
  Poller& poller_;
  const std::shared_ptr<NoticeBoard> board_ = std::make_shared<NoticeBoard>(poller_);
  std::vector<CompletionQueue*> queues_;
  std::vector<CompletionQueue*> unwatched_;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_slots_;
  std::vector<LinkKey> failing_;
};

}  // namespace

std::unique_ptr<Port> make_port(Fabric& fabric, Poller& poller) {
  return std::make_unique<VerbsPort>(fabric, poller);
}

}  // namespace verbline::detail::verbs

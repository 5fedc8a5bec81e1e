// How the control thread speaks to a TransportWorker.
#pragma once
#include <list>
#include <mutex>
#include <variant>

#include "transport/verbs/device/completion_queue.hpp"
#include "transport/verbs/device/work.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// One failure shows in several ways. The link reports the one that says most.
enum class Evidence : std::uint8_t {
  symptom,  // a flush or a refused post
  report,   // the connection ended
  cause,    // an error completion or an event of the device
};

struct Connected {
  ByteVector answer;
};
struct Rejected {
  ByteVector rejection;
};
struct Broken {
  Fault fault;
  Evidence evidence;
};
struct Retired {};
struct Unheard {};  // the peer has not sent its first frame yet

struct LinkNotice {
  LinkKey link;
  std::variant<Connected, Rejected, Broken, Retired, Unheard> news;
};
struct QueueLent {
  CompletionQueue* queue;
};
struct QueueRecalled {
  CompletionQueue* queue;
};
using Notice = std::variant<QueueLent, QueueRecalled, LinkNotice>;

// Outlives its TransportWorker, after which notices go nowhere.
class NoticeBoard : Immovable {
 public:
  explicit NoticeBoard(Poller& poller) : poller_(&poller) {}

  // From any thread. Only making the place allocates.
  void post(Notice notice, Spare<Notice>&& place = {}) noexcept {
    const std::lock_guard lock(mutex_);
    if (poller_ == nullptr) return;
    place.append_to(notices_, std::move(notice));
    if (!waiting_.exchange(true, std::memory_order_release)) poller_->wake();
  }

  bool waiting() const { return waiting_.load(std::memory_order_acquire); }
  std::list<Notice> take() {
    const std::lock_guard lock(mutex_);
    waiting_.store(false, std::memory_order_relaxed);
    return std::exchange(notices_, {});
  }
  void close() {
    const std::lock_guard lock(mutex_);
    poller_ = nullptr;
  }

 private:
  std::atomic<bool> waiting_{false};
  std::mutex mutex_;
  Poller* poller_;
  std::list<Notice> notices_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

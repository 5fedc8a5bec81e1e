#pragma once
#include <map>
#include <mutex>

#include "runtime/channel/receiving/inlet.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The senders whose messages wait for one handler, or that it has paused. It keeps them alive until those
// have run, also after the mailbox has closed. Thread-safe, and free while nothing waits.
class BacklogTable : Immovable {
 public:
  bool empty() const { return size_ == 0; }

  // False once the mailbox is closed. So whoever closes it and then calls wake_all() sees every backlog.
  [[nodiscard]] bool add(Inlet& sender) {
    const std::lock_guard lock(mutex_);
    if (sender.mailbox().closed()) return false;
    senders_.try_emplace(place_of(sender), sender.shared_from_this());
    size_ = senders_.size();
    return true;
  }

  // The caller holds the sender.
  void remove(const Inlet& sender) {
    const std::lock_guard lock(mutex_);
    const Place place = place_of(sender);
    if (senders_.erase(place) == 0) return;
    size_ = senders_.size();
    if (!sender.sealed) return;
    for (auto next = senders_.upper_bound(place);
         next != senders_.end() && next->first.endpoint == place.endpoint; ++next) {
      next->second->wake();
      if (next->second->sealed) break;  // the rest wait for that one
    }
  }

  // Whether an earlier outbox of the same endpoint has gone, and its messages still wait. On their loop.
  [[gnu::noinline]] bool is_behind_another(const Inlet& sender) {
    const std::lock_guard lock(mutex_);
    const Place place = place_of(sender);
    return std::any_of(senders_.lower_bound({place.endpoint}), senders_.lower_bound(place),
                       [](const auto& each) { return each.second->sealed; });
  }

  void wake_all() {
    const std::lock_guard lock(mutex_);
    for (const auto& [place, sender] : senders_) sender->wake();
  }

  std::shared_ptr<Inlet> first_on(const Loop& loop) {
    const std::lock_guard lock(mutex_);
    const auto* found = find_if(senders_, [&](const auto& each) { return &each.second->loop() == &loop; });
    return found != nullptr ? found->second : nullptr;
  }

 private:
  struct Place {
    std::uint64_t endpoint;
    std::uint64_t opened_as = 0;
    std::uint64_t number = 0;
    bool operator<(const Place& other) const {
      return std::tie(endpoint, opened_as, number) < std::tie(other.endpoint, other.opened_as, other.number);
    }
  };

  static Place place_of(const Inlet& sender) {
    return {sender.origin().sender.id(), sender.opened_as, sender.number};
  }

  std::atomic<std::size_t> size_{0};
  std::mutex mutex_;
  std::map<Place, std::shared_ptr<Inlet>> senders_;
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <deque>
#include <map>
#include <set>
#include <stop_token>

#include "base/time.hpp"
#include "runtime/protocol/flow/channel_credit.hpp"
#include "runtime/wire/channel_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The stop tokens of one caller's unanswered requests, and its cancels. Its user locks it.
class CallStops {
 public:
  std::stop_token watch(std::uint64_t call, TimePoint deadline) {
    const auto [place, is_new] = watches_.try_emplace(call, Watch{{}, deadline});
    Watch& watch = place->second;
    // An older one may have callbacks, which must not run under the lock, and is due anyway.
    if (is_new && cancelled_.contains(call)) (void)watch.source.request_stop();
    earliest_ = std::min(earliest_, deadline);
    return watch.source.get_token();
  }
  // It may come before its handler has asked for a token, and after its answer. No more are remembered than
  // the window holds requests, so the mailbox's max_bytes bounds them too.
  void on_cancel(const CancelRecord& record, std::uint64_t window_bytes) {
    constexpr std::uint64_t kLeastRequestCost = batch_cost(kRequestHeadBytes, 1);
    const std::uint64_t most = std::clamp<std::uint64_t>(window_bytes / kLeastRequestCost, 16, 1 << 16);
    cancelled_before_ = std::max(cancelled_before_, record.position + 1);
    if (watches_.contains(record.call)) due_.insert(record.call);
    order_.push_back(record.call);
    cancelled_.insert(record.call);
    for (; order_.size() > most; order_.pop_front()) cancelled_.erase(order_.front());
  }
  void on_answered(std::uint64_t call) { watches_.erase(call); }
  bool is_obsolete(std::uint64_t answered, std::uint64_t started) const {
    return watches_.empty() && answered == started && started >= cancelled_before_;
  }

  TimePoint earliest() const { return earliest_; }
  // One at a time, so that nothing is allocated. With kNever, all are due.
  std::optional<std::stop_source> take_due(TimePoint now) {
    while (!due_.empty()) {
      const auto found = watches_.find(due_.extract(due_.begin()).value());
      if (found != watches_.end()) return found->second.source;
    }
    if (!swept_to_) {
      if (earliest_ > now) return std::nullopt;
      earliest_ = kNever;
    }
    for (auto next = swept_to_ ? watches_.upper_bound(*swept_to_) : watches_.begin(); next != watches_.end();
         ++next) {
      const Watch& watch = next->second;
      swept_to_ = next->first;
      if (watch.source.stop_requested()) continue;
      if (watch.deadline <= now) return watch.source;
      earliest_ = std::min(earliest_, watch.deadline);
    }
    swept_to_.reset();
    return std::nullopt;
  }

 private:
  struct Watch {
    std::stop_source source;
    TimePoint deadline;
  };

  std::map<std::uint64_t, Watch> watches_;
  std::set<std::uint64_t> due_;
  std::set<std::uint64_t> cancelled_;
  std::deque<std::uint64_t> order_;
  std::uint64_t cancelled_before_ = 0;  // a position in the stream
  TimePoint earliest_ = kNever;
  std::optional<std::uint64_t> swept_to_;
};

}  // namespace verbline::VERBLINE_ABI::detail

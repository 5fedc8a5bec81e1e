#pragma once
#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/counter.hpp"
#include "base/time.hpp"
#include "verbline/detail/interface.hpp"
#include "verbline/error.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The metrics of calls, by service. Thread-safe.
class CallLedger : Immovable {
 public:
  static constexpr std::size_t kMaxServices = 1024;  // later ones count as "other"
  static constexpr std::array<Duration, 15> kBuckets{2us,  5us,  10us,  25us,  100us, 250us,  1ms, 2500us,
                                                     10ms, 25ms, 100ms, 250ms, 1s,    2500ms, 10s};

  // A `moved` call has not ended: its group has sent it on to another member.
  enum Failure : std::uint8_t { remote_error, timed_out, cancelled, not_run, may_have_run, moved, kFailures };
  static constexpr std::array<std::string_view, kFailures> kFailureNames{
      "remote_error", "timed_out", "cancelled", "not_run", "may_have_run", "moved"};

  // One service on one loop, which alone writes the Counters.
  struct Account {
    void add_failure(const Error& error) {
      switch (error.errc()) {
        case Errc::remote_error: ++failures[remote_error]; break;
        case Errc::timed_out: ++failures[timed_out]; break;
        case Errc::cancelled: ++failures[cancelled]; break;
        default: ++failures[error.may_have_run() ? may_have_run : not_run];
      }
    }
    // The time of one call stands for `calls` of them.
    void add_time(Duration time, unsigned calls) {
      buckets[static_cast<std::size_t>(std::ranges::lower_bound(kBuckets, time) - kBuckets.begin())].add(
          calls);
      nanoseconds.add(static_cast<std::uint64_t>(time.count()) * calls);
    }

    Counter succeeded, served, nanoseconds;
    std::array<Counter, kBuckets.size() + 1> buckets;
    std::array<std::atomic<std::uint64_t>, kFailures> failures{};
    std::atomic<std::uint64_t> served_by_workers{0};
  };
  using Accounts = std::map<unsigned, Account>;  // by loop

  Account& account(const std::string& service, unsigned loop) {
    const std::lock_guard lock(mutex_);
    return services_[services_.size() < kMaxServices || services_.contains(service) ? service : "other"]
                    [loop];
  }

  template <class Visit>
  void for_each(Visit visit) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [service, accounts] : services_)
      for (const auto& [loop, account] : accounts) visit(service, account);
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Accounts> services_;
};

}  // namespace verbline::VERBLINE_ABI::detail

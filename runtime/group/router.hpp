#pragma once
#include <deque>

#include "runtime/group/routed_call.hpp"
#include "runtime/progress/optional_mutex.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind the Caller of a group, and kept alive by its channels. It gives each call to a member's channel, and
// to another if that one fails it and it may move. Thread-safe.
class Router final : public Routine, public CallerCore, public CallMover {
 public:
  Router(Loop&, std::shared_ptr<RosterKeeper>, std::string service, ChannelType, Balance);

  void follow(const Roster&);

  SendResult start(const ErasedValue&, Duration timeout, Completion&&, std::uint64_t& id) override;
  SendResult start(const ErasedValue&, const CallOptions&, Completion&&, std::uint64_t& id) override;
  void cancel(std::uint64_t id) noexcept override;
  void call(const ErasedValue&, const CallOptions&, Completion&&) override;
  void on_writable(PlainFunction<>) override;
  std::optional<Error> error() const override;
  Error unsent_error(Errc errc) const override { return ending_error(errc, {}); }
  std::shared_ptr<Alarm> make_alarm() override {
    return changed_.make_alarm(shared_from_this(), changed_.here_or(*loop_), Condition::Woken::in_turn);
  }
  void on_handle_destroyed() noexcept override;

 private:
  static constexpr std::size_t kMaxCalls = 1 << 16;  // of RoutedCalls, unless more have moved
  static constexpr std::uint64_t kPlaces = 1 << 28;
  // While more than this waits for a member or for room at one, the Caller is full.
  static constexpr std::size_t kMostWaiting = 4096;
  static constexpr std::size_t kMostWaitingBytes = 1 << 20;
  // Running a call again costs this much of the budget, and each idempotent one that succeeds earns 1.
  static constexpr unsigned kCostOfRerun = 10;
  static constexpr unsigned kFullBudget = 1024 * kCostOfRerun;

  using Lock = std::unique_lock<OptionalMutex>;

  // These are in router.cpp, and serve both kinds of call. Those that are not const need the lock.
  Journey begin_journey(Duration timeout, const CallOptions*) const;
  Duration time_left(const Journey&) const;
  CallerState* channel_of(Route&, const Journey&);  // null if the route has just refused
  void drop_channel(CallerState&) noexcept;
  void note_success(const Journey& journey) {
    budget_ += journey.runs_left != 0 && budget_ < kFullBudget ? 1 : 0;
  }
  bool may_move(Journey&, CallerState&, const Error&) noexcept;
  void begin_to_wait(Journey&) const;
  // Why a call that no member can take now should stop waiting. An `unreachable` still lacks its words.
  std::optional<Error> why_give_up(const Journey&, TimePoint now) const;
  // Without the lock. It counts the failure, unless the `channel` that it came from has.
  Error final_error(const Error&, const Journey&, const CallerState* channel = nullptr) const noexcept;
  Error ending_error(Errc, const Journey&) const noexcept;
  void wait_for_route(Journey&, const std::stop_token&);  // without the lock; throws if it gives up
  void recall_from_broken_links();
  void let_channels_go() noexcept;
  std::optional<TimePoint> run() override;

  // These are in router_starts.cpp, for calls that do not block.
  bool start_in_channel(const ErasedValue&, Duration timeout, std::uint64_t affinity, Completion&,
                        std::uint64_t& id);
  SendResult start_here(const ErasedValue&, Duration timeout, const CallOptions*, Completion&,
                        std::uint64_t& id);
  void on_unanswered(CallerState&, const SpareRequest&, TimePoint deadline, Completion&,
                     const Outcome&) override;
  RoutedCall& take_free_call();
  void add_extras(RoutedCall&, const CallOptions&);
  [[noreturn]] void throw_too_large(std::size_t bytes) const;
  bool try_send(RoutedCall&, std::optional<Duration> timeout);
  void make_free(RoutedCall&) noexcept;
  void wake_even_after_shutdown();
  void make_wait(RoutedCall&, bool first_in_line) noexcept;
  void on_outcome(RoutedCall&, const Outcome&);
  void finish(Lock&, RoutedCall&, const Outcome&);
  void take_cancels();
  TimePoint review_waiting();
  void finish_failed();
  bool is_full() const {
    return waiting_count_ >= kMostWaiting || waiting_bytes_ >= kMostWaitingBytes || in_use_ >= kMaxCalls;
  }
  void tell_of_room();

  const std::shared_ptr<RosterKeeper> group_;
  const Origin origin_;  // of failures that no member has a part in
  const ChannelType type_;
  CallLedger::Account& account_ = context_.calls.account(origin_.mailbox, loop_->index());
  Condition changed_{context_};
  CallbackGate gate_;

  std::mutex cancels_mutex_;  // needed even with threads = 0
  std::vector<std::uint64_t> cancels_;
  std::atomic<bool> cancels_all_{false};

  mutable OptionalMutex mutex_{context_};
  RouteTable routes_;
  unsigned budget_ = kFullBudget;
  std::deque<RoutedCall> calls_;
  List<RoutedCall> free_, waiting_, failed_;
  std::size_t in_use_ = 0;
  std::size_t waiting_count_ = 0;
  std::size_t waiting_bytes_ = 0;
  bool wants_room_ = false;     // since a `full`
  bool owes_writable_ = false;  // likewise, until the callback has run
  std::shared_ptr<PlainFunction<>> on_writable_;
  ChannelTags tags_;
  std::map<std::uint64_t, RoutedCall*> by_first_id_;
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <memory>
#include <vector>

#include "runtime/mailbox/outbox_state.hpp"
#include "verbline/caller.hpp"

namespace verbline::detail {

// A reply's head is its call's id, with an Errc in the top byte if the call failed.
inline constexpr unsigned kReplyErrcShift = 56;
inline constexpr std::uint64_t kCallIdMask = (std::uint64_t{1} << kReplyErrcShift) - 1;

// Behind Caller<T, Reply>: the calls in flight, their deadlines and their outcomes.
class CallerState final : public CallerCore, public std::enable_shared_from_this<CallerState> {
 public:
  CallerState(std::shared_ptr<OutboxState> requests, Origin);

  // Any thread.
  SendResult start(const ErasedValue&, Duration timeout, Completion&&) override;
  void call(const ErasedValue&, Duration timeout, Completion&&) override;
  void on_writable(std::function<void()> callback) override { requests_->on_writable(std::move(callback)); }
  std::optional<Error> error() const override { return requests_->why_closed(); }
  void on_handle_destroyed() noexcept override { requests_->on_handle_destroyed(); }
  const Origin& origin() const { return origin_; }

  // The loop. While attached, `timer` is kept at the earliest deadline, and `idle` runs when a closing
  // caller's last call ends.
  void attach(Timer& timer, Job& idle, std::uint64_t peer_max_message_bytes);
  void detach();
  void on_replies(MessageBatch&);
  // `left` is how many requests have been put on the wire: the rest have not run, and will not.
  void expire(std::uint64_t left);
  // Fails the calls from position `first` on; those before `ran_below` may have run.
  void fail_from(std::uint64_t first, std::uint64_t ran_below, const Error& cause);
  bool idle() const;

 private:
  static constexpr std::uint32_t kMaxCalls = 1 << 16;
  static constexpr std::uint32_t kNoSlot = UINT32_MAX;

  struct Slot {
    Completion done;  // empty if the slot is free
    TimePoint deadline{};
    std::uint64_t position = 0;  // of its request in the stream
    std::uint32_t generation = 0;
    std::uint32_t next_free = kNoSlot;
  };

  struct Deadline {
    TimePoint earliest;  // what the service is told
    TimePoint latest;    // when the call fails
  };

  // A Message is a ErasedValue or an EncodedMessage.
  template <class Message>
  SendResult start_until(Message&, Deadline, Completion&, std::uint64_t& id);
  template <class Message>
  std::uint64_t start_when_room(Message&, Deadline, Completion&);
  Duration time_left(Deadline) const;
  Deadline deadline_for(Duration timeout) const;
  Completion take(std::uint64_t id);
  [[noreturn]] void throw_too_large(std::size_t bytes) const;
  bool add_slot();
  void free_slot(std::uint32_t index) {
    slots_[index].next_free = std::exchange(first_free_, index);
    --in_flight_;
  }
  Completion vacate(std::uint32_t index) {
    free_slot(index);
    return std::move(slots_[index].done);
  }
  template <class Doomed>
  void fail_where(Doomed, std::uint64_t ran_below, const Error& maybe_run, const Error& not_run);
  void complete(Completion&, const Outcome&);
  void after_completions();
  void arm_timer();
  Error timeout_error(bool may_have_run) const noexcept;

  const std::shared_ptr<OutboxState> requests_;
  Context& context_;
  const Origin origin_;
  Condition slot_freed_;
  RemoteJob earlier_deadline_{[this] { arm_timer(); }};

  mutable OptionalMutex mutex_;
  std::vector<Slot> slots_;
  // Position and id of the calls being failed. It has room for all, so that failing them cannot fail.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> doomed_;
  std::uint32_t first_free_ = kNoSlot;
  std::uint32_t in_flight_ = 0;
  TimePoint earliest_ = kNever;  // no later than any deadline
  std::uint64_t peer_max_message_bytes_ = UINT64_MAX;
  std::atomic<bool> slots_wanted_{false};

  Timer* timer_ = nullptr;
  Job* idle_ = nullptr;
};

}  // namespace verbline::detail

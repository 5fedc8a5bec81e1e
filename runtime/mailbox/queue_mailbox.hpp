#pragma once
#include "runtime/mailbox/batch_queue.hpp"
#include "runtime/progress/condition.hpp"
#include "runtime/progress/optional_mutex.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Mailbox<T>: loops copy batches in, and application threads take them out.
class QueueMailbox final : public MailboxState, public MailboxCore {
 public:
  struct Sender : Inlet {
    using Inlet::Inlet;
    void accept(ReceivedBatch&) override;
  };

  // `home` runs its callback. `title` is what its errors call it.
  // Destroying a stream is a way to cancel it, so its unread messages are no loss.
  QueueMailbox(Loop& home, Spec, const std::string& title, bool is_of_stream = false);

  Acceptance accept_channel(const ChannelContext&, Metadata) override;
  void close() override { close_with(nullptr); }
  void close_for_shutdown() noexcept override;
  void close_with(SharedError why) noexcept;   // what a reader gets once it is empty; the first stands
  void drop_unread(SharedError why) noexcept;  // once it is closed; `why` then stands if there were any
  void trim() override;
  Condition& changes() { return arrived_; }  // a message, or its close. Its readers bear other notices too
  bool ready() const override { return stats.messages.load() != 0 || closed(); }
  void on_readable(PlainFunction<>) override;
  std::shared_ptr<Alarm> make_alarm() override {
    return arrived_.make_alarm(shared_from_this(), arrived_.here_or(*home_));
  }
  std::size_t take(Take, Duration timeout, Consumer) override;
  SharedError why_empty() const override;
  void on_handle_destroyed() noexcept override;

  PlainFunction<>
      on_failure_told;  // a reader has got an end other than `closed`. Set it before there is a handle

 private:
  // Behind on_readable.
  struct Lookout {
    std::shared_ptr<PlainFunction<>> callback;
    std::shared_ptr<Alarm> alarm;
    bool is_set = false;
  };

  // A thread that waits here. While it runs the loop, the messages that it wants skip the queue.
  struct Waiter : Immovable {
    Waiter(QueueMailbox& its_mailbox, Take its_wish, Consumer& its_consumer)
        : mailbox(&its_mailbox), wish(its_wish), consumer(its_consumer) {}
    ~Waiter() { here = outer; }
    bool wants(const ReceivedBatch&, const Loop&) const;

    static inline constinit thread_local Waiter* here = nullptr;
    QueueMailbox* const mailbox;
    const Take wish;
    Consumer& consumer;
    Waiter* const outer = std::exchange(here, this);
    std::size_t taken = 0;
    std::exception_ptr thrown{};
  };

  void accept(Inlet&, ReceivedBatch&);
  std::uint64_t hand_to_waiter(Inlet&, ReceivedBatch&);  // removes what it took, and returns the cost
  std::size_t take_in_time(Take, Duration timeout, Consumer&);
  void warn_of_unread(std::uint64_t messages, std::string_view fate) const noexcept;
  void look_out();
  void tell_readable();
  std::size_t take_waiting(Take, Consumer&);
  std::size_t visit(BatchQueue::Entry&, Consumer&);

  const std::shared_ptr<Loop> home_;
  mutable OptionalMutex queue_mutex_;  // held to move a batch, never while it is decoded or visited
  BatchQueue queue_;
  Loop* const worker_;  // that brings all its messages, if one does
  Condition arrived_;
  const SharedError timeout_error_;
  SharedError closed_error_;
  std::atomic<std::size_t> visits_{0};  // under way, of entries that may have to be put back
  const bool is_of_stream_;
  std::atomic<bool> handle_destroyed_{false};
  std::atomic<bool> has_lookout_{false};
  Lookout lookout_;
  CallbackGate readable_gate_;
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include "runtime/mailbox/destination.hpp"
#include "runtime/progress/signal.hpp"

namespace verbline::detail {

// Behind Mailbox<T>: loops copy runs in, and application threads take them out.
class QueueMailbox final : public Destination,
                           public MailboxCore,
                           public std::enable_shared_from_this<QueueMailbox> {
 public:
  QueueMailbox(std::shared_ptr<Context>, Spec);

  void accept(Inlet&, Arrival&) override;
  void close() override;
  std::size_t take(Take, Duration timeout, Consumer) override;
  SharedError why_empty() const override { return closed() ? closed_error_ : timeout_error_; }
  void release() noexcept override;

 private:
  std::size_t take_waiting(Take, Consumer&);
  std::size_t visit(RunQueue::Entry&, Consumer&);

  OptionalMutex queue_mutex_;  // held to move a run, never while it is decoded or visited
  RunQueue queue_;
  Signal arrived_;
  const SharedError timeout_error_;
  const SharedError closed_error_;
  std::atomic<std::size_t> visits_{0};  // under way, of entries that may have to be put back
  bool released_ = false;
};

}  // namespace verbline::detail

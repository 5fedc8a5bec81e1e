#pragma once
#include "runtime/mailbox/batch_queue.hpp"
#include "runtime/progress/condition.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// Behind Mailbox<T>: loops copy batches in, and application threads take them out.
class QueueMailbox final : public MailboxState, public MailboxCore {
 public:
  QueueMailbox(std::shared_ptr<Context>, Spec);

  std::shared_ptr<MailboxSender> make_sender(Loop&, Endpoint, std::uint64_t) override;
  void close() override;
  std::size_t take(Take, Duration timeout, Consumer) override;
  SharedError why_empty() const override;
  void on_handle_destroyed() noexcept override;

 private:
  void accept(MailboxSender&, ReceivedBatch&);
  std::size_t take_waiting(Take, Consumer&);
  std::size_t visit(BatchQueue::Entry&, Consumer&);

  OptionalMutex queue_mutex_;  // held to move a batch, never while it is decoded or visited
  BatchQueue queue_;
  Condition arrived_;
  const SharedError timeout_error_;
  const SharedError closed_error_;
  std::atomic<std::size_t> visits_{0};  // under way, of entries that may have to be put back
  bool handle_destroyed_ = false;
};

}  // namespace verbline::detail

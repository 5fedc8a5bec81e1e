#pragma once
#include "runtime/mailbox/handler_wait_queue.hpp"
#include "runtime/mailbox/mailbox_state.hpp"

namespace verbline::detail {

// Behind Runtime::on and Runtime::serve: runs the handler on each sender's loop, straight from the frame.
// What it cannot take at once waits in that sender's backlog.
class HandlerMailbox final : public MailboxState, public RegistrationCore {
 public:
  // `pausable`: a send into a full outbox pauses the sender, rather than throwing would_deadlock.
  HandlerMailbox(std::shared_ptr<Context>, Spec, Consumer handler, bool pausable);

  void accept(MailboxSender&, ReceivedBatch&) override;
  void resume(MailboxSender&) override;
  void detach(MailboxSender&) override;
  void close() override;
  void set_paused(bool) override;
  void on_handle_destroyed() noexcept override { close(); }

 private:
  bool may_run(const MailboxSender&) const;
  bool handle(MailboxSender&, ReceivedBatch&);
  bool try_run(MailboxSender&, ReceivedBatch&, MessageBatch&);
  void note_duration(Duration);

  Consumer handler_;
  const std::string description_;
  const bool pausable_;
  CallbackGate gate_;
  HandlerWaitQueue waiting_;
  std::atomic<bool> paused_{false};
  std::atomic<bool> closing_{false};
};

}  // namespace verbline::detail

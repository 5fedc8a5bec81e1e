#pragma once
#include "runtime/mailbox/batch_queue.hpp"
#include "runtime/mailbox/handler_wait_queue.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// Behind Runtime::on: the handler, and who may run it. Thread-safe.
class HandlerMailbox : public MailboxState, public RegistrationCore {
 public:
  // With no `role`, a send into a full outbox pauses the sender, rather than throwing would_deadlock.
  HandlerMailbox(std::shared_ptr<Context>, Spec, Consumer handler, std::string_view role = {});

  std::shared_ptr<MailboxSender> make_sender(Loop&, Endpoint, std::uint64_t) override;
  void close() final;
  void set_paused(bool) final;
  void on_handle_destroyed() noexcept final { close(); }

 private:
  friend class HandlerSender;

  void note_duration(Duration);

  Consumer handler_;
  const std::string description_;
  const bool pausable_;
  CallbackGate gate_;
  HandlerWaitQueue waiting_;
  std::atomic<bool> paused_{false};
  std::atomic<bool> closing_{false};
};

// Runs the handler on one sender's loop, straight from the frame. What it cannot take at once waits here.
class HandlerSender : public MailboxSender, public HandlerWaitQueue::Waiter {
 public:
  HandlerSender(Loop& loop, HandlerMailbox& mailbox, Endpoint sender, Responder* responder = nullptr)
      : MailboxSender(loop, mailbox.shared_from_this(), std::move(sender), responder),
        Waiter(*static_cast<Member*>(this)),
        handler_(mailbox) {}

  void accept(ReceivedBatch&) final;
  void detach_if_finished() final;

 protected:
  virtual void before_handler(const ReceivedBatch& /*batch*/) {}
  virtual void after_handler(const ReceivedBatch& handled) { settle(handled); }
  void drop_backlog();

 private:
  void on_woken() final;
  void resume();
  bool handle(ReceivedBatch&);
  bool try_run(ReceivedBatch&, MessageBatch&);

  HandlerMailbox& handler_;
  BatchQueue backlog_;
  Callback resume_{[this] {
    resume();
    detach_if_finished();
  }};
};

}  // namespace verbline::detail

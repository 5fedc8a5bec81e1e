#pragma once
#include "runtime/mailbox/backlog_table.hpp"
#include "runtime/mailbox/batch_queue.hpp"
#include "runtime/mailbox/handler_wait_queue.hpp"
#include "runtime/mailbox/worker_pool.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Runtime::on: the handler, and who may run it. Thread-safe.
class HandlerMailbox : public MailboxState, public RegistrationCore {
 public:
  // With no `role`, a send into a full outbox pauses the sender, rather than throwing would_deadlock.
  // With one, it takes the replies of a single caller, and only that loop touches it.
  HandlerMailbox(std::shared_ptr<Context>, Spec, Consumer handler, std::string_view role = {});

  Acceptance accept_channel(const ChannelContext&, Metadata) override;
  void close() final;
  void set_paused(bool) final;
  void begin_finishing() noexcept final;
  void finish(TimePoint deadline) noexcept final;
  void close_for_shutdown() noexcept final;
  void on_handle_destroyed() noexcept final;

 private:
  friend class HandlerInlet;

  void await_backlog(TimePoint deadline);
  void run_backlog_here(Loop&);
  void on_backlog_gone(const Inlet&, std::uint64_t dropped);
  void report_dropped(std::uint64_t messages) noexcept;
  void note_duration(Duration);

  Consumer handler_;
  const std::string description_;
  const bool pausable_;
  const bool exclusive_;
  // A caller, or the opener of a stream, is told when it does not reach the handler. A confirmed message has
  // nobody to tell.
  const bool owes_backlog_;
  CallbackGate gate_;
  BacklogTable backlogs_;
  Condition backlog_gone_{context()};
  std::atomic<std::uint64_t> backlog_runs_{0};
  std::atomic<std::uint64_t> dropped_{0};
  HandlerWaitQueue waiting_;
  std::atomic<bool> paused_{false};
  std::atomic<bool> finishing_{false};  // full outboxes no longer hold its backlog up
  std::atomic<bool> closing_{false};
  // With workers, this has the handler and the backlog. For the loops, the mailbox is then always paused.
  std::unique_ptr<WorkerPool> workers_;
};

// Runs the handler on one sender's loop, straight from the frame. What it cannot take at once waits here.
class HandlerInlet : public WorkerPool::Sender, public HandlerWaitQueue::Waiter {
 public:
  HandlerInlet(Loop& loop, HandlerMailbox& mailbox, Endpoint sender, Responder* responder = nullptr)
      : Sender(loop, mailbox.shared_from_this(), std::move(sender), responder),
        Waiter(*static_cast<Member*>(this)),
        handler_(mailbox) {}

  void accept(ReceivedBatch&) override;
  void detach_if_finished() final;

 protected:
  // These two are for requests and replies.
  virtual void before_handler(const ReceivedBatch& /*batch*/) {}
  virtual void after_handler(const ReceivedBatch& handled) { settle(handled); }
  virtual bool calls_application() const { return true; }
  void drop_backlog();
  bool has_backlog() const { return !backlog_.empty() || waits_for_worker(); }
  const std::string& description() const { return handler_.description_; }

 private:
  friend HandlerMailbox;

  void on_woken() final;
  void resume();
  bool waits_for_progress_thread();
  bool is_held_back();
  bool keeps_place() const;
  bool is_being_decoded(ReceivedLarge&, MessageBatch&);
  bool handle(ReceivedBatch&);
  template <class Before, class After>
  bool try_run(MessageBatch&, Before, After);
  void accept_slowly(ReceivedBatch&);

  HandlerMailbox& handler_;
  Inlet* const pausable_self_ = handler_.pausable_ ? this : nullptr;
  BatchQueue backlog_;
  Callback resume_{[this] {
    resume();
    detach_if_finished();
  }};
};

}  // namespace verbline::VERBLINE_ABI::detail

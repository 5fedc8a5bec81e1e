#pragma once
#include <atomic>
#include <mutex>

#include "runtime/mailbox/mailbox_sender.hpp"
#include "runtime/progress/callback_gate.hpp"

namespace verbline::detail {

// The senders that found another thread in a handler which is not concurrent. They sleep, and are woken one
// at a time in order, so that no loop spins and none is starved. Thread-safe, and free while nobody waits.
class HandlerWaitQueue : Immovable {
 public:
  bool allow(const MailboxSender& inlet) { return !waiting_ || is_first(inlet); }
  void join(MailboxSender&, const CallbackGate& handler);
  void on_handler_free(const MailboxSender& by) {
    if (waiting_) wake_first_unless(&by);
  }
  void leave(MailboxSender&);
  void close();

 private:
  bool is_first(const MailboxSender&);
  void wake_first_unless(const MailboxSender*);

  std::atomic<bool> waiting_{false};
  std::mutex mutex_;
  List<MailboxSender, HandlerWaitQueue> line_;
  bool closed_ = false;
};

}  // namespace verbline::detail

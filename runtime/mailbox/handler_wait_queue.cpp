#include "runtime/mailbox/handler_wait_queue.hpp"

namespace verbline::detail {

bool HandlerWaitQueue::is_first(const MailboxSender& inlet) {
  const std::lock_guard lock(mutex_);
  return line_.empty() || &line_.front() == &inlet;
}

void HandlerWaitQueue::join(MailboxSender& inlet, const CallbackGate& handler) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (!inlet.ListHook<HandlerWaitQueue>::is_linked()) line_.push_back(inlet);
  waiting_ = true;
  // The thread that was in the way may have left without seeing us.
  if (&line_.front() == &inlet && !handler.occupied()) inlet.wake();
}

void HandlerWaitQueue::wake_first_unless(const MailboxSender* inlet) {
  const std::lock_guard lock(mutex_);
  if (!line_.empty() && &line_.front() != inlet) line_.front().wake();
}

void HandlerWaitQueue::leave(MailboxSender& inlet) {
  if (!waiting_) return;
  const std::lock_guard lock(mutex_);
  const bool was_first = !line_.empty() && &line_.front() == &inlet;
  inlet.ListHook<HandlerWaitQueue>::unlink();
  waiting_ = !line_.empty();
  if (was_first && !line_.empty()) line_.front().wake();
}

void HandlerWaitQueue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  line_.clear();
}

}  // namespace verbline::detail

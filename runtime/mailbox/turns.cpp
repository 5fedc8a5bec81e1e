#include "runtime/mailbox/turns.hpp"

namespace verbline::detail {

bool Turns::is_first(const Inlet& inlet) {
  const std::lock_guard lock(mutex_);
  return line_.empty() || &line_.front() == &inlet;
}

void Turns::join(Inlet& inlet, const Gate& handler) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (!inlet.ListHook<Turns>::is_linked()) line_.push_back(inlet);
  waiting_ = true;
  // The thread that was in the way may have left without seeing us.
  if (&line_.front() == &inlet && !handler.occupied()) inlet.wake();
}

void Turns::wake_first_unless(const Inlet* inlet) {
  const std::lock_guard lock(mutex_);
  if (!line_.empty() && &line_.front() != inlet) line_.front().wake();
}

void Turns::leave(Inlet& inlet) {
  if (!waiting_) return;
  const std::lock_guard lock(mutex_);
  const bool was_first = !line_.empty() && &line_.front() == &inlet;
  inlet.ListHook<Turns>::unlink();
  waiting_ = !line_.empty();
  if (was_first && !line_.empty()) line_.front().wake();
}

void Turns::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  line_.clear();
}

}  // namespace verbline::detail

#include "runtime/mailbox/turns.hpp"

#include <algorithm>

#include "runtime/mailbox/inlet.hpp"

namespace verbline::detail {

bool Turns::is_first(const Inlet& inlet) {
  const std::lock_guard lock(mutex_);
  return line_.empty() || line_.front().get() == &inlet;
}

void Turns::join(Inlet& inlet, const Gate& handler) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (std::none_of(line_.begin(), line_.end(), [&](const auto& each) { return each.get() == &inlet; })) {
    line_.push_back(inlet.shared_from_this());
  }
  waiting_ = true;
  // The thread that was in the way may have left without seeing us.
  if (line_.front().get() == &inlet && !handler.occupied()) inlet.wake();
}

void Turns::wake_first_unless(const Inlet* inlet) {
  const std::lock_guard lock(mutex_);
  if (!line_.empty() && line_.front().get() != inlet) line_.front()->wake();
}

void Turns::leave(const Inlet& inlet) {
  if (!waiting_) return;
  const std::lock_guard lock(mutex_);
  const bool was_first = !line_.empty() && line_.front().get() == &inlet;
  line_.remove_if([&](const auto& each) { return each.get() == &inlet; });
  waiting_ = !line_.empty();
  if (was_first && !line_.empty()) line_.front()->wake();
}

void Turns::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  line_.clear();
}

}  // namespace verbline::detail

#include "runtime/progress/ending.hpp"

namespace verbline::VERBLINE_ABI::detail {

void Ending::poke() noexcept {
  poked_.post(shared_from_this());
  if (loop_->remote().closed()) react();
}

void Ending::react() noexcept { is_complete() ? tell_soon() : on_poked(); }

void Ending::when_complete(Task callback) {
  {
    const std::lock_guard lock(mutex_);
    callbacks_.push_back(std::move(callback));
  }
  if (is_complete()) poke();
}

void Ending::complete() noexcept {
  complete_ = true;
  tell_soon();
}

void Ending::tell_soon() noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (callbacks_.empty()) return;
  }
  loop_->remote().closed() ? tell() : loop_->defer(tell_, shared_from_this());
}

void Ending::tell() noexcept {
  const std::shared_ptr<Ending> alive = shared_from_this();
  std::unique_lock lock(mutex_);
  std::vector<Task> callbacks = std::exchange(callbacks_, {});
  lock.unlock();
  for (Task& callback : callbacks) loop_->context().guard("a `done` callback", callback);
}

}  // namespace verbline::VERBLINE_ABI::detail

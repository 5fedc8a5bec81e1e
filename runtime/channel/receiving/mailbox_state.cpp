#include "runtime/channel/receiving/mailbox_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

void MailboxState::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto senders = std::exchange(senders_, {});
  lock.unlock();
  for (const auto& [number, sender] : senders) sender->wake();
}

bool MailboxState::attach(const std::shared_ptr<Member>& sender) {
  const std::lock_guard lock(mutex_);
  if (!closed_) senders_.emplace(sender->number = ++senders_seen_, sender);
  return !closed_;
}

void MailboxState::detach(const Member& sender) {
  const std::lock_guard lock(mutex_);
  senders_.erase(sender.number);
}

bool MailboxState::admits(const Endpoint& sender) noexcept {
  bool admitted = !spec_.options.admit;
  if (admitted) return true;
  const std::lock_guard lock(allocate_mutex_);
  if (const CallbackGate::Entry entry(allocate_gate_, false); entry)
    context_->guard(name_of_admit(), [&] { admitted = spec_.options.admit(sender); });
  return admitted;
}

Buffer MailboxState::allocate(std::size_t bytes) {
  const std::lock_guard lock(allocate_mutex_);
  const CallbackGate::Entry entry(allocate_gate_, false);
  return entry ? spec_.options.allocate(bytes) : Buffer();
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "runtime/mailbox/mailbox_state.hpp"

#include "runtime/mailbox/mailbox_sender.hpp"

namespace verbline::detail {

void MailboxState::close() {
  decltype(senders_) senders;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    senders.swap(senders_);
  }
  for (const auto& [number, inlet] : senders) inlet->wake();
}

bool MailboxState::attach(MailboxSender& inlet) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  inlet.number = ++senders_seen_;
  senders_.emplace(inlet.number, inlet.shared_from_this());
  return true;
}

void MailboxState::detach(MailboxSender& inlet) {
  const std::lock_guard lock(mutex_);
  senders_.erase(inlet.number);
}

void MailboxState::wake_senders() {
  const std::lock_guard lock(mutex_);
  for (const auto& [number, inlet] : senders_) inlet->wake();
}

Buffer MailboxState::allocate(std::size_t bytes) {
  const std::lock_guard lock(allocate_mutex_);
  const CallbackGate::Entry entry(allocate_gate_, false);
  return entry ? spec_.options.allocate(bytes) : Buffer();
}

MailboxState::Grant MailboxState::resize_window(MailboxSender& inlet, std::uint64_t outstanding,
                                                std::uint64_t wanted) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t window = room_.resize(inlet, outstanding, wanted);
  wake_changed();
  return {window, room_.scarce()};
}

void MailboxState::leave(MailboxSender& inlet, std::uint64_t waiting) {
  const std::lock_guard lock(mutex_);
  room_.leave(inlet, waiting);
  wake_changed();
}

bool MailboxState::claim_large(MailboxSender& inlet, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const bool claimed = room_.claim_large(inlet, bytes);
  wake_changed();
  return claimed;
}

void MailboxState::release_large(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  room_.release_large(bytes);
  wake_changed();
}

void MailboxState::wake_changed() {
  stats.granted.store(room_.windows(), std::memory_order_relaxed);
  while (MailboxRoom::Account* sender = room_.take_changed()) static_cast<MailboxSender*>(sender)->wake();
}

}  // namespace verbline::detail

#include "runtime/mailbox/destination.hpp"

#include "runtime/mailbox/inlet.hpp"

namespace verbline::detail {

void Destination::close() {
  decltype(inlets_) inlets;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    inlets.swap(inlets_);
  }
  for (const auto& [number, inlet] : inlets) inlet->wake();
}

bool Destination::attach(Inlet& inlet) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  inlet.number = ++inlets_seen_;
  inlets_.emplace(inlet.number, inlet.shared_from_this());
  return true;
}

void Destination::detach(Inlet& inlet) {
  const std::lock_guard lock(mutex_);
  inlets_.erase(inlet.number);
}

void Destination::wake_inlets() {
  const std::lock_guard lock(mutex_);
  for (const auto& [number, inlet] : inlets_) inlet->wake();
}

Buffer Destination::allocate(std::size_t bytes) {
  const std::lock_guard lock(allocate_mutex_);
  const Gate::Entry entry(allocate_gate_, false);
  return entry ? spec_.options.allocate(bytes) : Buffer();
}

Destination::Grant Destination::resize_window(Inlet& inlet, std::uint64_t outstanding, std::uint64_t wanted) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t window = room_.resize(inlet, outstanding, wanted);
  wake_changed();
  return {window, room_.scarce()};
}

void Destination::leave(Inlet& inlet, std::uint64_t waiting) {
  const std::lock_guard lock(mutex_);
  room_.leave(inlet, waiting);
  wake_changed();
}

bool Destination::claim_large(Inlet& inlet, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const bool claimed = room_.claim_large(inlet, bytes);
  wake_changed();
  return claimed;
}

void Destination::release_large(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  room_.release_large(bytes);
  wake_changed();
}

void Destination::wake_changed() {
  stats.granted.store(room_.windows(), std::memory_order_relaxed);
  while (MailboxRoom::Account* sender = room_.take_changed()) static_cast<Inlet*>(sender)->wake();
}

}  // namespace verbline::detail

#include "runtime/mailbox/destination.hpp"

#include "runtime/mailbox/inlet.hpp"

namespace verbline::detail {

void Destination::close() {
  decltype(inlets_) inlets;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    waiting_to_pull_.clear();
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

void Destination::detach(const Inlet& inlet) {
  const std::lock_guard lock(mutex_);
  waiting_to_pull_.erase(inlet.number);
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

std::uint64_t Destination::grant(std::uint64_t wanted) {
  const std::uint64_t limit = spec_.options.max_bytes;
  std::uint64_t granted = stats.granted;
  while (granted < limit) {
    const std::uint64_t more = std::min(wanted, limit - granted);
    if (stats.granted.compare_exchange_weak(granted, granted + more)) return more;
  }
  return 0;
}

bool Destination::claim_large(std::uint64_t bytes, const Inlet& inlet) {
  const std::lock_guard lock(mutex_);
  if (large_bytes_ < spec_.options.max_bytes) {
    large_bytes_ += bytes;
    return true;
  }
  if (const auto found = inlets_.find(inlet.number); found != inlets_.end()) waiting_to_pull_.insert(*found);
  return false;
}

void Destination::release_large(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  large_bytes_ -= bytes;
  if (large_bytes_ >= spec_.options.max_bytes) return;
  for (const auto& [number, inlet] : waiting_to_pull_) inlet->wake();
  waiting_to_pull_.clear();
}

}  // namespace verbline::detail

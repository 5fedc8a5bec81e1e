#include "runtime/pool/budget.hpp"

#include <algorithm>
#include <numeric>

namespace verbline::VERBLINE_ABI::detail {
namespace {

std::size_t index(Use use) { return static_cast<std::size_t>(use); }

// In eighths, by Use. Reserves may take whatever is free, which is never less than three eighths: that is
// also the room in which a failover pins its frames a second time.
constexpr std::array<std::size_t, kUses - 1> kMappedShare{8, 1, 4};
constexpr std::array<std::size_t, kUses - 1> kPinnedShare{8, 2, 3};

// All Buffers share their pins.
std::size_t pin_index(Use use) { return index(std::min(use, Use::buffers)); }

bool fits(std::size_t bytes, std::size_t taken, std::size_t limit) {
  return taken <= limit && bytes <= limit - taken;
}

}  // namespace

std::size_t Budget::share(Use use) const {
  return use == Use::allocated ? max_allocated_bytes : max_bytes_ / 8 * kMappedShare[index(use)];
}

bool Budget::reserve(Use use, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const std::size_t total = std::accumulate(mapped_.begin(), mapped_.end() - 1, std::size_t{0});
  if ((use != Use::allocated && !fits(bytes, total, max_bytes_)) ||
      !fits(bytes, mapped_[index(use)], share(use)))
    return false;
  mapped_[index(use)] += bytes;
  return true;
}

void Budget::unreserve(Use use, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  mapped_[index(use)] -= bytes;
}

std::size_t Budget::mapped(Use use) const {
  const std::lock_guard lock(mutex_);
  return mapped_[index(use)];
}

bool Budget::reserve_pin(const std::shared_ptr<ProtectionDomain>& domain, Use use, std::size_t bytes,
                         bool essential) {
  const std::size_t limit = domain->pin_limit() / 8 * kPinnedShare[pin_index(use)];
  const std::lock_guard lock(mutex_);
  if (!essential && !fits(bytes, pinned_for(use), limit)) return false;
  DomainPins* pins = find_if(pins_, [&](const DomainPins& each) { return each.domain == domain; });
  if (pins == nullptr) pins = &pins_.emplace_back(DomainPins{domain});
  pins->bytes[pin_index(use)] += bytes;
  return true;
}

bool Budget::has_spare_pins(const ProtectionDomain& domain, Use use, std::size_t bytes) const {
  const std::size_t limit = domain.pin_limit() / 16 * kPinnedShare[pin_index(use)];
  const std::lock_guard lock(mutex_);
  return fits(bytes, pinned_for(use), limit);
}

void Budget::unreserve_pin(const ProtectionDomain& domain, Use use, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto pins =
      std::ranges::find_if(pins_, [&](const auto& each) { return each.domain.get() == &domain; });
  pins->bytes[pin_index(use)] -= bytes;
  if (pins->bytes == decltype(pins->bytes){}) pins_.erase(pins);
}

std::size_t Budget::pinned() const {
  const std::lock_guard lock(mutex_);
  return pinned_for(Use::reserved) + pinned_for(Use::shared) + pinned_for(Use::buffers);
}

// A dead domain has given its pins back to the kernel, whoever still holds them.
std::size_t Budget::pinned_for(Use use) const {
  std::size_t bytes = 0;
  for (const DomainPins& pins : pins_) bytes += pins.domain->alive() ? pins.bytes[pin_index(use)] : 0;
  return bytes;
}

}  // namespace verbline::VERBLINE_ABI::detail

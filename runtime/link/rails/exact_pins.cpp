#include "runtime/link/rails/exact_pins.hpp"

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

Buffer ExactPins::of(const Buffer& buffer, const ProtectionDomain& domain, Platform& platform) try {
  const std::shared_ptr<MemoryRange> range = Storage::range_of(buffer);
  if (!range || range->rules_out(domain)) return buffer;
  if (!held_) held_.reset(new Held{platform});
  const std::tuple<const std::byte*, std::size_t, const ProtectionDomain*> name(buffer.data(), buffer.size(),
                                                                                &domain);
  if (const auto known = held_->pins.find(name); known != held_->pins.end()) return known->second.exact;
  std::shared_ptr<MemoryRange> narrow = range->narrow({buffer.data(), buffer.size()}, domain);
  if (!narrow) return buffer;
  VERBLINE_PROBE("isolation.exact_pin");
  Buffer exact(std::make_shared<Storage>(std::move(narrow)), buffer.data(), buffer.size());
  held_->pins.emplace(name, Pin{buffer, exact});
  return exact;
} catch (const Error&) {  // there is no descriptor left for a dma-buf
  throw std::bad_alloc();
}

void ExactPins::Release::operator()(Held* held) const noexcept {
  std::unique_ptr<Held> owned(held);
  if_memory_allows([&] {
    held->platform.offload(Chore::memory, [doomed = std::move(owned)]() mutable { doomed.reset(); });
  });
}

}  // namespace verbline::VERBLINE_ABI::detail

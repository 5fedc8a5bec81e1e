#include "runtime/pool/memory_range.hpp"

#include <sys/mman.h>

#include "base/failure.hpp"
#include "base/memory_file.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

std::shared_ptr<MemoryRange> MemoryRange::map(const std::shared_ptr<Budget>& budget, Use use,
                                              std::size_t bytes, bool for_peers) {
  std::shared_ptr<MemoryRange> range = borrow(budget, use, {});  // first, since only this can throw
  if (!budget->reserve(use, bytes)) return nullptr;
  void* pages = for_peers ? range->map_file(bytes) : MAP_FAILED;
  if (pages == MAP_FAILED)
    pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    budget->unreserve(use, bytes);
    return nullptr;
  }
  range->memory_ = {static_cast<std::byte*>(pages), bytes};
  range->pages_ = Pages::mapped;
  return range;
}

void* MemoryRange::map_file(std::size_t bytes) noexcept {
  if (budget_->files_left-- > 0)
    if_memory_allows([&] { file_ = std::make_shared<Descriptor>(make_memory_file(bytes)); });
  void* pages = file_ && *file_ ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_->get(), 0)
                                : MAP_FAILED;
  if (pages != MAP_FAILED && finish_sealing(file_->get(), true)) return pages;
  if (pages != MAP_FAILED) munmap(pages, bytes);
  file_.reset();
  ++budget_->files_left;
  return MAP_FAILED;
}

std::shared_ptr<MemoryRange> MemoryRange::borrow(const std::shared_ptr<Budget>& budget, Use use,
                                                 std::span<std::byte> memory) {
  return {new MemoryRange(budget, use, memory), &destroy};
}

MemoryRange::~MemoryRange() {
  for (Registered& registered : registered_) drop(registered);
  if (pages_ != Pages::borrowed) munmap(memory_.data(), memory_.size());
  if (pages_ == Pages::mapped) budget_->unreserve(use_, memory_.size());
  if (pages_ == Pages::leaving) budget_->leaving_bytes -= memory_.size();
  if (file_) ++budget_->files_left;
  if (released_) released_();
}

void MemoryRange::destroy(MemoryRange* range) noexcept try {
  std::unique_ptr<MemoryRange> owned(range);
  if (range->in_place_ || !range->slow_to_free()) return;
  const std::shared_ptr<Platform> platform = range->budget_->platform.lock();
  if (!platform || !range->start_leaving()) return;
  platform->offload(Chore::memory, [owned = std::move(owned)]() mutable { owned.reset(); });
} catch (const std::bad_alloc&) {  // then it has been freed here
}

bool MemoryRange::slow_to_free() const {
  constexpr std::size_t kQuickToUnmap = 512 << 10;
  return use_ == Use::buffers &&
         (!registered_.empty() || (pages_ == Pages::mapped && memory_.size() > kQuickToUnmap));
}

// Its room is free at once, since an allocation may be waiting for it. False if the helpers are a whole share
// behind.
bool MemoryRange::start_leaving() {
  if (pages_ == Pages::borrowed) return true;
  const std::size_t bytes = memory_.size();
  if ((budget_->leaving_bytes += bytes) > budget_->share(use_)) {
    budget_->leaving_bytes -= bytes;
    return false;
  }
  budget_->unreserve(use_, bytes);
  pages_ = Pages::leaving;
  return true;
}

void MemoryRange::drop(Registered& registered) {
  registered.pin.reset();
  budget_->unreserve_pin(*registered.domain, use_, memory_.size());
}

std::optional<Keys> MemoryRange::keys(const ProtectionDomain& domain, Access access) const {
  const std::lock_guard lock(mutex_);
  for (const Registered& each : registered_) {
    if (each.domain.get() == &domain && each.access == access)
      return Keys{each.pin->local_key, each.pin->remote_key};
  }
  return std::nullopt;
}

Keys MemoryRange::pin(const std::shared_ptr<ProtectionDomain>& domain, Access access, bool essential) {
  if (const auto known = keys(*domain, access)) return *known;
  std::list<Registered> dead;  // dropped first, to make room, and without the lock, which loops take
  {
    const std::lock_guard lock(mutex_);
    for (auto next = registered_.begin(); next != registered_.end();) {
      const auto each = next++;
      if (!each->domain->alive()) dead.splice(dead.end(), registered_, each);
    }
  }
  for (Registered& each : dead) drop(each);
  std::list<Registered> entry;  // made first, so that nothing fails once the memory is pinned
  Registered& fresh = entry.emplace_back(Registered{domain, access, nullptr});
  if (!budget_->reserve_pin(domain, use_, memory_.size(), essential)) {
    throw errorf(
        Errc::out_of_memory,
        "pinning {} more would leave too little of the {} that may be locked; raise it with ulimit -l",
        size_text(memory_.size()), size_text(domain->pin_limit()));
  }
  try {
    fresh.pin = domain->pin(memory_, access);
  } catch (...) {
    drop(fresh);
    throw;
  }
  const Keys made{fresh.pin->local_key, fresh.pin->remote_key};
  const std::lock_guard lock(mutex_);
  registered_.splice(registered_.end(), entry);
  return made;
}

MemoryRange::Turn MemoryRange::join_pinning(TimePoint now, Task waiter) {
  const std::lock_guard lock(mutex_);
  if (now < refuse_until_) return Turn::refused;
  waiters_.push_back(std::move(waiter));
  return waiters_.size() == 1 ? Turn::start : Turn::wait;
}

void MemoryRange::end_pinning(TimePoint refuse_until) noexcept {
  std::unique_lock lock(mutex_);
  refuse_until_ = refuse_until;
  std::vector<Task> waiters = std::exchange(waiters_, {});
  lock.unlock();
  for (Task& waiter : waiters) if_memory_allows(std::move(waiter));  // the others must still hear
}

}  // namespace verbline::detail

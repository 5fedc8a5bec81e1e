#include "runtime/pool/region.hpp"

#include <sys/mman.h>

#include "runtime/base/text.hpp"

namespace verbline::detail {

std::shared_ptr<Region> Region::map(const std::shared_ptr<Budget>& budget, Use use, std::size_t bytes) {
  if (!budget->reserve(use, bytes)) return nullptr;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    budget->unreserve(use, bytes);
    return nullptr;
  }
  return std::make_shared<Region>(budget, use, std::span(static_cast<std::byte*>(pages), bytes),
                                  [budget, use, pages, bytes] {
                                    munmap(pages, bytes);
                                    budget->unreserve(use, bytes);
                                  });
}

Region::Region(std::shared_ptr<Budget> budget, Use use, std::span<std::byte> memory, Task dispose)
    : budget_(std::move(budget)), use_(use), memory_(memory), dispose_(std::move(dispose)) {}

Region::~Region() {
  for (Registered& registered : registered_) drop(registered);
  dispose_();
}

void Region::drop(Registered& registered) {
  registered.pin.reset();
  budget_->unreserve_pin(*registered.domain, use_, memory_.size());
}

std::optional<Keys> Region::keys(const Domain& domain, Access access) const {
  const std::lock_guard lock(mutex_);
  for (const Registered& each : registered_) {
    if (each.domain.get() == &domain && each.access == access)
      return Keys{each.pin->local_key, each.pin->remote_key};
  }
  return std::nullopt;
}

Keys Region::pin(const std::shared_ptr<Domain>& domain, Access access, bool essential) {
  if (const auto known = keys(*domain, access)) return *known;
  if (!budget_->reserve_pin(domain, use_, memory_.size(), essential)) {
    throw Error(Errc::out_of_memory,
                text("pinning ", size_text(memory_.size()), " more would leave too little of the ",
                     size_text(domain->pin_limit()), " that may be locked; raise it with ulimit -l"));
  }
  Registered fresh{domain, access, nullptr};
  try {
    fresh.pin = domain->pin(memory_, access);
  } catch (...) {
    drop(fresh);
    throw;
  }
  const Keys made{fresh.pin->local_key, fresh.pin->remote_key};
  const std::lock_guard lock(mutex_);
  for (Registered& each : registered_) {
    if (!each.domain->alive()) drop(each);
  }
  std::erase_if(registered_, [](const Registered& each) { return !each.pin; });
  registered_.push_back(std::move(fresh));
  return made;
}

Region::Turn Region::join_pinning(TimePoint now, Task waiter) {
  const std::lock_guard lock(mutex_);
  if (now < refuse_until_) return Turn::refused;
  waiters_.push_back(std::move(waiter));
  return waiters_.size() == 1 ? Turn::start : Turn::wait;
}

void Region::end_pinning(TimePoint refuse_until) {
  std::vector<Task> waiters;
  {
    const std::lock_guard lock(mutex_);
    refuse_until_ = refuse_until;
    waiters.swap(waiters_);
  }
  for (Task& waiter : waiters) waiter();
}

}  // namespace verbline::detail

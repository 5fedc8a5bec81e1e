#include "runtime/pool/memory_range.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/failure.hpp"
#include "base/process/memory_file.hpp"

namespace verbline::VERBLINE_ABI::detail {

std::shared_ptr<MemoryRange> MemoryRange::map(const std::shared_ptr<Budget>& budget, Use use,
                                              std::size_t bytes, bool for_peers) {
  std::shared_ptr<MemoryRange> range = borrow(budget, use, {});  // first, since only this can throw
  const std::size_t in_pages = round_up(bytes, budget->page);
  if (!budget->reserve(use, in_pages)) return nullptr;
  std::byte* pages = for_peers ? range->map_file(bytes) : nullptr;
  if (pages == nullptr) pages = map_pages(bytes);
  if (pages == nullptr) {
    budget->unreserve(use, in_pages);
    return nullptr;
  }
  range->memory_ = {pages, bytes};
  prefer_huge_pages(range->memory_);
  prefer_nodes(range->memory_, budget->nodes);
  range->pages_ = Pages::mapped;
  if (range->file_) range->on_fork_.emplace([self = range.get()] { self->map_privately(); });
  return range;
}

// The kernel maps and pins whole pages. The application's memory counts as if it straddled the most, so that
// what fits does not change from run to run with its address.
std::size_t MemoryRange::footprint() const {
  return round_up(memory_.size() + (pages_ == Pages::borrowed ? budget_->page - 1 : 0), budget_->page);
}

std::byte* MemoryRange::map_file(std::size_t bytes) noexcept {
  if (budget_->files_left-- > 0)
    if_memory_allows([&] { file_ = std::make_shared<Descriptor>(make_memory_file(bytes)); });
  auto pages = file_ && *file_ ? map_memory_file(file_->get(), bytes, true) : nullptr;
  if (pages && finish_sealing(file_->get(), true)) return pages.release();
  file_.reset();
  ++budget_->files_left;
  return nullptr;
}

// A child can go on using the Buffers that it inherited, and cannot change the parent's. A slab that only the
// pool holds has none.
void MemoryRange::map_privately() noexcept {
  if (weak_from_this().use_count() < 2) return;
  (void)mmap(memory_.data(), memory_.size(), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED_NOREPLACE, file_->get(), 0);
}

std::shared_ptr<MemoryRange> MemoryRange::borrow(const std::shared_ptr<Budget>& budget, Use use,
                                                 std::span<std::byte> memory) {
  return {new MemoryRange(budget, use, memory), &destroy};
}

MemoryRange::~MemoryRange() {
  for (Registered& registered : registered_) drop(registered);
  if (pages_ != Pages::borrowed) munmap(memory_.data(), memory_.size());
  if (pages_ == Pages::mapped) budget_->unreserve(use_, footprint());
  if (pages_ == Pages::leaving) budget_->leaving_bytes -= footprint();
  if (file_) ++budget_->files_left;
  if (released_) released_();
}

void MemoryRange::destroy(MemoryRange* range) noexcept try {
  if (range->stamp_.inherited()) return abandon(range);
  std::unique_ptr<MemoryRange> owned(range);
  if (range->in_place_ || !range->slow_to_free()) return;
  const std::shared_ptr<Platform> platform = range->budget_->platform.lock();
  if (!platform || !range->start_leaving()) return;
  platform->offload(Chore::memory, [owned = std::move(owned)]() mutable { owned.reset(); });
} catch (const std::bad_alloc&) {  // then it has been freed here
}

bool MemoryRange::slow_to_free() const {
  constexpr std::size_t kQuickToUnmap = 512 << 10;
  return use_ >= Use::buffers &&
         (!registered_.empty() || (pages_ == Pages::mapped && memory_.size() > kQuickToUnmap));
}

// Its room is free at once, since an allocation may be waiting for it. False if the helpers are a whole share
// behind.
bool MemoryRange::start_leaving() {
  if (pages_ == Pages::borrowed) return true;
  const std::size_t bytes = footprint();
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
  if (!dma_buf_) budget_->unreserve_pin(*registered.domain, use_, footprint());
}

const MemoryRegion* MemoryRange::region(const ProtectionDomain& domain, Access access) const {
  const Registered* found = find_if(registered_, [&](const Registered& each) {
    return each.domain.get() == &domain && (each.access == access || each.access == Access::read_both);
  });
  return found != nullptr ? found->pin.get() : nullptr;
}

std::optional<Keys> MemoryRange::keys(const ProtectionDomain& domain, Access access) const {
  const std::lock_guard lock(mutex_);
  const MemoryRegion* found = region(domain, access);
  return found != nullptr ? std::optional(Keys{found->local_key, found->remote_key}) : std::nullopt;
}

bool MemoryRange::is_pinned() const {
  const std::lock_guard lock(mutex_);
  return !registered_.empty();
}

// A region goes only once its domain is dead, and that opens no window.
std::shared_ptr<MemoryWindow> MemoryRange::open_window(ProtectionDomain& domain, Bytes part) const {
  std::unique_lock lock(mutex_);
  const MemoryRegion* found = region(domain, Access::read_target);
  lock.unlock();
  return found != nullptr ? domain.open_window(*found, part) : nullptr;
}

std::shared_ptr<MemoryRange> MemoryRange::narrow(std::span<std::byte> part, const ProtectionDomain& domain) {
  if (pages_ == Pages::borrowed && part.size() == memory_.size()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (narrowed_.size() > 2 * narrowed_after_pruning_) {
    std::erase_if(narrowed_, [](const auto& entry) { return entry.second.expired(); });
    narrowed_after_pruning_ = narrowed_.size();
  }
  std::weak_ptr<MemoryRange>& known = narrowed_[{part.data(), part.size(), &domain}];
  if (auto range = known.lock()) return range;
  auto range = borrow(budget_, use_, part);
  range->set_options(
      {.pin = pins_at_once_,
       .cpu_access = cpu_access_,
       .dmabuf_fd = dma_buf_ ? dma_buf_.get() : -1,
       .dmabuf_offset = dma_buf_offset_ + static_cast<std::uint64_t>(part.data() - memory_.data())});
  range->free_in_place();
  range->on_release([whole = shared_from_this()] {});
  known = range;
  return range;
}

void MemoryRange::set_options(const MemoryOptions& options) {
  constexpr std::size_t kMaxDevices = 64;
  constexpr std::size_t kLongestName = 63;  // as in the kernel
  const auto is_bad = [](const std::string& name) { return name.empty() || name.size() > kLongestName; };
  if (options.devices.size() > kMaxDevices || any_of(options.devices, is_bad)) {
    throw errorf(Errc::bad_config,
                 "MemoryOptions::devices takes at most {} names of 1 to {} bytes, as ibv_devices lists them",
                 kMaxDevices, kLongestName);
  }
  devices_ = options.devices;
  pins_at_once_ = options.pin || options.dmabuf_fd != -1;
  cpu_access_ = options.cpu_access;
  if (options.dmabuf_fd == -1) return;
  dma_buf_offset_ = options.dmabuf_offset;
  dma_buf_ = Descriptor::open([&] { return fcntl(options.dmabuf_fd, F_DUPFD_CLOEXEC, 0); });
  if (dma_buf_) return;
  const int error = errno;
  throw errorf(error == EBADF ? Errc::bad_config : Errc::out_of_memory,
               "cannot duplicate MemoryOptions::dmabuf_fd, {}: {}", options.dmabuf_fd, errno_text(error));
}

// An ordinary Ethernet NIC may show as an RDMA device, and take neither a GPU's memory nor a dma-buf.
std::vector<Error> MemoryRange::pin_where_accepted(
    const std::vector<std::shared_ptr<ProtectionDomain>>& domains) {
  std::vector<Error> errors;
  std::map<std::string, Error> refusals;
  for (const auto& domain : domains) {
    try {
      if (!rules_out(*domain)) pin(domain, Access::read_source, true);
    } catch (const Error& error) {
      errors.push_back(error);
      if (error.errc() != Errc::no_device)
        refusals.emplace(domain->device_name(), error);  // else it may return
    }
  }
  refusals_ = std::move(refusals);
  if (!registered_.empty() || (errors.empty() && devices_.empty())) return errors;
  if (errors.empty()) {
    throw errorf(Errc::no_device,
                 "MemoryOptions::devices names {}, but the RDMA devices that have an address are: {}",
                 joined(devices_, ", ", quote),
                 domains.empty() ? "none" : joined(domains, ", ", &ProtectionDomain::device_name));
  }
  // A device that lacks the feature says least about what is wrong.
  const Error* telling = find_if(errors, [](const Error& each) { return each.errc() != Errc::unsupported; });
  throw Error(telling != nullptr ? *telling : errors.front());
}

std::optional<Error> MemoryRange::why_ruled_out(const ProtectionDomain& domain) const {
  const std::string name = domain.device_name();
  if (const auto refusal = refusals_.find(name); refusal != refusals_.end()) return refusal->second;
  if (devices_.empty() || std::ranges::count(devices_, name) != 0) return std::nullopt;
  return errorf(Errc::unsupported, "MemoryOptions::devices does not name {}", name);
}

bool MemoryRange::can_spare_pin(const ProtectionDomain& domain) const {
  return never_copied() || budget_->has_spare_pins(domain, use_, footprint());
}

std::optional<Error> MemoryRange::last_pin_failure() const {
  const std::lock_guard lock(mutex_);
  return pin_failure_;
}

// The application may lend its memory for a single message. Pinning a large range is slow in any case.
bool MemoryRange::is_brief() const {
  constexpr std::size_t kLastingBytes = 64 << 20;
  return pages_ == Pages::borrowed && !never_copied() && memory_.size() < kLastingBytes;
}

// What is pinned before its use is known serves both ways, unless it is mapped read-only.
void MemoryRange::pin_on_device(Registered& fresh) const {
  const auto pin_for = [&](Access access) {
    fresh.pin = dma_buf_     ? fresh.domain->pin_dma_buf(memory_, access, {dma_buf_.get(), dma_buf_offset_})
                : is_brief() ? fresh.domain->pin_briefly(memory_, access)
                             : fresh.domain->pin(memory_, access);
    fresh.access = access;
  };
  try {
    pin_for(pins_at_once_ ? Access::read_both : fresh.access);
  } catch (const Error& error) {
    if (!pins_at_once_ || error.errc() != Errc::bad_config || fresh.access != Access::read_source) throw;
    pin_for(Access::read_source);
  }
}

Keys MemoryRange::pin(const std::shared_ptr<ProtectionDomain>& domain, Access access, bool essential) try {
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
  // The kernel charges nothing for a dma-buf.
  if (!dma_buf_ && !budget_->reserve_pin(domain, use_, footprint(), essential || never_copied())) {
    throw errorf(
        Errc::out_of_memory,
        "pinning {} more would leave too little of the {} that may be locked; raise it with ulimit -l",
        size_text(footprint()), size_text(domain->pin_limit()));
  }
  try {
    pin_on_device(fresh);
  } catch (...) {
    drop(fresh);
    throw;
  }
  const Keys made{fresh.pin->local_key, fresh.pin->remote_key};
  const std::lock_guard lock(mutex_);
  registered_.splice(registered_.end(), entry);
  return made;
} catch (const Error& error) {
  const std::lock_guard lock(mutex_);
  pin_failure_ = error;
  throw;
}

MemoryRange::Turn MemoryRange::join_pinning(TimePoint now, Access access, Task waiter) {
  const std::lock_guard lock(mutex_);
  if (now < refuse_until_ && access == latest_access_) return Turn::refused;
  if (waiters_.empty()) {
    latest_access_ = access;
    refuse_until_ = {};
  }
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

}  // namespace verbline::VERBLINE_ABI::detail

#include "transport/verbs/device/protection_domain.hpp"

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/ranges.hpp"
#include "transport/verbs/device/memory_window.hpp"
#include "transport/verbs/host/diagnosis.hpp"
#include "transport/verbs/host/faults.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

unsigned flags_for(Access access, bool iwarp, bool windows) {
  if (access == Access::frames) return IBV_ACCESS_LOCAL_WRITE;
  if (access == Access::read_source) return IBV_ACCESS_REMOTE_READ;
  // iWARP delivers the answer to a READ as the peer's write.
  const unsigned as_target = IBV_ACCESS_LOCAL_WRITE | (iwarp ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0U) |
                             (windows ? unsigned{IBV_ACCESS_MW_BIND} : 0U);
  return access == Access::read_both ? as_target | IBV_ACCESS_REMOTE_READ : as_target;
}

// Relaxed ordering is safe, since we never take one byte for a sign that others have landed. A driver is
// meant to ignore the flag if it must, but not every one does.
ibv_mr* register_region(ibv_pd* pd, std::span<std::byte> memory, unsigned flags, const DmaBuf* file,
                        bool relaxed) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const auto attempt = [&](unsigned all_flags) {
    if (file == nullptr) return ibv_reg_mr_iova2(pd, memory.data(), memory.size(), address, all_flags);
    return ibv_reg_dmabuf_mr(pd, file->offset, memory.size(), address, file->fd, static_cast<int>(all_flags));
  };
  if (!relaxed) return attempt(flags);
  ibv_mr* region = attempt(flags | IBV_ACCESS_RELAXED_ORDERING);
  return region != nullptr || (errno != EINVAL && errno != EOPNOTSUPP) ? region : attempt(flags);
}

// By the kernel's count, which includes other runtimes and the device's own queues.
std::size_t bytes_pinned() {
  constexpr std::string_view kLabel = "VmPin:";
  const std::string status = read_kernel_file("/proc/self/status");
  const char* line = std::strstr(status.c_str(), kLabel.data());
  return line == nullptr ? 0 : std::strtoull(line + kLabel.size(), nullptr, 10) << 10;
}

}  // namespace

VerbsDomain::Registration::~Registration() {
  const std::shared_lock in_use(domain_->revoking_);
  region.reset();
  const std::lock_guard lock(domain_->list_mutex_);
  unlink();
}

VerbsDomain::VerbsDomain(ibv_context* context, DeviceTraits traits,
                         std::shared_ptr<const QueueAccount> queue_bytes)
    : traits_(std::move(traits)), queue_bytes_(std::move(queue_bytes)), pd_(ibv_alloc_pd(context)) {
  if (!pd_) throw Failure(setup_fault("allocate a protection domain", errno));
  has_windows_ = traits_.claims_windows && MwHandle(ibv_alloc_mw(pd_.get(), IBV_MW_TYPE_2));
}

std::shared_ptr<ProtectionDomain> VerbsDomain::for_tenant(const std::string& name) try {
  const std::lock_guard lock(tenants_mutex_);
  if (!alive()) throw Failure(removal_fault(traits_.name));
  auto found = tenants_.find(name);
  if (found == tenants_.end()) {
    // Soft-RoCE checks a READ against the registration under a window, and not against the window.
    DeviceTraits traits = traits_;
    traits.claims_windows &= !traits.soft_roce;
    found = tenants_.emplace(name, std::make_shared<VerbsDomain>(pd_->context, traits, queue_bytes_)).first;
  }
  found->second->used_lately_ = true;
  return found->second;
} catch (const Failure& failure) {
  throw Error(failure.fault().errc, failure.fault().text);
}

bool VerbsDomain::add_user() {
  if (!alive()) return false;
  ++users_;
  return true;
}

std::vector<std::shared_ptr<VerbsDomain>> VerbsDomain::give_up_idle_tenants() {
  std::vector<std::shared_ptr<VerbsDomain>> idle;
  const std::lock_guard lock(tenants_mutex_);
  std::erase_if(leaving_tenants_, [](const auto& each) { return each.expired(); });
  idle.reserve(tenants_.size());
  leaving_tenants_.reserve(leaving_tenants_.size() + tenants_.size());
  std::erase_if(tenants_, [&](const auto& entry) {
    VerbsDomain& tenant = *entry.second;
    if (tenant.used_lately_.exchange(tenant.users_ != 0) || tenant.users_ != 0) return false;
    tenant.alive_.store(false, std::memory_order_release);
    leaving_tenants_.push_back(idle.emplace_back(entry.second));
    return true;
  });
  return idle;
}

bool VerbsDomain::has_tenants() {
  const std::lock_guard lock(tenants_mutex_);
  return !tenants_.empty();
}

std::shared_ptr<MemoryWindow> VerbsDomain::open_window(const MemoryRegion& region, Bytes part) {
  const std::shared_lock in_use(revoking_);
  MwHandle handle(pd_ ? ibv_alloc_mw(pd_.get(), IBV_MW_TYPE_2) : nullptr);
  if (!handle) return nullptr;
  auto window = std::make_shared<VerbsWindow>(
      std::move(handle), static_cast<const Registration&>(region).region.get(), part, next_tag_++);
  return windows_.add(window) ? window : nullptr;
}

std::unique_ptr<MemoryRegion> VerbsDomain::pin(std::span<std::byte> memory, Access access) {
  return enrol(memory, access, nullptr);
}

// Before ConnectX-7, a key with relaxed ordering may miss mlx5's cache and be made under a lock of the whole
// device.
std::unique_ptr<MemoryRegion> VerbsDomain::pin_briefly(std::span<std::byte> memory, Access access) {
  return enrol(memory, access, nullptr, false);
}

std::unique_ptr<MemoryRegion> VerbsDomain::pin_dma_buf(std::span<std::byte> memory, Access access,
                                                       DmaBuf file) {
  return enrol(memory, access, &file);
}

std::unique_ptr<MemoryRegion> VerbsDomain::enrol(std::span<std::byte> memory, Access access,
                                                 const DmaBuf* file, bool relaxed) {
  const auto removed = [this] { return Error(Errc::no_device, removal_fault(traits_.name).text); };
  if (!alive()) throw removed();  // without waiting for revoke()
  auto registration = std::make_unique<Registration>(shared_from_this());
  const std::shared_lock in_use(revoking_);
  if (!pd_) throw removed();
  MrHandle& region = registration->region;
  region.reset(register_region(
      pd_.get(), memory, flags_for(access, traits_.iwarp, has_windows_ && file == nullptr), file, relaxed));
  if (!region) file != nullptr ? refuse_dma_buf(memory.size(), errno) : refuse(memory.size(), errno);
  registration->local_key = region->lkey;
  registration->remote_key = region->rkey;
  const std::lock_guard lock(list_mutex_);
  registrations_.push_back(*registration);
  return registration;
}

std::size_t VerbsDomain::allowance() const { return this_host().memlock().allowance(traits_.soft_iwarp); }

std::size_t VerbsDomain::pin_limit() const {
  const std::size_t limit = allowance();
  return limit == SIZE_MAX ? limit : limit - std::min(limit, queue_bytes_->load());
}

void VerbsDomain::revoke() {
  alive_.store(false, std::memory_order_release);
  {
    const std::lock_guard lock(tenants_mutex_);
    for (const auto& [name, tenant] : std::exchange(tenants_, {})) tenant->revoke();
    for (const auto& leaving : leaving_tenants_)
      if (const auto tenant = leaving.lock()) tenant->revoke();
  }
  const std::lock_guard alone(revoking_);
  windows_.close();
  for (Registration& registration : registrations_) registration.region.reset();
  pd_.reset();
}

void VerbsDomain::refuse_dma_buf(std::size_t bytes, int error) const {
  if (error == EOPNOTSUPP || error == EPROTONOSUPPORT)
    throw errorf(Errc::unsupported, "{} cannot register a dma-buf: its driver or this kernel lacks that",
                 traits_.name);
  if (error == EIO || error == ENODEV) refuse(bytes, error);
  if (error != EINVAL && error != EBADF) {  // RLIMIT_MEMLOCK has no part in it
    throw errorf(Errc::out_of_memory,
                 "cannot register {} of a dma-buf with {}: {}; check that the device can reach that memory, "
                 "and see dmesg",
                 size_text(bytes), traits_.name, errno_text(error));
  }
  throw errorf(Errc::bad_config,
               "cannot register {} of a dma-buf with {}: {}; MemoryOptions::dmabuf_fd must be a dma-buf that "
               "holds the range, and dmabuf_offset must agree with the address within a page",
               size_text(bytes), traits_.name, errno_text(error));
}

void VerbsDomain::refuse(std::size_t bytes, int error) const {
  const std::string action = fmt::format("cannot pin {} for {}: ", size_text(bytes), traits_.name);
  if (error == EIO || error == ENODEV)
    throw Error(Errc::no_device, action + removal_fault(traits_.name).text);
  if (error == EFAULT || error == EINVAL || error == EOPNOTSUPP) {
    throw errorf(Errc::bad_config, "{}{}; the memory must be mapped, and of a kind that can be pinned",
                 action, errno_text(error));
  }
  const std::size_t limit = allowance();
  const std::size_t needed = bytes_pinned() + bytes;
  const auto partial_pages = 2 * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (needed + partial_pages > limit)
    throw Error(Errc::out_of_memory, action + memlock_problem(limit, needed).sentence());
  throw errorf(Errc::out_of_memory, "{}{}; check free memory, and max_mr in `ibv_devinfo -v`", action,
               errno_text(error));
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

#include "tests/sim/machine/sim_domain.hpp"
#include "base/ranges.hpp"

namespace verbline::sim {
namespace {

constexpr std::uint32_t kRemoteBit = 1U << 31U;
constexpr std::size_t kPageBytes = 4096;

// By size alone: the true page count depends on the address, which differs from run to run.
std::size_t charge_for(std::span<std::byte> memory) {
  return (memory.size() + kPageBytes - 1) / kPageBytes * kPageBytes;
}

std::uint64_t address_of(const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); }

class SimPin final : public MemoryRegion {
 public:
  SimPin(std::shared_ptr<SimDomain> domain, std::uint32_t key) : domain_(std::move(domain)) {
    local_key = key;
    remote_key = key | kRemoteBit;
  }
  ~SimPin() override { domain_->unpin(local_key); }

 private:
  std::shared_ptr<SimDomain> domain_;
};

}  // namespace

std::unique_ptr<MemoryRegion> SimDomain::pin(std::span<std::byte> memory, Access access) {
  const Shield shield;
  require(!memory.empty(), "an empty region was registered");
  if (!has_device_) throw Error(Errc::no_device, "cannot register memory: the device is gone");
  const std::size_t charge = charge_for(memory);
  if (charge > account_->limit - account_->pinned || network_.strikes(&Odds::fail_pin)) {
    network_.world().note("pin fails", charge);
    throw Error(Errc::out_of_memory, fmt::format("cannot register {}; raise ulimit -l", size_text(charge)));
  }
  account_->pinned += charge;
  const std::uint32_t key = network_.new_key();
  regions_.emplace(key, MemoryRange{memory, access});
  network_.world().note("pin", key, charge);
  return std::make_unique<SimPin>(shared_from_this(), key);
}

std::shared_ptr<SimDomain> SimDomain::tenant(const std::string& name) {
  const Shield shield;
  if (name.empty()) return shared_from_this();
  std::shared_ptr<SimDomain>& domain = tenants_[name];
  if (!domain) domain = std::make_shared<SimDomain>(network_, account_);
  if (!has_device_) domain->lose_device();
  return domain;
}

std::shared_ptr<MemoryWindow> SimDomain::open_window(const MemoryRegion& region, Bytes part) {
  const Shield shield;
  if (dead_ || network_.strikes(&Odds::fail_pin)) return nullptr;
  if (const char* why = objection(region.local_key, address_of(part.data()),
                                  static_cast<std::uint32_t>(part.size()), Access::read_target))
    violation(fmt::format("a window{}", why));
  std::erase_if(windows_, [](const auto& each) { return each->is_closed(); });
  const auto window = windows_.emplace_back(std::make_shared<SimWindow>(region.local_key, part));
  window->remote_key = network_.new_key() | kRemoteBit;
  return window;
}

void SimDomain::unpin(std::uint32_t local_key) {
  if (dead_) return;
  require(none_of(windows_,
                  [&](const auto& each) {
                    return each->region == local_key && each->is_bound && !each->is_closed();
                  }),
          "memory under a window was unpinned");
  account_->pinned -= charge_for(regions_.at(local_key).memory);
  regions_.erase(local_key);
}

const char* SimDomain::objection(std::uint32_t local_key, std::uint64_t address, std::uint32_t size,
                                 Access access) const {
  const auto found = regions_.find(local_key);
  if (found == regions_.end()) return " has a stale or wrong key";
  const auto& [memory, allowed] = found->second;
  const std::uint64_t offset = address - address_of(memory.data());
  if (size == 0) return " is empty";
  if (offset > memory.size() || size > memory.size() - offset) return " lies outside its region";
  return allowed == access || (allowed == Access::read_both && access != Access::frames)
             ? nullptr
             : " lies in memory that was registered for another use";
}

void SimDomain::check_local(const Slice& slice, Access access, std::string_view use) const {
  if (const char* why = objection(slice.key, address_of(slice.data), slice.size, access))
    violation(fmt::format("{}{}", use, why));
}

bool SimDomain::is_readable(const Read& read) const {
  return objection(read.remote_key ^ kRemoteBit, read.remote_address, read.into.size, Access::read_source) ==
         nullptr;
}

const std::byte* SimDomain::source_of(const Read& read) const {
  const std::uint32_t key = read.remote_key ^ kRemoteBit;
  if (const char* why = objection(key, read.remote_address, read.into.size, Access::read_source)) {
    violation(fmt::format("the source of a READ{}", why));
  }
  const std::byte* start = regions_.at(key).memory.data();
  return start + (read.remote_address - address_of(start));
}

void SimDomain::drop_link() {
  --links_;
  die_if_unused();
}

void SimDomain::lose_device() {
  has_device_ = false;
  for (const auto& [name, domain] : tenants_) domain->lose_device();
  die_if_unused();
}

void SimDomain::die_if_unused() {
  if (has_device_ || links_ > 0) return;
  for (const auto& [key, region] : regions_) account_->pinned -= charge_for(region.memory);
  regions_.clear();
  dead_ = true;
}

}  // namespace verbline::sim

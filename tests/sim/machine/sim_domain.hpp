#pragma once
#include <map>
#include <memory>
#include <unordered_map>

#include "tests/sim/machine/network.hpp"
#include "transport/transport.hpp"

namespace verbline::sim {

// One process's RLIMIT_MEMLOCK.
struct PinAccount {
  std::size_t limit = SIZE_MAX;
  std::size_t pinned = 0;
};

class SimWindow final : public MemoryWindow {
 public:
  SimWindow(std::uint32_t its_region, Bytes its_part) : region(its_region), part(its_part) {}

  void close() noexcept override { is_closed_ = true; }
  bool is_closed() const override { return is_closed_; }

  const std::uint32_t region;  // its local key
  const Bytes part;
  bool is_bound = false;

 private:
  bool is_closed_ = false;
};

// Keys are never reused, and a region's local and remote keys differ, so no wrong key works by luck.
class SimDomain final : public ProtectionDomain, public std::enable_shared_from_this<SimDomain> {
 public:
  SimDomain(Network& network, std::shared_ptr<PinAccount> account)
      : network_(network), account_(std::move(account)) {}

  std::unique_ptr<MemoryRegion> pin(std::span<std::byte>, Access) override;
  bool alive() const override { return !dead_; }
  std::size_t pin_limit() const override { return account_->limit; }
  std::shared_ptr<ProtectionDomain> for_tenant(const std::string& name) override { return tenant(name); }
  std::size_t largest_window() const override { return network_.fabric().largest_window; }
  std::shared_ptr<MemoryWindow> open_window(const MemoryRegion&, Bytes part) override;
  std::shared_ptr<SimDomain> tenant(const std::string& name);

  void unpin(std::uint32_t local_key);
  // These fail the run unless the memory is registered here for that use.
  void check_local(const Slice&, Access, std::string_view use) const;
  const std::byte* source_of(const Read&) const;
  bool is_readable(const Read&) const;

  // A domain whose device is gone dies with its last link.
  void add_link() { ++links_; }
  void drop_link();
  void lose_device();
  bool has_device() const { return has_device_; }

 private:
  struct MemoryRange {
    std::span<std::byte> memory;
    Access access;
  };

  // Why the memory may not be used so, or null.
  const char* objection(std::uint32_t local_key, std::uint64_t address, std::uint32_t size, Access) const;
  void die_if_unused();

  Network& network_;
  std::shared_ptr<PinAccount> account_;
  std::unordered_map<std::uint32_t, MemoryRange> regions_;
  std::vector<std::shared_ptr<SimWindow>> windows_;
  std::map<std::string, std::shared_ptr<SimDomain>> tenants_;
  std::size_t links_ = 0;
  bool has_device_ = true;
  bool dead_ = false;
};

}  // namespace verbline::sim

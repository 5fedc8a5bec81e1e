#pragma once
#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "base/list.hpp"
#include "transport/transport.hpp"
#include "transport/verbs/device/handles.hpp"
#include "transport/verbs/host/device_traits.hpp"
#include "transport/verbs/host/queue_pins.hpp"
#include "transport/window_set.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

class VerbsDomain final : public ProtectionDomain, public std::enable_shared_from_this<VerbsDomain> {
 public:
  // Throws Failure.
  VerbsDomain(ibv_context*, DeviceTraits, std::shared_ptr<const QueueAccount>);

  std::unique_ptr<MemoryRegion> pin(std::span<std::byte>, Access) override;
  std::unique_ptr<MemoryRegion> pin_briefly(std::span<std::byte>, Access) override;
  std::unique_ptr<MemoryRegion> pin_dma_buf(std::span<std::byte>, Access, DmaBuf) override;
  std::string device_name() const override { return traits_.name; }
  unsigned ports() const override { return traits_.bonded_ports; }
  std::shared_ptr<ProtectionDomain> for_tenant(const std::string& name) override;
  std::size_t largest_window() const override { return has_windows_ ? kLargestWindow : 0; }
  std::shared_ptr<MemoryWindow> open_window(const MemoryRegion&, Bytes part) override;
  bool exposes_targets() const override { return traits_.iwarp; }
  bool alive() const override { return alive_.load(std::memory_order_acquire); }
  std::size_t pin_limit() const override;  // what our queues leave of the allowance
  std::size_t allowance() const;

  // The rest belongs to the control thread. revoke() follows the last queue pair, and takes the tenants
  // along.
  ibv_pd* pd() const { return pd_.get(); }
  void revoke();
  bool add_user();  // false if it has been given up
  void remove_user() { --users_; }
  // Gives up the tenants' domains that have had no user since the last call. They are still to be revoked.
  std::vector<std::shared_ptr<VerbsDomain>> give_up_idle_tenants();
  bool has_tenants();

 private:
  static constexpr std::size_t kLargestWindow = std::size_t{1} << 31;  // mlx5's limit

  class Registration final : public MemoryRegion, public ListHook<> {
   public:
    explicit Registration(std::shared_ptr<VerbsDomain> domain) : domain_(std::move(domain)) {}
    ~Registration() override;

    MrHandle region;

   private:
    std::shared_ptr<VerbsDomain> domain_;
  };

  std::unique_ptr<MemoryRegion> enrol(std::span<std::byte>, Access, const DmaBuf*, bool relaxed = true);
  [[noreturn]] void refuse_dma_buf(std::size_t bytes, int error) const;
  [[noreturn]] void refuse(std::size_t bytes, int error) const;

  const DeviceTraits traits_;
  const std::shared_ptr<const QueueAccount> queue_bytes_;
  std::atomic<bool> alive_{true};
  std::shared_mutex revoking_;  // shared by pins and unpins, which never wait for each other
  PdHandle pd_;
  bool has_windows_ = false;
  WindowSet windows_;
  std::atomic<std::uint8_t> next_tag_{0};
  std::mutex tenants_mutex_;
  std::map<std::string, std::shared_ptr<VerbsDomain>> tenants_;
  std::vector<std::weak_ptr<VerbsDomain>> leaving_tenants_;
  std::size_t users_ = 0;
  std::atomic<bool> used_lately_{true};
  std::mutex list_mutex_;  // never held in the kernel
  List<Registration> registrations_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

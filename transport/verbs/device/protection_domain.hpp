#pragma once
#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "base/list.hpp"
#include "transport/transport.hpp"
#include "transport/verbs/device/handles.hpp"
#include "transport/verbs/host/device_traits.hpp"
#include "transport/verbs/host/queue_pins.hpp"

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
  // Soft-iWARP hands TCP the pages themselves (siw_qp_tx.c), and TCP may send them after the QP has gone.
  bool reads_end_with_link() const override { return !traits_.iwarp; }
  bool alive() const override { return alive_.load(std::memory_order_acquire); }
  std::size_t pin_limit() const override;  // what our queues leave of the allowance
  std::size_t allowance() const;

  // These two belong to the control thread. revoke() follows the last queue pair.
  ibv_pd* pd() const { return pd_.get(); }
  void revoke();

 private:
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
  std::mutex list_mutex_;  // never held in the kernel
  List<Registration> registrations_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

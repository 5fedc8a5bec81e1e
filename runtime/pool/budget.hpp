#pragma once
#include <array>
#include <atomic>
#include <mutex>

#include "base/process/pages.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

enum class Use : std::uint8_t {
  reserved,  // the frames that each endpoint owns from the start
  shared,    // frames lent to busy endpoints
  buffers,
  allocated,  // by the application, where that has room of its own; else it counts as `buffers`
};
inline constexpr std::size_t kUses = 4;

// Shares max_pool_bytes and the pin limit among the uses, so that none starves another. Thread-safe.
class Budget : Immovable {
 public:
  explicit Budget(std::size_t max_bytes, std::weak_ptr<Platform> its_platform = {})
      : platform(std::move(its_platform)), max_bytes_(max_bytes) {}

  std::size_t max_bytes() const { return max_bytes_; }
  std::size_t share(Use) const;
  [[nodiscard]] bool reserve(Use, std::size_t bytes);
  void unreserve(Use, std::size_t bytes);
  std::size_t mapped(Use) const;

  // An essential pin is only counted: the device decides whether it fits.
  [[nodiscard]] bool reserve_pin(const std::shared_ptr<ProtectionDomain>&, Use, std::size_t bytes,
                                 bool essential);
  bool has_spare_pins(const ProtectionDomain&, Use, std::size_t bytes) const;  // within half the share
  void unreserve_pin(const ProtectionDomain&, Use, std::size_t bytes);
  std::size_t pinned() const;

  std::size_t max_allocated_bytes = 0;  // beside max_bytes()
  std::size_t page = page_bytes();      // the unit in which memory is mapped and pinned
  std::vector<int> nodes;               // of the pinned progress threads, on a host that has several

  std::atomic<std::ptrdiff_t> files_left{0};  // descriptors for slabs that shared-memory peers can map
  const std::weak_ptr<Platform> platform;     // whose helpers free what is slow to free
  std::atomic<std::size_t> leaving_bytes{0};  // that they are unmapping, and that no longer count as mapped
  std::atomic<std::uint64_t> shortages{0};    // times that a frame could not be had
  std::atomic<std::size_t> heap_bytes{0};     // in Buffers that the pool had no room for

 private:
  struct DomainPins {
    std::shared_ptr<ProtectionDomain> domain;
    std::array<std::size_t, kUses> bytes{};
  };

  std::size_t pinned_for(Use) const;

  const std::size_t max_bytes_;
  mutable std::mutex mutex_;
  std::array<std::size_t, kUses> mapped_{};
  std::vector<DomainPins> pins_;
};

}  // namespace verbline::VERBLINE_ABI::detail

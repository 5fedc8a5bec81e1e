#pragma once
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runtime/pool/budget.hpp"

namespace verbline::detail {

struct Keys {
  std::uint32_t local = 0;
  std::uint32_t remote = 0;
};

// A range of memory and its registrations, each made when a device first needs it. Thread-safe.
class Region : Immovable {
 public:
  // Fresh pages charged to the budget, or null if it has no room.
  static std::shared_ptr<Region> map(const std::shared_ptr<Budget>&, Use, std::size_t bytes);

  // `dispose` runs last, once no device can touch the memory.
  Region(std::shared_ptr<Budget>, Use, std::span<std::byte>, Task dispose);
  ~Region();

  std::span<std::byte> memory() const { return memory_; }
  std::optional<Keys> keys(const Domain&, Access) const;
  // Blocks the first time. Throws out_of_memory.
  Keys pin(const std::shared_ptr<Domain>&, Access, bool essential);

  // For pins made on a helper thread. Joining gives `start` to the one who must do the work, and `refused`
  // for a while after a failure; otherwise `waiter` runs when end_pinning() is called.
  enum class Turn : std::uint8_t { start, wait, refused };
  Turn join_pinning(TimePoint now, Task waiter);
  void end_pinning(TimePoint refuse_until);

 private:
  struct Registered {
    std::shared_ptr<Domain> domain;
    Access access;
    std::unique_ptr<Pin> pin;
  };

  void drop(Registered&);

  const std::shared_ptr<Budget> budget_;
  const Use use_;
  const std::span<std::byte> memory_;
  Task dispose_;
  mutable std::mutex mutex_;
  std::vector<Registered> registered_;
  std::vector<Task> waiters_;
  TimePoint refuse_until_{};
};

inline constexpr std::size_t kPageBytes = 4096;
constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace verbline::detail

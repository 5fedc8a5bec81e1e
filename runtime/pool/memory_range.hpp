#pragma once
#include <list>
#include <map>
#include <optional>
#include <span>

#include "runtime/pool/budget.hpp"

namespace verbline::VERBLINE_ABI::detail {

struct Keys {
  std::uint32_t local = 0;
  std::uint32_t remote = 0;
};

// A range of memory and its registrations, each made when a device first needs it. Thread-safe.
// Unpinning and unmapping can take seconds, so the last owner of Buffers' memory leaves them to a helper
// thread.
class MemoryRange : public std::enable_shared_from_this<MemoryRange>, Immovable {
 public:
  // Fresh pages charged to the budget, or null if it has no room. Both throw std::bad_alloc.
  // With `for_peers` they get a file(), if one can be had.
  static std::shared_ptr<MemoryRange> map(const std::shared_ptr<Budget>&, Use, std::size_t bytes,
                                          bool for_peers = false);
  static std::shared_ptr<MemoryRange> borrow(const std::shared_ptr<Budget>&, Use, std::span<std::byte>);
  ~MemoryRange();

  // `released` runs last, once no device can touch the memory. For the range's maker only.
  void on_release(Task released) { released_ = std::move(released); }
  void set_options(const MemoryOptions&);  // likewise. Throws bad_config or out_of_memory
  bool cpu_access() const { return cpu_access_; }
  bool never_copied() const { return pins_at_once_ || !cpu_access_; }
  bool pins_at_once() const { return pins_at_once_; }
  // Pins it on each of the devices that it may use. Those that refuse are ruled out, and their errors
  // returned. Throws if none accepts it. For the range's maker only.
  std::vector<Error> pin_where_accepted(const std::vector<std::shared_ptr<ProtectionDomain>>&);
  // Whether that device was not named or has refused it, so that only others can carry it.
  bool rules_out(const ProtectionDomain& domain) const {
    return (!devices_.empty() || !refusals_.empty()) && why_ruled_out(domain);
  }
  std::optional<Error> why_ruled_out(const ProtectionDomain&) const;
  // Its last owner frees it, however long that takes.
  void free_in_place() { in_place_ = true; }

  std::span<std::byte> memory() const { return memory_; }
  // Through which another process can map it, for reading only; or null.
  const std::shared_ptr<const Descriptor>& file() const { return file_; }
  std::optional<Keys> keys(const ProtectionDomain&, Access) const;
  // Blocks the first time. Throws out_of_memory.
  Keys pin(const std::shared_ptr<ProtectionDomain>&, Access, bool essential);
  // A window onto part of it, once it is pinned there as a read_target. Blocks. Null if none can be had.
  std::shared_ptr<MemoryWindow> open_window(ProtectionDomain&, Bytes part) const;
  bool takes_windows() const { return !dma_buf_; }
  // A range for just those bytes, to be registered in that domain, or null if they are all that the
  // application has lent. It is the same one for as long as anybody has it, and its last owner frees it in
  // place.
  std::shared_ptr<MemoryRange> narrow(std::span<std::byte> part, const ProtectionDomain&);
  bool is_pinned() const;
  // Whether one more registration would leave plenty for others.
  bool can_spare_pin(const ProtectionDomain&) const;
  std::optional<Error> last_pin_failure() const;

  // For pins made on a helper thread. Joining gives `start` to the one who must do the work, and `refused`
  // for a while after a failure; otherwise `waiter` runs when end_pinning() is called.
  enum class Turn : std::uint8_t { start, wait, refused };
  Turn join_pinning(TimePoint now, Access, Task waiter);
  void end_pinning(TimePoint refuse_until) noexcept;

 private:
  enum class Pages : std::uint8_t { borrowed, mapped, leaving };
  struct Registered {
    std::shared_ptr<ProtectionDomain> domain;
    Access access;
    std::unique_ptr<MemoryRegion> pin;
  };

  MemoryRange(std::shared_ptr<Budget> budget, Use use, std::span<std::byte> memory)
      : budget_(std::move(budget)), use_(use), memory_(memory) {}
  static void destroy(MemoryRange*) noexcept;
  std::size_t footprint() const;
  std::byte* map_file(std::size_t bytes) noexcept;
  void map_privately() noexcept;
  bool slow_to_free() const;
  bool start_leaving();
  void drop(Registered&);
  const MemoryRegion* region(const ProtectionDomain&, Access) const;
  void pin_on_device(Registered&) const;
  bool is_brief() const;

  const std::shared_ptr<Budget> budget_;
  const Use use_;
  std::span<std::byte> memory_;
  std::shared_ptr<const Descriptor> file_;
  Pages pages_ = Pages::borrowed;
  bool in_place_ = false;
  bool pins_at_once_ = false;
  bool cpu_access_ = true;
  Descriptor dma_buf_;
  std::uint64_t dma_buf_offset_ = 0;
  std::vector<std::string> devices_;       // empty: any
  std::map<std::string, Error> refusals_;  // by device
  Task released_;
  mutable std::mutex mutex_;
  std::list<Registered> registered_;
  std::vector<Task> waiters_;
  Access latest_access_{};  // that a helper was to pin it for
  TimePoint refuse_until_{};
  std::map<std::tuple<std::byte*, std::size_t, const ProtectionDomain*>, std::weak_ptr<MemoryRange>>
      narrowed_;
  std::size_t narrowed_after_pruning_ = 0;
  std::optional<Error> pin_failure_;
  const ForkStamp stamp_;
  std::optional<ForkHook> on_fork_;  // with a file
};

}  // namespace verbline::VERBLINE_ABI::detail

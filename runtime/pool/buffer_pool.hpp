#pragma once
#include <array>
#include <map>
#include <mutex>
#include <set>

#include "runtime/pool/storage.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The memory of Buffers: best fit within slabs, which are kept while they are in use. A slab serves sizes
// within a factor of two, so that a small Buffer never holds a large one's room. The books are kept apart
// from the slabs, because a peer may be able to write to those. Thread-safe; Buffers keep it alive.
class BufferPool : public std::enable_shared_from_this<BufferPool>, Immovable {
 public:
  explicit BufferPool(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}

  // A large Buffer that may be sent lies where shared-memory peers can map it. One that is received lies in
  // private memory, of which a child of fork() gets a snapshot.
  enum class Purpose : std::uint8_t { zeroed, to_send, to_receive };
  // A peer maps a whole slab, so the library's own copy of a message shares one only with other messages to
  // the same peer. An audience is that peer's endpoint id, or one of these.
  static constexpr std::uint64_t kAnyPeer = 0;
  static constexpr std::uint64_t kPeersOnOtherHosts = std::uint64_t{1} << 55;
  // One that is like no other, for the subscribers of a topic.
  std::uint64_t new_audience() { return kPeersOnOtherHosts / 2 + audiences_made_++; }

  // From now on, a slab that is meant for more than one peer is not given to any.
  void keep_peers_apart() { keeps_peers_apart_ = true; }
  bool keeps_peers_apart() const { return keeps_peers_apart_; }

  // These three throw std::bad_alloc.
  std::optional<Buffer> try_allocate_for_application(std::size_t size, Purpose);
  std::optional<Buffer> try_allocate(std::size_t size, Purpose = Purpose::to_send,
                                     std::uint64_t audience = kAnyPeer);
  Buffer allocate_or_use_heap(std::size_t size, Purpose = Purpose::to_send,
                              std::uint64_t audience = kAnyPeer);
  std::size_t used_bytes() const;

  // Frees every empty slab on this thread, which may take long. False if there was none.
  bool trim_all() noexcept;
  // From now on a slab is freed as soon as it is empty.
  void close() noexcept {
    is_closed_ = true;
    trim_all();
  }
  // Hands over the slabs that have stood empty for some seconds.
  std::vector<std::shared_ptr<MemoryRange>> trim_idle(TimePoint now) noexcept;

 private:
  class Block;
  struct Gap {
    std::uint64_t size_class;
    std::size_t size;
    std::uint64_t slab;  // older slabs first, so that newer ones empty
    std::size_t offset;
    auto operator<=>(const Gap&) const = default;  // NOLINT(modernize-use-nullptr): the compiler's own 0
  };
  using SizesByOffset = std::map<std::size_t, std::size_t>;
  struct Slab {
    std::shared_ptr<MemoryRange> range;
    std::uint64_t size_class;
    SizesByOffset gaps{};
    std::size_t used = 0;
    std::size_t untouched_from = 0;  // the bytes from here on are still the kernel's zeros
    bool seen_by_child = false;  // some of its room is given up, since a child of fork() may be reading it
    bool used_lately = true;
  };
  using Slabs = std::map<std::uint64_t, Slab>;
  // The memory for recording one gap. Each Block has its own, so that giving it back allocates nothing.
  struct GapNodes {
    static GapNodes make();
    SizesByOffset::node_type by_offset;
    std::set<Gap>::node_type by_size;
  };

  std::optional<Buffer> allocate_from(Use, std::size_t size, Purpose, std::uint64_t audience);
  std::size_t next_slab_bytes(std::uint64_t size_class, std::size_t padded) const;
  std::optional<Buffer> carve(std::size_t size, std::uint64_t size_class, bool zeroed,
                              std::shared_ptr<MemoryRange> new_slab);
  Slabs take_empty(bool even_if_used_lately);
  void give_back(Gap, GapNodes, bool lived_through_fork);
  void add_gap(Slab&, const Gap&, GapNodes);
  GapNodes remove_gap(Slab&, Gap);

  const std::shared_ptr<Budget> budget_;
  std::atomic<std::uint64_t> audiences_made_{0};
  std::atomic<bool> keeps_peers_apart_{false};
  std::atomic<bool> is_closed_{false};
  mutable std::mutex mutex_;
  Slabs slabs_;
  std::map<std::uint64_t, std::size_t> class_bytes_;  // of slabs, by size class
  std::set<Gap> gaps_;
  std::uint64_t slabs_made_ = 0;
  std::size_t used_ = 0;
  TimePoint next_trim_{};
};

}  // namespace verbline::VERBLINE_ABI::detail

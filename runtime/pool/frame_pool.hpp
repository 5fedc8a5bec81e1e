#pragma once

#include "base/counter.hpp"
#include "base/list.hpp"
#include "runtime/pool/memory_range.hpp"
#include "runtime/pool/spare_blocks.hpp"
#include "verbline/buffer.hpp"

namespace verbline::VERBLINE_ABI::detail {

class FramePool;
struct FrameSlab;

struct Frame : ListHook<> {
  FrameSlab* slab = nullptr;
  std::byte* data = nullptr;
  std::uint32_t key = 0;  // for the domain of the link it is used on
  bool shared = false;    // it returns to its pool, and not to an endpoint's reserve

  // While it is in the replay log:
  std::uint32_t size = 0;
  std::uint32_t pulled_bytes = 0;
  std::uint64_t post_number = 0;  // on the current link; 0 if not posted there
  Bytes tail;
  Buffer tail_owner;
};
using FrameList = List<Frame>;

struct FrameSlab {
  FramePool* pool;
  std::shared_ptr<MemoryRange> range;
  std::uint32_t key;
  std::vector<Frame> frames;
  std::size_t taken = 0;
  bool used_lately = true;
};

// Frames of one size and use, pinned for one domain, in slabs. It belongs to one progress thread.
class FramePool : Immovable {
 public:
  FramePool(const std::shared_ptr<Budget>& budget, const std::shared_ptr<ProtectionDomain>& domain, Use use,
            std::uint32_t frame_bytes, Counter& used_bytes)
      : budget_(budget), domain_(domain), use_(use), frame_bytes_(frame_bytes), used_bytes_(used_bytes) {}

  Frame& take();  // throws out_of_memory or std::bad_alloc
  // This never throws, and after one failure does not try to grow again until the next trim().
  bool can_take() { return has_free() || try_grow(); }
  bool has_free() const { return !free_.empty(); }
  static void give_back(Frame&);
  static bool is_pinned(const Frame& frame) { return frame.slab->pool->domain_ != nullptr; }
  // Makes a pinned frame usable on a link of `domain`, which need not be its pool's. Throws out_of_memory.
  static void key_for(Frame&, const std::shared_ptr<ProtectionDomain>& domain);

  // Hands over the slabs that stood empty since the last call, or with `all` every empty one.
  void trim(bool all, std::vector<std::shared_ptr<MemoryRange>>& unused) noexcept;
  bool empty() const { return slabs_.empty(); }

 private:
  void grow();
  bool try_grow();

  const std::shared_ptr<Budget> budget_;
  const std::shared_ptr<ProtectionDomain> domain_;
  const Use use_;
  const std::uint32_t frame_bytes_;
  Counter& used_bytes_;
  FrameList free_;  // last in, first out, so that frames are warm
  std::list<FrameSlab> slabs_;
  std::size_t frames_ = 0;
  bool exhausted_ = false;
};

// Holds an endpoint's greeting and status frames.
inline constexpr std::uint32_t kControlFrameBytes = 1024;

// One thread's pools for one domain and frame size. Reserved and shared frames never share a slab, so that a
// burst's memory can be unpinned afterwards.
struct FrameStore {
  FrameStore(const std::shared_ptr<Budget>& budget, const std::shared_ptr<ProtectionDomain>& for_domain,
             std::uint32_t bytes, Counter& reserved_bytes, Counter& shared_bytes)
      : domain(for_domain),
        frame_bytes(bytes),
        reserved(budget, domain, Use::reserved, bytes, reserved_bytes),
        control(budget, domain, Use::reserved, kControlFrameBytes, reserved_bytes),
        shared(budget, domain, Use::shared, bytes, shared_bytes) {}

  const std::shared_ptr<ProtectionDomain> domain;  // null where nothing is pinned
  const std::uint32_t frame_bytes;
  FramePool reserved;
  FramePool control;
  FramePool shared;
  unsigned users = 0;  // endpoints that draw on it
};

// All of one progress thread's frames.
class FrameStores : Immovable {
 public:
  FrameStores(std::shared_ptr<Budget> budget, Counter& reserved_bytes, Counter& shared_bytes)
      : budget_(std::move(budget)), reserved_bytes_(reserved_bytes), shared_bytes_(shared_bytes) {}

  FrameStore& get(const std::shared_ptr<ProtectionDomain>&, std::uint32_t frame_bytes);
  void note_shortage() { ++budget_->shortages; }
  bool are_short() const { return short_; }  // some thread has lately been refused a frame
  // Now and then. Hands over the slabs that are no longer needed.
  void review(bool trimming, std::vector<std::shared_ptr<MemoryRange>>& unused);
  void clear() { stores_.clear(); }

  SpareBlocks blocks;

 private:
  const std::shared_ptr<Budget> budget_;
  Counter& reserved_bytes_;
  Counter& shared_bytes_;
  std::list<FrameStore> stores_;
  std::uint64_t shortages_seen_ = 0;
  bool short_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail

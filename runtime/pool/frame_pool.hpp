#pragma once
#include <list>
#include <memory>
#include <vector>

#include "runtime/base/counter.hpp"
#include "runtime/base/list.hpp"
#include "runtime/pool/region.hpp"
#include "verbline/buffer.hpp"

namespace verbline::detail {

class FramePool;
struct FrameSlab;

struct Frame : ListHook<> {
  FrameSlab* slab = nullptr;
  std::byte* data = nullptr;
  std::uint32_t key = 0;  // for the domain of the link it is used on
  bool elastic = false;

  // While it is in the replay log:
  std::uint32_t size = 0;
  std::uint64_t post_number = 0;  // on the current link; 0 if not posted there
  Bytes tail;
  Buffer tail_owner;
};
using FrameList = List<Frame>;

struct FrameSlab {
  FramePool* pool;
  std::shared_ptr<Region> region;
  std::uint32_t key;
  std::vector<Frame> frames;
  std::size_t taken = 0;
  bool used_lately = true;
};

// Frames of one size and use, pinned for one domain, in slabs. It belongs to one progress thread.
class FramePool : Immovable {
 public:
  FramePool(std::shared_ptr<Budget>, std::shared_ptr<Domain>, Use, std::uint32_t frame_bytes,
            Counter& used_bytes);

  Frame& take();  // throws out_of_memory or std::bad_alloc
  // These never throw, and after one failure do not try to grow again until the next trim().
  Frame* try_take() { return can_take() ? &take() : nullptr; }
  bool can_take() { return has_free() || try_grow(); }
  bool has_free() const { return !free_.empty(); }
  static void give_back(Frame&);
  // Makes a frame usable on a link of `domain`, which need not be its pool's. Throws out_of_memory.
  static void key_for(Frame&, const std::shared_ptr<Domain>& domain);

  // Hands over the slabs that stood empty since the last call, or with `all` every empty one.
  void trim(bool all, std::vector<std::shared_ptr<Region>>& unused) noexcept;
  bool empty() const { return slabs_.empty(); }

 private:
  void grow();
  bool try_grow();

  const std::shared_ptr<Budget> budget_;
  const std::shared_ptr<Domain> domain_;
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

// One thread's pools for one domain and frame size. Floors and elastic frames never share a slab, so that a
// burst's memory can be unpinned afterwards.
struct FrameStore {
  FrameStore(const std::shared_ptr<Budget>& budget, const std::shared_ptr<Domain>& for_domain,
             std::uint32_t bytes, Counter& floor_bytes, Counter& elastic_bytes)
      : domain(for_domain),
        frame_bytes(bytes),
        floor(budget, domain, Use::floor, bytes, floor_bytes),
        control(budget, domain, Use::floor, kControlFrameBytes, floor_bytes),
        elastic(budget, domain, Use::elastic, bytes, elastic_bytes) {}

  const std::shared_ptr<Domain> domain;  // null where nothing is pinned
  const std::uint32_t frame_bytes;
  FramePool floor;
  FramePool control;
  FramePool elastic;
  unsigned users = 0;  // endpoints that draw on it
};

}  // namespace verbline::detail

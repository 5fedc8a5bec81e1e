#include "runtime/pool/frame_pool.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// Slabs double in between: small enough at first for a low pin limit, and pinned in well under a millisecond.
constexpr std::size_t kSmallestSlabFrames = 8;
constexpr std::size_t kLargestSlabFrames = 32;

}  // namespace

Frame& FramePool::take() {
  if (free_.empty()) grow();
  Frame& frame = take_front(free_);
  frame.key = frame.slab->key;
  frame.shared = use_ == Use::shared;
  ++frame.slab->taken;
  frame.slab->used_lately = true;
  used_bytes_.add(frame_bytes_);
  return frame;
}

void FramePool::give_back(Frame& frame) {
  FramePool& pool = *frame.slab->pool;
  --frame.slab->taken;
  pool.used_bytes_.set(pool.used_bytes_.get() - pool.frame_bytes_);
  pool.free_.push_front(frame);
}

void FramePool::key_for(Frame& frame, const std::shared_ptr<ProtectionDomain>& domain) {
  if (!domain || !is_pinned(frame)) return;
  const bool at_home = domain == frame.slab->pool->domain_;
  frame.key = at_home ? frame.slab->key : frame.slab->range->pin(domain, Access::frames, true).local;
}

void FramePool::grow() {
  const std::size_t count = std::clamp(frames_, kSmallestSlabFrames, kLargestSlabFrames);
  auto range = MemoryRange::map(budget_, use_, count * frame_bytes_);
  if (!range) {
    throw errorf(Errc::out_of_memory,
                 "the pool has no room for {} more of frames within its {}; raise Config::max_pool_bytes",
                 size_text(count * frame_bytes_), size_text(budget_->max_bytes()));
  }
  const std::uint32_t key = domain_ ? range->pin(domain_, Access::frames, use_ == Use::reserved).local : 0;
  FrameSlab& slab = slabs_.emplace_back(FrameSlab{this, std::move(range), key, std::vector<Frame>(count)});
  std::byte* data = slab.range->memory().data();
  for (Frame& frame : slab.frames) {
    frame.slab = &slab;
    frame.data = std::exchange(data, data + frame_bytes_);
    free_.push_back(frame);
  }
  frames_ += count;
}

bool FramePool::try_grow() {
  if (exhausted_) return false;
  try {
    grow();
  } catch (const std::exception&) {  // no room in the pool, under the pin limit or on the heap
    VERBLINE_PROBE("pool.elastic_exhausted");
    exhausted_ = true;
    ++budget_->shortages;
  }
  return !exhausted_;
}

void FramePool::trim(bool all, std::vector<std::shared_ptr<MemoryRange>>& unused) noexcept {
  exhausted_ = false;
  slabs_.remove_if([&](FrameSlab& slab) {
    const bool used_lately = std::exchange(slab.used_lately, false);
    if (slab.taken != 0 || (used_lately && !all)) return false;
    frames_ -= slab.frames.size();
    if_memory_allows([&] { unused.push_back(std::move(slab.range)); });  // else it is freed here
    return true;
  });
}

FrameStore& FrameStores::get(const std::shared_ptr<ProtectionDomain>& domain, std::uint32_t frame_bytes) {
  for (FrameStore& store : stores_)
    if (store.domain == domain && store.frame_bytes == frame_bytes) return store;
  return stores_.emplace_back(budget_, domain, frame_bytes, reserved_bytes_, shared_bytes_);
}

void FrameStores::review(bool trimming, std::vector<std::shared_ptr<MemoryRange>>& unused) {
  const std::uint64_t shortages = budget_->shortages;
  short_ = std::exchange(shortages_seen_, shortages) != shortages;
  stores_.remove_if([&](FrameStore& store) {
    const bool dead = store.domain && !store.domain->alive();
    if (!trimming && !short_ && !dead) return false;
    for (FramePool* pool : {&store.reserved, &store.control, &store.shared})
      pool->trim(short_ || dead, unused);
    return store.users == 0 && store.reserved.empty() && store.control.empty() && store.shared.empty();
  });
}

}  // namespace verbline::VERBLINE_ABI::detail

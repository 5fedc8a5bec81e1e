#include "runtime/pool/buffer_pool.hpp"

#include <algorithm>
#include <bit>

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kSlabBytes = 1 << 20;  // a larger Buffer gets a slab of its own size
// What one survivor can hold: a slab for so many of its size, or else a small one.
constexpr std::size_t kBuffersPerSlab = 16;
constexpr std::size_t kSmallSlabBytes = 16 << 10;

// Shared and private slabs, and those of each use and audience, have classes of their own.
std::uint64_t slab_class_of(Use use, std::size_t padded, bool for_peers, std::uint64_t audience) {
  return audience << 8 | (use == Use::allocated ? 1U << 7 : 0U) |
         static_cast<std::uint64_t>(std::bit_width(padded - 1)) << 1 | (for_peers ? 1U : 0U);
}

}  // namespace

class BufferPool::Block final : public Storage {
 public:
  Block(std::shared_ptr<BufferPool> pool, std::shared_ptr<MemoryRange> range, const Gap& place)
      : Storage(std::move(range)), pool_(std::move(pool)), place_(place) {}
  ~Block() override {
    if (stamp.inherited()) {
      abandon(std::move(pool_));
      return;
    }
    pool_->give_back(place_, std::move(nodes), forks_ != forks_made);
    if (pool_->is_closed_) pool_->trim_all();
  }

  GapNodes nodes;

 private:
  std::shared_ptr<BufferPool> pool_;
  Gap place_;
  const unsigned forks_ = forks_made;
};

BufferPool::GapNodes BufferPool::GapNodes::make() {
  SizesByOffset by_offset{{0, 0}};
  std::set<Gap> by_size{Gap{}};
  return {by_offset.extract(by_offset.begin()), by_size.extract(by_size.begin())};
}

std::optional<Buffer> BufferPool::try_allocate(std::size_t size, Purpose purpose, std::uint64_t audience) {
  return allocate_from(Use::buffers, size, purpose, audience);
}

std::optional<Buffer> BufferPool::try_allocate_for_application(std::size_t size, Purpose purpose) {
  return allocate_from(budget_->max_allocated_bytes != 0 ? Use::allocated : Use::buffers, size, purpose,
                       kAnyPeer);
}

std::optional<Buffer> BufferPool::allocate_from(Use use, std::size_t size, Purpose purpose,
                                                std::uint64_t audience) {
  if (size == 0) return Buffer();
  if (size > budget_->share(use)) return std::nullopt;
  const bool is_for_several = audience == kAnyPeer || audience >= kPeersOnOtherHosts / 2;
  if (keeps_peers_apart_ && is_for_several) audience = kPeersOnOtherHosts;
  // A small Buffer is copied into its message, so no peer maps it.
  const bool for_peers =
      size > kMaxEagerBytes && purpose != Purpose::to_receive && audience != kPeersOnOtherHosts;
  const bool zeroed = purpose == Purpose::zeroed;
  const std::size_t padded = round_up(size, kAlignment);
  const std::uint64_t size_class = slab_class_of(
      use, padded, for_peers, for_peers || audience == kPeersOnOtherHosts ? audience : kAnyPeer);
  if (auto buffer = carve(size, size_class, zeroed, nullptr)) return buffer;
  auto slab = MemoryRange::map(budget_, use, next_slab_bytes(size_class, padded), for_peers);
  if (!slab) {
    take_empty(true);
    slab = MemoryRange::map(budget_, use, round_up(size, budget_->page), for_peers);
  }
  return carve(size, size_class, zeroed, std::move(slab));
}

// Each doubles the room of its class, so a few Buffers of many sizes take little.
std::size_t BufferPool::next_slab_bytes(std::uint64_t size_class, std::size_t padded) const {
  const std::size_t most = std::clamp(kBuffersPerSlab * padded, kSmallSlabBytes, kSlabBytes);
  const std::lock_guard lock(mutex_);
  const auto known = class_bytes_.find(size_class);
  const std::size_t count = known == class_bytes_.end() ? 0 : std::min(known->second, most) / padded;
  return round_up(std::max<std::size_t>(count, 1) * padded, budget_->page);
}

Buffer BufferPool::allocate_or_use_heap(std::size_t size, Purpose purpose, std::uint64_t audience) {
  if (auto buffer = try_allocate(size, purpose, audience)) return std::move(*buffer);
  VERBLINE_PROBE("pool.buffer_on_heap");
  return purpose == Purpose::zeroed ? zeroed_heap_buffer(size, budget_) : heap_buffer(size, budget_);
}

std::optional<Buffer> BufferPool::carve(std::size_t size, std::uint64_t size_class, bool zeroed,
                                        std::shared_ptr<MemoryRange> new_slab) {
  std::size_t padded = round_up(size, kAlignment);
  std::unique_lock lock(mutex_);
  if (new_slab) {
    const Gap whole{size_class, new_slab->memory().size(), ++slabs_made_, 0};
    GapNodes nodes = GapNodes::make();
    std::size_t& class_bytes = class_bytes_[size_class];
    add_gap(slabs_.emplace(whole.slab, Slab{new_slab, size_class}).first->second, whole, std::move(nodes));
    class_bytes += whole.size;
  }
  const auto best = gaps_.lower_bound({size_class, padded, 0, 0});
  if (best == gaps_.end() || best->size_class != size_class) return std::nullopt;
  const Gap gap = *best;
  if (gap.size > kSlabBytes) padded = gap.size;
  Slab& slab = slabs_.at(gap.slab);
  GapNodes for_rest = gap.size > padded ? GapNodes::make() : GapNodes{};
  auto block =
      std::make_shared<Block>(shared_from_this(), slab.range, Gap{size_class, padded, gap.slab, gap.offset});
  block->nodes = remove_gap(slab, gap);
  if (gap.size > padded)
    add_gap(slab, {size_class, gap.size - padded, gap.slab, gap.offset + padded}, std::move(for_rest));
  slab.used += padded;
  slab.used_lately = true;
  used_ += padded;
  std::byte* const data = slab.range->memory().data() + gap.offset;
  const std::size_t stale = std::clamp(slab.untouched_from, gap.offset, gap.offset + size) - gap.offset;
  slab.untouched_from = std::max(slab.untouched_from, gap.offset + size);
  lock.unlock();
  if (zeroed) std::memset(data, 0, stale);
  return Buffer(std::move(block), data, size);
}

void BufferPool::give_back(Gap gap, GapNodes nodes, bool lived_through_fork) {
  const std::lock_guard lock(mutex_);
  Slab& slab = slabs_.at(gap.slab);
  slab.used -= gap.size;
  used_ -= gap.size;
  if (lived_through_fork && slab.range->file()) {  // the child would see whatever came next
    slab.seen_by_child = true;
    return;
  }
  if (const auto next = slab.gaps.find(gap.offset + gap.size); next != slab.gaps.end()) {
    gap.size += next->second;
    remove_gap(slab, {gap.size_class, next->second, gap.slab, next->first});
  }
  if (const auto next = slab.gaps.lower_bound(gap.offset); next != slab.gaps.begin()) {
    const auto [offset, size] = *std::prev(next);
    if (offset + size == gap.offset) {
      remove_gap(slab, {gap.size_class, size, gap.slab, offset});
      gap = {gap.size_class, size + gap.size, gap.slab, offset};
    }
  }
  add_gap(slab, gap, std::move(nodes));
}

void BufferPool::add_gap(Slab& slab, const Gap& gap, GapNodes nodes) {
  nodes.by_offset.key() = gap.offset;
  nodes.by_offset.mapped() = gap.size;
  nodes.by_size.value() = gap;
  slab.gaps.insert(std::move(nodes.by_offset));
  gaps_.insert(std::move(nodes.by_size));
}

BufferPool::GapNodes BufferPool::remove_gap(Slab& slab, Gap gap) {
  return {slab.gaps.extract(gap.offset), gaps_.extract(gap)};
}

std::size_t BufferPool::used_bytes() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

bool BufferPool::trim_all() noexcept {
  const Slabs empty = take_empty(true);
  for (const auto& [number, slab] : empty) slab.range->free_in_place();
  return !empty.empty();
}

std::vector<std::shared_ptr<MemoryRange>> BufferPool::trim_idle(TimePoint now) noexcept try {
  {
    const std::lock_guard lock(mutex_);
    if (now < next_trim_) return {};  // every progress thread asks
    next_trim_ = now + 3s;
  }
  std::vector<std::shared_ptr<MemoryRange>> unused;
  for (auto& [number, slab] : take_empty(false)) unused.push_back(std::move(slab.range));
  return unused;
} catch (const std::bad_alloc&) {
  return {};  // they have been freed instead
}

BufferPool::Slabs BufferPool::take_empty(bool even_if_used_lately) {
  Slabs empty;
  const std::lock_guard lock(mutex_);
  for (auto next = slabs_.begin(); next != slabs_.end();) {
    const auto entry = next++;
    Slab& slab = entry->second;
    const bool used_lately = std::exchange(slab.used_lately, false);
    if (slab.used != 0 || (used_lately && !even_if_used_lately && !slab.seen_by_child)) continue;
    const std::size_t bytes = slab.range->memory().size();
    while (!slab.gaps.empty())
      remove_gap(slab, {slab.size_class, slab.gaps.begin()->second, entry->first, slab.gaps.begin()->first});
    if ((class_bytes_.at(slab.size_class) -= bytes) == 0) class_bytes_.erase(slab.size_class);
    empty.insert(slabs_.extract(entry));
  }
  return empty;
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "runtime/pool/buffer_pool.hpp"

#include <algorithm>

#include "runtime/base/probe.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kSlabBytes = 1 << 20;  // a larger Buffer gets a slab of its own size

}  // namespace

class BufferPool::Block final : public Storage {
 public:
  Block(std::shared_ptr<BufferPool> pool, std::shared_ptr<Region> region, const Gap& place)
      : Storage(std::move(region)), pool_(std::move(pool)), place_(place) {}
  ~Block() override { pool_->give_back(place_); }

 private:
  std::shared_ptr<BufferPool> pool_;
  Gap place_;
};

std::optional<Buffer> BufferPool::try_allocate(std::size_t size) {
  if (size == 0) return Buffer();
  if (size > budget_->share(Use::buffers)) return std::nullopt;
  const std::size_t padded = round_up(size, kAlignment);
  if (auto buffer = carve(size, padded, nullptr)) return buffer;
  const std::size_t least = round_up(size, kPageBytes);
  auto slab = Region::map(budget_, Use::buffers, std::max(least, kSlabBytes));
  if (!slab) {
    trim_all();
    slab = Region::map(budget_, Use::buffers, least);
  }
  return carve(size, padded, std::move(slab));
}

Buffer BufferPool::allocate_or_use_heap(std::size_t size) {
  if (auto buffer = try_allocate(size)) return std::move(*buffer);
  VERBLINE_PROBE("pool.buffer_on_heap");
  return heap_buffer(size, budget_);
}

std::optional<Buffer> BufferPool::carve(std::size_t size, std::size_t padded,
                                        std::shared_ptr<Region> new_slab) {
  const std::lock_guard lock(mutex_);
  if (new_slab) {
    const Gap whole{new_slab->memory().size(), ++slabs_made_, 0};
    add_gap(slabs_.emplace(whole.slab, Slab{std::move(new_slab)}).first->second, whole);
  }
  const auto best = gaps_.lower_bound({padded, 0, 0});
  // A small Buffer must not keep a very large slab from being freed, so those hold one Buffer each.
  if (best == gaps_.end() || best->size > std::max(2 * padded, kSlabBytes)) return std::nullopt;
  const Gap gap = *best;
  if (gap.size > kSlabBytes) padded = gap.size;
  Slab& slab = slabs_.at(gap.slab);
  auto block = std::make_shared<Block>(shared_from_this(), slab.region, Gap{padded, gap.slab, gap.offset});
  remove_gap(slab, gap);
  if (gap.size > padded) add_gap(slab, {gap.size - padded, gap.slab, gap.offset + padded});
  slab.used += padded;
  slab.used_lately = true;
  used_ += padded;
  return Buffer(std::move(block), slab.region->memory().data() + gap.offset, size);
}

void BufferPool::give_back(Gap gap) {
  const std::lock_guard lock(mutex_);
  Slab& slab = slabs_.at(gap.slab);
  slab.used -= gap.size;
  used_ -= gap.size;
  if (const auto next = slab.gaps.find(gap.offset + gap.size); next != slab.gaps.end()) {
    gap.size += next->second;
    remove_gap(slab, {next->second, gap.slab, next->first});
  }
  if (const auto next = slab.gaps.lower_bound(gap.offset); next != slab.gaps.begin()) {
    const auto [offset, size] = *std::prev(next);
    if (offset + size == gap.offset) {
      remove_gap(slab, {size, gap.slab, offset});
      gap = {size + gap.size, gap.slab, offset};
    }
  }
  add_gap(slab, gap);
}

void BufferPool::add_gap(Slab& slab, const Gap& gap) {
  slab.gaps.emplace(gap.offset, gap.size);
  gaps_.insert(gap);
}

void BufferPool::remove_gap(Slab& slab, Gap gap) {
  slab.gaps.erase(gap.offset);
  gaps_.erase(gap);
}

std::size_t BufferPool::used_bytes() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

std::vector<std::shared_ptr<Region>> BufferPool::trim_idle(TimePoint now) {
  {
    const std::lock_guard lock(mutex_);
    if (now < next_trim_) return {};  // every progress thread asks
    next_trim_ = now + 3s;
  }
  return trim(false);
}

std::vector<std::shared_ptr<Region>> BufferPool::trim(bool all) {
  std::vector<std::shared_ptr<Region>> unused;
  const std::lock_guard lock(mutex_);
  for (auto entry = slabs_.begin(); entry != slabs_.end();) {
    Slab& slab = entry->second;
    const bool used_lately = std::exchange(slab.used_lately, false);
    if (slab.used != 0 || (used_lately && !all)) {
      ++entry;
      continue;
    }
    remove_gap(slab, {slab.region->memory().size(), entry->first, 0});
    unused.push_back(std::move(slab.region));
    entry = slabs_.erase(entry);
  }
  return unused;
}

}  // namespace verbline::detail

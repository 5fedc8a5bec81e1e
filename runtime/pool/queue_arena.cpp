#include "runtime/pool/queue_arena.hpp"

namespace verbline::VERBLINE_ABI::detail {

class QueueArena::Segment final : public Storage {
 public:
  Segment(std::shared_ptr<QueueArena> arena, std::shared_ptr<MemoryRange> slab, std::size_t place)
      : Storage(std::move(slab)), arena_(std::move(arena)), place_(place) {}
  ~Segment() override {
    if (stamp.inherited()) {
      abandon(std::move(arena_));
      return;
    }
    const std::lock_guard lock(arena_->mutex_);
    arena_->taken_.reset(place_);
  }

 private:
  std::shared_ptr<QueueArena> arena_;
  std::size_t place_;
};

Buffer QueueArena::take_segment() {
  constexpr std::ptrdiff_t kFilesLeftForBuffers = 16;
  std::unique_lock lock(mutex_);
  if (!open_ || taken_.all()) return {};
  std::shared_ptr<MemoryRange> slab = slab_.lock();
  if (!slab && budget_->files_left > kFilesLeftForBuffers)
    slab = MemoryRange::map(budget_, Use::shared, kSegments * kSegmentBytes, true);
  if (!slab || !slab->file()) return {};
  slab_ = slab;
  std::size_t place = 0;
  while (taken_[place]) ++place;
  std::byte* const data = &slab->memory()[place * kSegmentBytes];
  auto segment = std::make_shared<Segment>(shared_from_this(), std::move(slab), place);
  taken_.set(place);
  lock.unlock();
  std::memset(data, 0, kSegmentBytes);
  return {std::move(segment), data, kSegmentBytes};
}

}  // namespace verbline::VERBLINE_ABI::detail

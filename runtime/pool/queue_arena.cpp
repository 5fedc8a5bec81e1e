#include "runtime/pool/queue_arena.hpp"

namespace verbline::VERBLINE_ABI::detail {

class QueueArena::Segment final : public Storage {
 public:
  Segment(std::shared_ptr<QueueArena> arena, std::shared_ptr<MemoryRange> slab, Places places)
      : Storage(std::move(slab)), arena_(std::move(arena)), places_(places) {}
  ~Segment() override {
    if (stamp.inherited()) {
      abandon(std::move(arena_));
      return;
    }
    const std::lock_guard lock(arena_->mutex_);
    arena_->taken_ &= ~places_;
  }

 private:
  std::shared_ptr<QueueArena> arena_;
  Places places_;
};

Buffer QueueArena::take_segment(std::size_t places) {
  constexpr std::ptrdiff_t kFilesLeftForBuffers = 16;
  std::unique_lock lock(mutex_);
  const Places run((1U << places) - 1);
  std::size_t first = 0;
  while ((taken_ & (run << first)).any()) ++first;
  if (!open_ || first + places > taken_.size()) return {};
  std::shared_ptr<MemoryRange> slab = slab_.lock();
  if (!slab && budget_->files_left > kFilesLeftForBuffers)
    slab = MemoryRange::map(budget_, Use::shared, taken_.size() * kPlaceBytes, true);
  if (!slab || !slab->file()) return {};
  slab_ = slab;
  std::byte* const data = &slab->memory()[first * kPlaceBytes];
  auto segment = std::make_shared<Segment>(shared_from_this(), std::move(slab), run << first);
  taken_ |= run << first;
  lock.unlock();
  std::memset(data, 0, places * kPlaceBytes);
  return {std::move(segment), data, places * kPlaceBytes};
}

}  // namespace verbline::VERBLINE_ABI::detail

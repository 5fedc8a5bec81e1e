#include "runtime/link/sealing/sealed_link.hpp"

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

SealedLink::SealedLink(FrameStores& stores, const std::shared_ptr<ProtectionDomain>& domain,
                       std::uint32_t frame_bytes, const FrameSizes& sizes)
    : blocks_(stores.blocks), sizes_(sizes) {
  if (!domain) return;
  FrameStore& store = stores.get(domain, frame_bytes);
  reserve_ = &store.reserved.take();
  store_ = &store;
  ++store.users;
}

SealedLink::~SealedLink() {
  blocks_.give_back(std::move(block_));
  while (!in_use_.empty()) FramePool::give_back(take_front(in_use_));
  if (reserve_ != nullptr) FramePool::give_back(*reserve_);
  if (store_ != nullptr) --store_->users;
}

void SealedLink::start_sealing(const LinkSecrets& secrets) {
  sealer_.emplace(secrets.outgoing);
  opener_.emplace(secrets.incoming);
  first_sealed_ = posted_;
}

void SealedLink::post(std::span<const OutFrame> frames) {
  posted_ += frames.size();
  if (waiting_.write_or_keep(frames, [this](auto offered) { return send_some(offered); }))
    VERBLINE_PROBE("seal.waits_for_room");
}

void SealedLink::on_completed() {
  reclaim();
  if (!waiting_.empty()) waiting_.pop(send_some(waiting_.waiting()));
}

std::size_t SealedLink::send_some(std::span<const OutFrame> frames) {
  std::size_t count = 0;
  send([&] { return count < frames.size() ? frames[count] : OutFrame{}; },
       [&](const OutFrame& /*frame*/) { ++count; });
  return count;
}

std::optional<OutFrame> SealedLink::try_copy(const OutFrame& frame) {
  if (completed() - link_->completed() >= depth_) return std::nullopt;
  const bool seals = completed() >= first_sealed_;
  const auto size = static_cast<std::uint32_t>(size_of(frame) + (seals ? FrameCipher::kTagBytes : 0));
  const Slice place = store_ != nullptr ? place_in_frame(size) : place_in_block(size);
  if (place.data == nullptr) return std::nullopt;
  const Bytes head(frame.head.data, frame.head.size);
  if (seals) {
    sealer_->seal(head, frame.tail, place.data);
  } else {
    std::ranges::copy(frame.tail, std::ranges::copy(head, place.data).out);
  }
  set_completed(completed() + 1);
  const std::uint32_t in_head = std::min(size, sizes_.frame_bytes);
  return OutFrame{{place.data, in_head, place.key}, {place.data + in_head, size - in_head}};
}

Slice SealedLink::place_in_block(std::uint32_t size) {
  if (!block_.data) block_ = blocks_.take(sizes_.wire_bytes);
  if (block_used_ + size > block_.size) return {};
  return {&block_.data[std::exchange(block_used_, block_used_ + size)], size};
}

Slice SealedLink::place_in_frame(std::uint32_t size) {
  if (in_use_.empty() || in_use_.back().size + size > store_->frame_bytes) {
    if (reserve_ == nullptr && !store_->shared.can_take()) return {};
    in_use_.push_back(reserve_ != nullptr ? *std::exchange(reserve_, nullptr) : store_->shared.take());
    in_use_.back().size = 0;
  }
  Frame& frame = in_use_.back();
  frame.post_number = completed() + 1;
  return {frame.data + std::exchange(frame.size, frame.size + size), size, frame.key};
}

void SealedLink::reclaim() {
  while (!in_use_.empty() && in_use_.front().post_number <= link_->completed()) {
    Frame& frame = take_front(in_use_);
    frame.shared ? FramePool::give_back(frame) : void(reserve_ = &frame);
  }
  if (link_->completed() != completed()) return;
  blocks_.give_back(std::exchange(block_, {}));
  block_used_ = 0;
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "runtime/paged/paged_transfers.hpp"

#include "base/probe.hpp"
#include "runtime/paged/reader_side.hpp"

namespace verbline::VERBLINE_ABI::detail {

Side& PagedTransfers::make_side(std::uint32_t id, bool has_destination) {
  SideHost& host = *this;
  std::unique_ptr<Side> side;
  if (has_destination) {
    side = std::make_unique<ReaderSide>(host, context_, id);
  } else {
    side = std::make_unique<SourceSide>(host, context_, id);
  }
  return *sides_.emplace(id, std::move(side)).first->second;
}

void PagedTransfers::add(const std::shared_ptr<TransferState>& handle, TransferState::Order order) {
  if (given_up_) return handle->finish(given_up_);
  if (ours_ >= kMaxUnfinished) {
    return handle->finish(
        errorf(Errc::out_of_memory,
               "the endpoint already has {} unfinished transfers; wait for some, or give each "
               "more extents",
               ours_));
  }
  while (sides_.contains(next_id_)) next_id_ += 2;
  Side& side = make_side(next_id_, order.record.direction == Direction::read);
  next_id_ += 2;
  ++ours_;
  side.begin(handle, std::move(order));
  queued_.push_back(side);
  context_.loop.schedule(open_more_);
}

void PagedTransfers::open_more() {
  if (!context_.link.link_is_up()) return;
  while (!queued_.empty() && begun_.has_room_for(queued_.front().announced_extents())) {
    Side& side = take_front(queued_);
    ++begun_.transfers;
    begun_.extents += side.announced_extents();
    side.open();
  }
}

void PagedTransfers::on_record(const Record& record) {
  const std::uint32_t id = record.header.stream ^ 1;
  const auto found = sides_.find(id);
  if (record.header.kind != Kind::transfer) {
    expect(found != sides_.end(), "a record for a transfer that is not open");
    return found->second->on_record(record);
  }
  const TransferRecord opening = TransferRecord::parse(record.payload);
  expect(found == sides_.end() && id % 2 != 0, "a transfer that is open already");
  // One that has ended stays only while frames hold its memory.
  expect(answered_.has_room_for(opening.extents) && sides_.size() - ours_ < kMaxUnfinished,
         "too many transfers at once");
  Side& side = make_side(id, opening.direction == Direction::write);
  ++answered_.transfers;
  answered_.extents += opening.extents;
  side.answer(opening, *shares_);
  if (given_up_) side.stop(*given_up_);
}

void PagedTransfers::talk(Side& side) {
  if (!side.is_linked()) talk_.sides.push_back(side);
  context_.scheduler.add(talk_);
  context_.link.transmit_soon();
}

void PagedTransfers::serve(SourceSide& side) {
  if (!side.ListHook<SourceSide>::is_linked()) service_.sides.push_back(side);
  context_.scheduler.add(service_);
  context_.link.transmit_soon();
}

FrameScheduler::MessageSource::Left PagedTransfers::Talk::pack(FrameBuilder& frame, bool /*with_chunks*/) {
  while (!sides.empty()) {
    const bool done = sides.front().pack(frame);
    Side& side = take_front(sides);
    if (done) continue;
    sides.push_back(side);
    return Left::more;
  }
  return Left::nothing;
}

FrameScheduler::MessageSource::Left PagedTransfers::Service::pack(FrameBuilder& frame, bool with_chunks) {
  constexpr std::size_t kBytesPerTurn = 8 << 20;
  while (with_chunks && !sides.empty()) {
    bytes_this_turn_ += sides.front().pack_pulled(frame);
    if (sides.front().has_pulls() && bytes_this_turn_ < kBytesPerTurn) return Left::more;
    bytes_this_turn_ = 0;
    if (SourceSide& side = take_front(sides); side.has_pulls()) sides.push_back(side);
  }
  return sides.empty() ? Left::nothing : Left::only_chunks;
}

void PagedTransfers::on_exchanged(Side& side) {
  if (!side.is_open()) return;
  Load& load = side.is_ours() ? begun_ : answered_;
  --load.transfers;
  load.extents -= side.announced_extents();
}

void PagedTransfers::remove(Side& side) {
  if (side.is_ours() && --ours_ == 0) context_.loop.schedule(context_.changed);
  if (!queued_.empty()) context_.loop.schedule(open_more_);
  sides_.erase(sides_.find(side.id));
}

void PagedTransfers::on_rail_up() {
  context_.loop.schedule(open_more_);
  for (const auto& [id, side] : sides_)
    if (side->is_open()) side->review_soon();
}

void PagedTransfers::on_link_retired() {
  for (const auto& [id, side] : sides_) side->on_link_retired();
}

void PagedTransfers::give_up(const Error& why) {
  if (std::exchange(given_up_, why)) return;
  for (const auto& [id, side] : sides_) side->end(why);
}

void PagedTransfers::end(const Error& why) noexcept {
  for (const auto& [id, side] : sides_) side->end(why);
  sides_.clear();
}

}  // namespace verbline::VERBLINE_ABI::detail

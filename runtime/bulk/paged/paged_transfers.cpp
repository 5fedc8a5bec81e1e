#include "runtime/bulk/paged/paged_transfers.hpp"

#include "base/probe.hpp"
#include "runtime/bulk/paged/reader_side.hpp"

namespace verbline::VERBLINE_ABI::detail {

Side& PagedTransfers::make_side(std::uint32_t id, bool has_destination) {
  std::unique_ptr<Side> side;
  if (has_destination) {
    side = std::make_unique<ReaderSide>(*this, links_, id);
  } else {
    side = std::make_unique<SourceSide>(*this, links_, id);
  }
  return *sides_.emplace(id, std::move(side)).first->second;
}

std::uint32_t PagedTransfers::take_id() {
  std::uint32_t id = bulk.take_id();
  while (sides_.contains(id)) id = bulk.take_id();
  return id;
}

void PagedTransfers::add(const std::shared_ptr<TransferState>& handle, TransferState::Order order) {
  if (given_up_) return handle->finish(given_up_);
  if (ours_ + granted_reads_ >= kMaxUnfinished) {
    return handle->finish(
        errorf(Errc::out_of_memory,
               "the endpoint already has {} unfinished transfers; wait for some, or give each "
               "more extents",
               kMaxUnfinished));
  }
  Grant* const grant = grant_for(order);
  grant != nullptr ? grant->read(handle, std::move(order)) : add_side(handle, std::move(order));
}

void PagedTransfers::add_side(const std::shared_ptr<TransferState>& handle, TransferState::Order order) {
  Side& side = make_side(take_id(), order.record.direction == Direction::read);
  ++ours_;
  side.begin(handle, std::move(order));
  enqueue(side);
}

void PagedTransfers::on_granted_read_begun() {
  ++granted_reads_;
  links_.loop().note_short_read(true);
}

void PagedTransfers::on_granted_read_ended() {
  --granted_reads_;
  links_.loop().note_short_read(false);
  if (settled()) links_.loop().schedule(changed_);
}

// Only a device can be stopped by the peer in the middle of a READ. A copy on shared memory cannot.
Grant* PagedTransfers::grant_for(const TransferState::Order& order) {
  // A longer read gains little from a Grant, and would lose more when it has to start over.
  constexpr std::uint64_t kMostBytes = 256 << 10;
  if (order.record.direction != Direction::read || order.bytes == 0 || order.bytes > kMostBytes)
    return nullptr;
  const Rail* rail = links_.reads.rail_at(0);
  if (!links_.is_up() || !links_.can_read() || rail == nullptr || !rail->domain || rail->sealed ||
      links_.reads.blackholed_links() >= ReadQueue::kBlackholedByChance)
    return nullptr;
  RecentShares::Entry* const share = recent_shares.note_read(order.record.share);
  if (share == nullptr || share->is_refused) return nullptr;
  if (share->grant == nullptr) {
    const std::uint32_t id = take_id();
    auto grant = std::make_unique<Grant>(*this, links_, id, share->name);
    share->grant = static_cast<Grant*>(sides_.emplace(id, std::move(grant)).first->second.get());
    enqueue(*share->grant);
  }
  return share->grant->has_keys() ? share->grant : nullptr;
}

void PagedTransfers::enqueue(Side& side) {
  queued_[side.size_class()].push_back(side);
  links_.loop().schedule(open_more_);
}

// Large transfers leave places and extents for small ones. A write that needs even those waits until no other
// large one is open, and small writes then wait for it.
bool PagedTransfers::may_open(const Side& side) const {
  constexpr unsigned kFirstLargeClass = 2;
  constexpr std::size_t kMostLarge = kMaxOpenTransfers / 4 * 3;
  constexpr std::size_t kExtentsOfLarge = kMaxExtents / 16 * 15;
  const std::size_t extents = side.announced_extents();
  if (!begun_.has_room_for(extents)) return false;

  const Load large{begun_by_class_[2].transfers + begun_by_class_[3].transfers,
                   begun_by_class_[2].extents + begun_by_class_[3].extents};
  if (side.size_class() >= kFirstLargeClass)
    return large.transfers < kMostLarge &&
           (large.extents == 0 || large.extents + extents <= kExtentsOfLarge || extents == 0);
  return extents == 0 || large.extents != 0 ||
         none_of(std::span(queued_).subspan(kFirstLargeClass), [&](const auto& queue) {
           return !queue.empty() && begun_.extents + queue.front().announced_extents() > kMaxExtents;
         });
}

// The class that has the fewest open comes first.
void PagedTransfers::open_more() {
  while (links_.is_up()) {
    Side* next = nullptr;
    const auto open_beside = [&](const Side& side) { return begun_by_class_[side.size_class()].transfers; };
    for (auto& queue : queued_) {
      if (!queue.empty() && (next == nullptr || open_beside(queue.front()) < open_beside(*next)) &&
          may_open(queue.front()))
        next = &queue.front();
    }
    if (next == nullptr) return;
    next->ListHook<Side>::unlink();
    begun_.add(*next);
    begun_by_class_[next->size_class()].add(*next);
    next->open();
  }
}

void PagedTransfers::on_record(const Record& record) {
  const std::uint32_t id = our_id(record.header);
  const auto found = sides_.find(id);
  if (record.header.kind != Kind::transfer) {
    expect(found != sides_.end(), "a record for a transfer that is not open");
    return found->second->on_record(record);
  }
  const TransferRecord opening = TransferRecord::parse(record.payload);
  expect(found == sides_.end() && !was_begun_here(id), "a transfer that is open already");
  // One that has ended stays only while frames hold its memory.
  expect(answered_.has_room_for(opening.extents) && sides_.size() - ours_ < kMaxUnfinished,
         "too many transfers at once");
  Side& side = make_side(id, opening.direction == Direction::write);
  ++answered_.transfers;
  answered_.extents += opening.extents;
  side.answer(opening, runtime_shares_.is_named_in(opening.share) ? runtime_shares_ : *shares_);
  if (given_up_) side.stop(*given_up_);
}

void PagedTransfers::on_exchanged(Side& side) {
  if (!side.is_open()) return;
  (side.is_ours() ? begun_ : answered_).remove(side);
  if (side.is_ours()) begun_by_class_[side.size_class()].remove(side);
}

void PagedTransfers::remove(Side& side) {
  if (side.is_awaited() && --ours_ == 0) links_.loop().schedule(changed_);
  if (!all_of(queued_, [](const auto& queue) { return queue.empty(); })) links_.loop().schedule(open_more_);
  sides_.erase(sides_.find(side.id));
}

ShareKeys& PagedTransfers::keys_of(const std::shared_ptr<ShareState>& share) {
  return keys_.try_emplace({share->name.endpoint, share->name.share}, *this, links_, share).first->second;
}

void PagedTransfers::on_rail_up() {
  links_.loop().schedule(open_more_);
  for (const auto& [id, side] : sides_)
    if (side->is_open()) side->review_soon();
}

void PagedTransfers::on_link_retired() {
  for (const auto& [id, side] : sides_) side->on_link_retired();
  for (auto& [share, keys] : keys_) keys.on_link_retired();
}

void PagedTransfers::give_up(const Error& why) {
  if (std::exchange(given_up_, why)) return;
  for (const auto& [id, side] : sides_) side->end(why);
}

void PagedTransfers::end(const Error& why) noexcept {
  for (const auto& [id, side] : sides_) side->end(why);
  sides_.clear();
  keys_.clear();
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "runtime/transfer/incoming_transfers.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

// Enough to keep a short path busy, and little enough for the pool's share of a low pin limit.
constexpr std::uint64_t kFirstBytesInTransit = 2 << 20;

using Phase = Transfer::Phase;

}  // namespace

IncomingTransfers::~IncomingTransfers() {
  for (const auto& transfer : transfers_) transfer->events = nullptr;
}

void IncomingTransfers::add(RendezvousRequest request, std::uint64_t cost, bool pushed) {
  transfers_.push_back(
      std::make_shared<Transfer>(Transfer{this, false, false, announced_++, std::move(request), cost,
                                          loop_.now(), pushed ? Phase::chunked : Phase::waiting, pushed}));
  if (first_waiting_ == transfers_.end()) --first_waiting_;
  begin_more();
}

void IncomingTransfers::advance() {
  route_all(Phase::pinning);
  begin_more();
}

void IncomingTransfers::begin_more() {
  VERBLINE_INVARIANT(abandoned_ || first_waiting_ != transfers_.begin() || bytes_in_transit_ == 0);
  const std::uint64_t most = std::max(kFirstBytesInTransit, reads_.path().inbound_bytes());
  while (first_waiting_ != transfers_.end() && bytes_in_transit_ < most) {
    const std::shared_ptr<Transfer> transfer = *first_waiting_;
    if (waits_for_its_turn(*transfer)) return;
    const std::uint64_t bytes = transfer->request.total();
    bool claimed = false;
    sender_.mailbox().with_room([&](MailboxRoom& room) { claimed = room.claim_large(sender_, bytes); });
    if (!claimed) return VERBLINE_PROBE("large.waits_for_mailbox");
    ++first_waiting_;
    transfer->has_room = true;
    cost_under_way_ += transfer->cost;
    if (transfer->pushed) {
      stream_.refund_push(bytes);
      if (transfer->phase == Phase::complete) stream_.on_transfer_ended();
      continue;
    }
    bytes_in_transit_ += bytes - transfer->request.inline_body.size();
    transfer->phase = sender_.mailbox().spec().options.allocate ? Phase::allocating : Phase::pinning;
    transfer->phase == Phase::allocating ? loop_.defer(allocate_) : choose_route(transfer);
  }
}

// A READ that this thread copies gains nothing from an early start, and by waiting it can land in the memory
// of the message before, which is still in the cache.
bool IncomingTransfers::waits_for_its_turn(const Transfer& transfer) {
  if (&transfer == transfers_.front().get() || transfer.request.epoch != link_.epoch()) return false;
  const Link* link = link_.reading_link();
  return link != nullptr && !link->domain();
}

// The application's allocator is asked in the order of the messages, whichever way each then comes.
void IncomingTransfers::route_all(Phase phase) {
  for (auto next = transfers_.begin(); !abandoned_ && next != first_waiting_;) {
    const std::shared_ptr<Transfer> transfer = *next++;
    if (transfer->phase != phase || (phase == Phase::allocating && !make_room_for(*transfer))) continue;
    transfer->phase = Phase::pinning;
    choose_route(transfer);
  }
}

// As late as can be, so that chunks land in the memory of the message before, which is still in the cache.
// False if that stopped the stream.
bool IncomingTransfers::make_room_for(Transfer& transfer) {
  if (!transfer.parts.empty()) return true;
  try {
    transfer.parts.reserve(transfer.request.parts.size());
    for (const RendezvousRequest::Part& part : transfer.request.parts)
      transfer.parts.push_back(landing_place(part.size, !transfer.parts.empty()));
  } catch (const std::bad_alloc&) {
    stream_.on_no_memory(transfer.request.total());
  }
  return !abandoned_;
}

Buffer IncomingTransfers::landing_place(std::size_t bytes, bool attached) {
  Context& context = loop_.context();
  if (MailboxState& mailbox = sender_.mailbox(); attached && mailbox.spec().options.allocate) {
    Buffer chosen;
    context.guard("MailboxOptions::allocate", [&] { chosen = mailbox.allocate(bytes); });
    if (chosen.size() >= bytes) return chosen.slice(0, bytes);
    if (chosen.size() != 0) {
      context.log.warn("short allocate",
                       "MailboxOptions::allocate of {} gave {} bytes for {}; the pool is used instead",
                       quote(mailbox.spec().name), chosen.size(), bytes);
    }
  }
  return context.buffers->allocate_or_use_heap(bytes);
}

// Keys are good only on the link that they were announced on.
void IncomingTransfers::choose_route(const std::shared_ptr<Transfer>& transfer) {
  using Status = Context::Pinned::Status;
  Link* link = link_.reading_link();
  transfer->meant_for_read = transfer->request.epoch != 0 && loop_.context().config.remote_read;
  if (link == nullptr || transfer->request.epoch != link_.epoch()) return request_chunks(*transfer);
  const std::shared_ptr<ProtectionDomain> domain = link->domain();
  const auto is_in_reach = [&](const auto& part) {
    return part.size == 0 || link->reaches(part.key, part.address, part.size);
  };
  if (!all_of(transfer->request.parts, is_in_reach) ||
      (domain && reads_.path().reads_cannot_fill(transfer->request.total()))) {
    transfer->meant_for_read = false;
    return request_chunks(*transfer);
  }
  if (!make_room_for(*transfer)) return;
  transfer->local_keys.clear();
  for (const Buffer& part : transfer->parts) {
    Context::Pinned pinned{Status::ready};
    if (domain && part.size() != 0)
      pinned = loop_.context().pin(part, domain, Access::read_target,
                                   [sender = sender_.shared_from_this()] { sender->wake(); });
    if (pinned.status == Status::pending) return;
    if (pinned.status == Status::impossible) {
      transfer->meant_for_read = false;
      return request_chunks(*transfer);
    }
    transfer->local_keys.push_back(pinned.keys.local);
  }
  transfer->phase = Phase::reading;
  reads_.add(transfer);
  link_.transmit_soon();
}

void IncomingTransfers::request_chunks(Transfer& transfer) {
  transfer.phase = Phase::chunked;
  stream_.request_chunks({transfer.number, transfer.arrived.offset});
}

// An unfinished READ goes on by chunks from where it stopped, so no key is used on a later link.
void IncomingTransfers::on_link_retired() {
  for (const auto& transfer : transfers_) {
    if (transfer->phase != Phase::reading) continue;
    transfer->requested = transfer->arrived;
    if (transfer->abandoned) continue;
    VERBLINE_PROBE("large.read_resumed_by_chunks");
    request_chunks(*transfer);
  }
  if (abandoned_) stream_.on_transfer_ended();
}

void IncomingTransfers::on_read(Transfer& transfer, std::size_t bytes) {
  if (!transfer.abandoned) return on_arrived(transfer, bytes, loop_.counters.transfers_read);
  VERBLINE_PROBE("large.read_outlives_mailbox");
  stream_.on_transfer_ended();
}

void IncomingTransfers::on_chunk(Bytes payload) {
  const auto number = parse_plain<std::uint64_t>(payload);
  const Bytes chunk = payload.subspan(sizeof number);
  const auto* found = find_if(transfers_, [&](const auto& each) { return each->number == number; });
  expect(found != nullptr && (*found)->phase == Phase::chunked, "a chunk that was not asked for");
  const std::shared_ptr<Transfer> transfer = *found;  // a stop would drop it
  if (!make_room_for(*transfer)) return;
  const std::span<std::byte> rest = transfer->arrived.rest(transfer->parts);
  expect(!chunk.empty() && chunk.size() <= rest.size(), "a chunk that does not fit its message");
  std::memcpy(rest.data(), chunk.data(), chunk.size());
  transfer->arrived.advance(chunk.size());
  Counters& counters = loop_.counters;
  on_arrived(*transfer, chunk.size(),
             transfer->meant_for_read ? counters.transfers_resumed : counters.transfers_chunked);
}

void IncomingTransfers::on_arrived(Transfer& transfer, std::size_t bytes, Counter& if_complete) {
  if (!transfer.pushed) bytes_in_transit_ -= bytes;
  if (!transfer.arrived.rest(transfer.parts).empty()) return begin_more();
  if_complete.add();
  transfer.phase = Phase::complete;
  stream_.on_transfer_ended();
}

std::pair<std::shared_ptr<ReceivedLarge>, std::shared_ptr<Transfer>> IncomingTransfers::take_complete() {
  if (transfers_.empty() || transfers_.front()->phase != Phase::complete || !transfers_.front()->has_room) {
    begin_more();
    return {};
  }
  std::shared_ptr<Transfer> transfer = transfers_.front();
  auto large = std::make_shared<ReceivedLarge>();
  large->bytes = transfer->request.total();
  large->inline_body = std::move(transfer->request.inline_body);
  large->fetched_body = std::move(transfer->parts.front());
  large->attachments = std::exchange(transfer->parts, {});
  large->attachments.erase(large->attachments.begin());
  large->cost = transfer->cost;
  cost_under_way_ -= transfer->cost;
  transfers_.pop_front();
  return {std::move(large), std::move(transfer)};
}

// Those with READs under way stay, because the sender must not hear of the stop before they have ended.
void IncomingTransfers::abandon() {
  abandoned_ = true;
  cost_under_way_ = 0;
  for (const auto& transfer : transfers_) {
    if (!std::exchange(transfer->abandoned, true) && transfer->has_room)
      sender_.mailbox().release_large(transfer->request.total());
  }
  transfers_.remove_if([](const auto& transfer) { return !transfer->reads_in_flight(); });
  first_waiting_ = transfers_.end();
}

bool IncomingTransfers::reads_in_flight() const { return any_of(transfers_, &Transfer::reads_in_flight); }

}  // namespace verbline::detail

#include "runtime/transfer/incoming_transfers.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// Enough to keep a short path busy, and little enough for the pool's share of a low pin limit.
constexpr std::uint64_t kFirstBytesInTransit = 2 << 20;

constexpr std::size_t kKeysAhead = 8;  // messages whose keys for other rails are asked for before their turn

using Phase = IncomingLarge::Phase;

// Keys are good only on the link that they were given on.
void prepare_to_read(IncomingLarge& transfer, std::uint32_t epoch) {
  const auto& parts = transfer.request.parts;
  for (const RendezvousRequest::Part& part : parts) transfer.extents.push_back({0, 0, part.size});
  if (parts.front().size == 0) transfer.skip_first_extent();
  if (transfer.request.epoch != epoch) return;
  Fetch::Route& route = transfer.routes.emplace_back(Fetch::Route{0, Fetch::Route::State::unpinned});
  for (const RendezvousRequest::Part& part : parts) route.parts.push_back({part.address, part.key});
}

}  // namespace

IncomingTransfers::~IncomingTransfers() {
  for (const auto& transfer : transfers_) transfer->events = nullptr;
}

void IncomingTransfers::add(RendezvousRequest request, std::uint64_t cost, bool pushed, TimePoint sent_at) {
  IncomingLarge& transfer = *transfers_.emplace_back(std::make_shared<IncomingLarge>());
  transfer.events = this;
  transfer.number = announced_++;
  transfer.missing = request.total() - request.inline_body.size();
  transfer.meant_for_read = !pushed && request.epoch != 0 && loop_.context().config.remote_read;
  transfer.needs_verdict = inlet_.format().lends_buffers && request.parts.size() > 1 && request.epoch != 0;
  transfer.request = std::move(request);
  transfer.cost = cost;
  transfer.sent_at = sent_at;
  transfer.phase = pushed ? Phase::chunked : Phase::waiting;
  transfer.pushed = pushed;
  if (first_waiting_ == transfers_.end()) --first_waiting_;
  // A stream's first records may have waited for its handler, past the end of their link.
  if (transfer.meant_for_read) prepare_to_read(transfer, link_.link_is_up() ? link_.epoch() : 0);
  begin_more();
}

void IncomingTransfers::advance() {
  route_all(Phase::pinning);
  if (reads_.rail_count() > 1) route_all(Phase::reading);
  begin_more();
}

void IncomingTransfers::begin_more() {
  VERBLINE_INVARIANT(abandoned_ || first_waiting_ != transfers_.begin() || bytes_in_transit_ == 0);
  const std::uint64_t rails = std::max<std::size_t>(reads_.rail_count(), 1);
  const std::uint64_t most = std::max(rails * kFirstBytesInTransit, reads_.path().inbound_bytes());
  while (first_waiting_ != transfers_.end() && bytes_in_transit_ < most) {
    const std::shared_ptr<IncomingLarge> transfer = *first_waiting_;
    if (waits_for_its_turn(*transfer)) return;
    const std::uint64_t bytes = transfer->request.total();
    bool claimed = false;
    inlet_.mailbox().with_room([&](MailboxRoom& room) { claimed = room.claim_large(inlet_, bytes); });
    if (!claimed) return VERBLINE_PROBE("large.waits_for_mailbox");
    ++first_waiting_;
    transfer->has_room = true;
    cost_under_way_ += transfer->cost;
    if (transfer->pushed || transfer->is_withdrawn) {
      if (transfer->pushed) stream_.refund_push(bytes);
      if (transfer->phase == Phase::complete) stream_.on_transfer_ended();
      continue;
    }
    bytes_in_transit_ += transfer->missing;
    transfer->phase = inlet_.mailbox().spec().options.allocate ? Phase::allocating : Phase::pinning;
    transfer->phase == Phase::allocating ? loop_.defer(allocate_) : choose_route(transfer);
  }
  if (rails == 1) return;
  auto next = first_waiting_;
  for (std::size_t count = 0; count < kKeysAhead && next != transfers_.end(); ++count) ask_for_keys(**next++);
}

// A READ that this thread copies gains nothing from an early start, and by waiting it can land in the memory
// of the message before, which is still in the cache.
bool IncomingTransfers::waits_for_its_turn(const IncomingLarge& transfer) {
  if (&transfer == transfers_.front().get() || !transfer.meant_for_read) return false;
  const Rail* rail = reads_.rail_at(0);
  return rail != nullptr && !rail->domain;
}

// The application's allocator is asked in the order of the messages, whichever way each then comes.
void IncomingTransfers::route_all(Phase phase) {
  for (auto next = transfers_.begin(); !abandoned_ && next != first_waiting_;) {
    const std::shared_ptr<IncomingLarge> transfer = *next++;
    if (transfer->phase != phase || (phase == Phase::allocating && !make_room_for(*transfer))) continue;
    if (phase == Phase::allocating) transfer->phase = Phase::pinning;
    choose_route(transfer);
  }
}

// As late as can be, so that chunks land in the memory of the message before, which is still in the cache.
// False if that stopped the stream.
bool IncomingTransfers::make_room_for(IncomingLarge& transfer) {
  if (!transfer.parts.empty()) return true;
  try {
    const auto& [epoch, parts, start] = transfer.request;
    transfer.parts.reserve(parts.size());
    if (parts.front().size != 0) {
      transfer.body = landing_place(start.size() + parts.front().size, false);
      std::ranges::copy(start, transfer.body.data());
    }
    transfer.parts.push_back(parts.front().size == 0 ? Buffer()
                                                     : transfer.body.slice(start.size(), parts.front().size));
    for (std::size_t index = 1; index < parts.size(); ++index)
      transfer.parts.push_back(landing_place(parts[index].size, true));
  } catch (const std::bad_alloc&) {
    stream_.on_no_memory(transfer.request.total());
  }
  return !abandoned_;
}

Buffer IncomingTransfers::landing_place(std::size_t bytes, bool attached) {
  Context& context = loop_.context();
  if (MailboxState& mailbox = inlet_.mailbox(); attached && mailbox.spec().options.allocate) {
    Buffer chosen;
    context.guard("MailboxOptions::allocate", [&] { chosen = mailbox.allocate(bytes); });
    if (!Storage::cpu_access(chosen)) {
      context.log.warn(
          "device allocate",
          "MailboxOptions::allocate of {} gave memory with cpu_access = false, which is unsupported "
          "for messages; the pool is used instead",
          quote(mailbox.spec().name));
    } else if (chosen.size() >= bytes) {
      return chosen.slice(0, bytes);
    } else if (chosen.size() != 0) {
      context.log.warn("short allocate",
                       "MailboxOptions::allocate of {} gave {} bytes for {}; the pool is used instead",
                       quote(mailbox.spec().name), chosen.size(), bytes);
    }
  }
  return context.buffers->allocate_or_use_heap(bytes, BufferPool::Purpose::to_receive);
}

void IncomingTransfers::choose_route(const std::shared_ptr<IncomingLarge>& transfer) {
  using State = Fetch::Route::State;
  if (!transfer->meant_for_read) return request_chunks(*transfer);
  if (transfer->phase == Phase::pinning) {
    if (!link_.link_is_up()) return;
    if (is_better_copied(*transfer)) return request_chunks(*transfer);
    if (!make_room_for(*transfer)) return;
  }
  ask_for_keys(*transfer);
  const State state = reads_.start(transfer);
  if (state == State::ready) transfer->phase = Phase::reading;
  if (state != State::impossible) return;
  transfer->meant_for_read = false;
  if (link_.link_is_rdma()) loop_.counters.copy_fallbacks.add();
  request_chunks(*transfer);
}

// Chunks are replayed, so with them a path that carries only short packets shows as an outage.
bool IncomingTransfers::is_better_copied(IncomingLarge& transfer) {
  const Rail* rail = reads_.rail_at(0);
  const Fetch::Route* route = transfer.route(0);
  if (rail == nullptr || reads_.blackholed_links() >= ReadQueue::kBlackholedByChance) return true;
  bool suits = !rail->domain || !reads_.path().reads_cannot_fill(transfer.request.total());
  for (std::size_t index = 0; !rail->domain && route != nullptr && index < route->parts.size(); ++index) {
    const std::uint64_t size = transfer.extents[index].size;
    suits &=
        size == 0 || rail->link->reaches(route->parts[index].remote_key, route->parts[index].address, size);
  }
  transfer.meant_for_read = suits;
  return !suits;
}

void IncomingTransfers::ask_for_keys(IncomingLarge& transfer) {
  if (!transfer.meant_for_read) return;
  const RailPlaces places = reads_.keys_to_ask_for(transfer);
  if (places != 0) stream_.request_keys({transfer.number, link_.epoch(), places});
  if ((places & 1) != 0) reads_.note_asked();  // links may die faster than keys come
}

void IncomingTransfers::on_keys(Bytes payload) {
  const KeysRecord record = KeysRecord::parse(payload);
  IncomingLarge* transfer = numbered(record.transfer);
  if (transfer == nullptr || !transfer->meant_for_read || record.epoch != link_.epoch()) return;
  if (record.rail == 0) VERBLINE_PROBE("large.keys_renewed");
  transfer->add_keys(record, transfer->request.parts.size());
  advance();
}

// They bring everything from the first byte that READs have left out.
void IncomingTransfers::request_chunks(IncomingLarge& transfer) {
  transfer.phase = Phase::chunked;
  const Fetch::Piece first = transfer.first_missing();
  transfer.arrived = {first.within, first.extent, first.within};
  for (std::size_t part = 0; part < first.extent; ++part)
    transfer.arrived.offset += transfer.extents[part].size;
  bytes_in_transit_ -= transfer.missing;
  transfer.missing = transfer.request.total() - transfer.request.inline_body.size() - transfer.arrived.offset;
  bytes_in_transit_ += transfer.missing;
  stream_.request_chunks({transfer.number, transfer.arrived.offset});
}

void IncomingTransfers::on_link_retired() {
  for (const auto& transfer : transfers_) {
    transfer->routes.clear();
    if (transfer->phase == Phase::reading) transfer->phase = Phase::pinning;
  }
}

void IncomingTransfers::on_read(Fetch& fetch, std::size_t bytes) {
  auto& transfer = static_cast<IncomingLarge&>(fetch);
  if (!abandoned_ && transfer.is_withdrawn) return end_withdrawal_if_still(transfer);
  if (!abandoned_) return on_arrived(transfer, bytes, loop_.counters.transfers_read);
  VERBLINE_PROBE("large.read_outlives_mailbox");
  drop_idle();
  stream_.on_transfer_ended();
}

IncomingLarge* IncomingTransfers::numbered(std::uint64_t number) const {
  const auto* found = find_if(transfers_, [&](const auto& each) { return each->number == number; });
  return found == nullptr ? nullptr : found->get();
}

void IncomingTransfers::on_chunk(Bytes payload) {
  const auto number = parse_plain<std::uint64_t>(payload);
  const Bytes chunk = payload.subspan(sizeof number);
  const auto* found = find_if(transfers_, [&](const auto& each) { return each->number == number; });
  expect(found != nullptr && (*found)->phase == Phase::chunked, "a chunk that was not asked for");
  const std::shared_ptr<IncomingLarge> transfer = *found;  // a stop would drop it
  if (!make_room_for(*transfer)) return;
  const std::span<std::byte> rest = transfer->arrived.rest(transfer->parts);
  expect(!chunk.empty() && chunk.size() <= rest.size(), "a chunk that does not fit its message");
  std::memcpy(rest.data(), chunk.data(), chunk.size());
  transfer->arrived.advance(chunk.size());
  reads_.note_arrived();
  Counters& counters = loop_.counters;
  on_arrived(*transfer, chunk.size(),
             transfer->meant_for_read ? counters.transfers_resumed : counters.transfers_chunked);
}

void IncomingTransfers::on_arrived(IncomingLarge& transfer, std::size_t bytes, Counter& if_complete) {
  if (!transfer.pushed) bytes_in_transit_ -= bytes;
  transfer.missing -= bytes;
  if (transfer.missing != 0) {
    if (bytes != 0 && loop_.now() >= next_report_) {
      next_report_ = loop_.now() + kStallLimit / 8;
      stream_.report_progress();
    }
    return begin_more();
  }
  if_complete.add();
  if (transfer.needs_verdict) {
    transfer.phase = Phase::awaiting_verdict;
    stream_.report_fetched({transfer.number});
    return begin_more();
  }
  transfer.phase = Phase::complete;
  stream_.on_transfer_ended();
}

// A withdrawn message keeps its place and its claim on the mailbox, and is handed over empty.
void IncomingTransfers::on_verdict(const VerdictRecord& verdict) {
  IncomingLarge* transfer = numbered(verdict.transfer);
  expect(transfer != nullptr && inlet_.format().lends_buffers && transfer->phase <= Phase::awaiting_verdict &&
             (verdict.intact == 0 || transfer->phase == Phase::awaiting_verdict),
         "a verdict out of turn");
  transfer->is_withdrawn = verdict.intact == 0;
  if (transfer->phase == Phase::awaiting_verdict) {
    transfer->phase = Phase::complete;
    return stream_.on_transfer_ended();
  }
  if (transfer->has_room && !transfer->pushed) bytes_in_transit_ -= transfer->missing;
  transfer->phase = Phase::withdrawing;
  transfer->meant_for_read = false;
  reads_.abandon(*transfer);
  end_withdrawal_if_still(*transfer);
}

void IncomingTransfers::end_withdrawal_if_still(IncomingLarge& transfer) {
  if (transfer.reads_in_flight() || transfer.phase == Phase::complete) return;
  if (transfer.needs_verdict) stream_.report_fetched({transfer.number});
  transfer.phase = Phase::complete;
  transfer.parts.clear();
  transfer.body = {};
  stream_.on_transfer_ended();
}

std::pair<std::shared_ptr<ReceivedLarge>, std::shared_ptr<IncomingLarge>> IncomingTransfers::take_complete() {
  if (transfers_.empty() || transfers_.front()->phase != Phase::complete || !transfers_.front()->has_room) {
    begin_more();
    return {};
  }
  std::shared_ptr<IncomingLarge> transfer = transfers_.front();
  auto large = std::make_shared<ReceivedLarge>();
  large->bytes = transfer->request.total();
  if (!transfer->is_withdrawn) {
    large->inline_body = std::move(transfer->request.inline_body);
    large->fetched_body = std::move(transfer->body);
    large->attachments = std::exchange(transfer->parts, {});
    large->attachments.erase(large->attachments.begin());
  }
  large->cost = transfer->cost;
  cost_under_way_ -= transfer->cost;
  transfers_.pop_front();
  return {std::move(large), std::move(transfer)};
}

// Those with READs under way stay, because the sender must not hear of the stop before they have ended.
void IncomingTransfers::abandon() {
  if (std::exchange(abandoned_, true)) return;
  cost_under_way_ = 0;
  for (const auto& transfer : transfers_) {
    if (transfer->has_room) inlet_.mailbox().release_large(transfer->request.total());
    reads_.abandon(*transfer);
  }
  drop_idle();
  first_waiting_ = transfers_.end();
}

void IncomingTransfers::drop_idle() {
  transfers_.remove_if([](const auto& transfer) { return !transfer->reads_in_flight(); });
}

bool IncomingTransfers::reads_in_flight() const {
  return any_of(transfers_, [](const auto& each) { return each->reads_in_flight(); });
}

}  // namespace verbline::VERBLINE_ABI::detail

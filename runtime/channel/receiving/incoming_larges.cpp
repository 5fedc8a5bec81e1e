#include "runtime/channel/receiving/incoming_larges.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/channel/receiving/channel_receiver.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

// Enough to keep a short path busy, and little enough for the pool's share of a low pin limit.
constexpr std::uint64_t kFirstBytesInTransit = 2 << 20;
constexpr std::size_t kKeysAhead = 8;  // messages whose keys for other rails are asked for before their turn

using Phase = IncomingLarge::Phase;

}  // namespace

IncomingLarges::IncomingLarges(ChannelReceiver& receiver)
    : receiver_(receiver), inlet_(*receiver.inlet_), links_(receiver.context_.links) {}

IncomingLarges::~IncomingLarges() {
  for (const auto& incoming : larges_) incoming->events = nullptr;
}

void IncomingLarges::add(RendezvousRequest request, std::uint64_t cost, TimePoint sent_at) {
  expect(was_begun_here(request.id), "a large message with an id of ours");
  const auto made =
      std::make_shared<IncomingLarge>(links_, static_cast<Reader::Owner&>(*this), request.id ^ 1);
  IncomingLarge& incoming = *made;
  incoming.part_count = request.parts.size();
  incoming.reach = request.parts.front().size;
  for (const RendezvousRequest::Part& part : request.parts) incoming.extents.push_back({0, 0, part.size});
  if (incoming.reach == 0) incoming.skip_first_extent();
  incoming.may_always_pull = true;
  incoming.may_read = !request.pushed && request.epoch != 0 && loop_.context().config.remote_read;
  if (incoming.may_read && request.epoch == links_.epoch()) {  // keys are good on one link only
    Fetch::Route& route = incoming.routes.emplace_back(Fetch::Route{0, Fetch::Route::State::unpinned});
    for (const RendezvousRequest::Part& part : request.parts) route.parts.push_back({part.address, part.key});
  }
  if (request.pushed) incoming.expect_push();
  incoming.missing = request.total() - request.inline_body.size();
  incoming.needs_verdict = inlet_.format().lends_buffers && request.parts.size() > 1 && request.epoch != 0;
  incoming.request = std::move(request);
  incoming.cost = cost;
  incoming.sent_at = sent_at;
  receiver_.context_.bulk.add(incoming);
  larges_.push_back(made);
  if (first_waiting_ == larges_.end()) --first_waiting_;
  begin_more();
}

// Requests keep the time at which each was sent.
bool IncomingLarges::keep_behind(ReceivedBatch batch) {
  if (larges_.empty()) return false;
  IncomingLarge& ahead = *larges_.back();
  std::vector<ReceivedBatch>& batches = ahead.follower_batches;
  if (batches.empty() || (inlet_.format().two_way && batches.back().time != batch.time))
    batches.push_back({.time = batch.time});
  ahead.followers.insert(ahead.followers.end(), batch.data, batch.data + batch.length);
  batches.back().length += batch.length;
  batches.back().count += batch.count;
  return true;
}

void IncomingLarges::advance() {
  fetch_all(Phase::fetching);
  begin_more();
}

void IncomingLarges::begin_more() {
  VERBLINE_INVARIANT(abandoned_ || first_waiting_ != larges_.begin() || bytes_in_transit_ == 0);
  const std::uint64_t rails = std::max<std::size_t>(links_.reads.rail_count(), 1);
  const std::uint64_t most = std::max(rails * kFirstBytesInTransit, links_.path().inbound_bytes());
  while (first_waiting_ != larges_.end() && bytes_in_transit_ < most) {
    const std::shared_ptr<IncomingLarge> incoming = *first_waiting_;
    if (waits_for_its_turn(*incoming)) return;
    const std::uint64_t bytes = incoming->request.total();
    bool claimed = false;
    inlet_.mailbox().with_room([&](MailboxRoom& room) { claimed = room.claim_large(inlet_, bytes); });
    if (!claimed) return VERBLINE_PROBE("large.waits_for_mailbox");
    ++first_waiting_;
    incoming->has_room = true;
    cost_under_way_ += incoming->cost;
    if (incoming->request.pushed || incoming->is_withdrawn) {
      // The mailbox's room takes over from the window.
      if (incoming->request.pushed) receiver_.refund_unused(bytes);
      if (incoming->phase == Phase::complete) complete(*incoming);
      continue;
    }
    bytes_in_transit_ += incoming->missing;
    incoming->phase = Phase::allocating;
    inlet_.mailbox().spec().options.allocate ? loop_.defer(allocate_) : fetch(*incoming);
  }
  if (rails == 1) return;
  auto next = first_waiting_;
  for (std::size_t count = 0; count < kKeysAhead && next != larges_.end(); ++count) (*next++)->ask_for_keys();
}

// A READ that this thread copies gains nothing from an early start, and by waiting it can land in the memory
// of the message before, which is still in the cache.
bool IncomingLarges::waits_for_its_turn(const IncomingLarge& incoming) const {
  if (&incoming == larges_.front().get() || !incoming.may_read) return false;
  const Rail* rail = links_.reads.rail_at(0);
  return rail != nullptr && !rail->domain;
}

// The application's allocator is asked in the order of the messages, whichever way each then comes.
void IncomingLarges::fetch_all(Phase phase) {
  for (auto next = larges_.begin(); !abandoned_ && next != first_waiting_;) {
    const std::shared_ptr<IncomingLarge> incoming = *next++;
    if (incoming->phase == phase && (phase != Phase::allocating || make_room(*incoming))) fetch(*incoming);
  }
}

void IncomingLarges::fetch(IncomingLarge& incoming) {
  incoming.phase = Phase::fetching;
  if (!incoming.has_chosen_way() && links_.is_rdma() &&
      links_.path().reads_cannot_fill(incoming.request.total()) && incoming.has_pieces())
    incoming.may_read = false;
  incoming.advance();
}

// Pulled bytes ask for this as late as can be, so that they land in the memory of the message before, which
// is still in the cache.
bool IncomingLarges::make_room(Reader& reader) {
  auto& incoming = static_cast<IncomingLarge&>(reader);
  if (!incoming.parts.empty()) return true;
  try {
    const auto& parts = incoming.request.parts;
    const auto& start = incoming.request.inline_body;
    incoming.parts.reserve(parts.size());
    if (parts.front().size != 0) {
      incoming.body = landing_place(start.size() + parts.front().size, false);
      std::ranges::copy(start, incoming.body.data());
    }
    incoming.parts.push_back(parts.front().size == 0 ? Buffer()
                                                     : incoming.body.slice(start.size(), parts.front().size));
    for (std::size_t index = 1; index < parts.size(); ++index)
      incoming.parts.push_back(landing_place(parts[index].size, true));
  } catch (const std::bad_alloc&) {
    receiver_.stop(Errc::out_of_memory, fmt::format("the receiver has no memory for a message of {} bytes",
                                                    incoming.request.total()));
  }
  return !abandoned_;
}

Buffer IncomingLarges::landing_place(std::size_t bytes, bool attached) {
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

// Only an obstacle that may pass leaves it a message that was meant to be read.
bool IncomingLarges::may_pull(Reader& reader, Reader::Obstacle obstacle) {
  if (obstacle == Reader::Obstacle::no_reads || obstacle == Reader::Obstacle::blackholed) return true;
  reader.may_read = false;
  if (links_.is_rdma()) loop_.counters.copy_fallbacks.add();
  return true;
}

void IncomingLarges::on_read(Fetch& fetch, std::size_t bytes) {
  auto& incoming = static_cast<IncomingLarge&>(fetch);
  if (!abandoned_ && incoming.is_withdrawn) return end_withdrawal_if_still(incoming);
  if (!abandoned_) return on_arrived(incoming, bytes, loop_.counters.transfers_read);
  VERBLINE_PROBE("large.read_outlives_mailbox");
  drop_idle();
  loop_.schedule(receiver_.review_);
}

void IncomingLarges::on_pulled(Reader& reader, std::size_t bytes) {
  on_arrived(static_cast<IncomingLarge&>(reader), bytes,
             reader.may_read ? loop_.counters.transfers_resumed : loop_.counters.transfers_chunked);
}

void IncomingLarges::on_arrived(IncomingLarge& incoming, std::size_t bytes, Counter& if_complete) {
  if (!incoming.request.pushed) bytes_in_transit_ -= bytes;
  incoming.missing -= bytes;
  if (incoming.missing != 0) {
    // The sender cannot see READs, and credit shows it that there is progress.
    if (bytes != 0 && loop_.now() >= next_report_) {
      next_report_ = loop_.now() + kStallLimit / 8;
      links_.scheduler.owe_credit(receiver_);
    }
    return begin_more();
  }
  if_complete.add();
  if (!incoming.needs_verdict) return complete(incoming);
  incoming.phase = Phase::awaiting_verdict;
  report_fetched(incoming);
  begin_more();
}

void IncomingLarges::report_fetched(const IncomingLarge& incoming) {
  links_.scheduler.send_control(Kind::fetched, receiver_.id_,
                                plain_bytes(FetchedRecord{incoming.request.id}));
}

void IncomingLarges::complete(IncomingLarge& incoming) {
  incoming.phase = Phase::complete;
  loop_.defer(receiver_.deliver_);
}

// A withdrawn message keeps its place and its claim on the mailbox, and is handed over empty.
void IncomingLarges::on_verdict(const VerdictRecord& verdict) {
  const auto* found = find_if(larges_, [&](const auto& each) { return each->request.id == verdict.large; });
  expect(found != nullptr && inlet_.format().lends_buffers && (*found)->phase <= Phase::awaiting_verdict &&
             (verdict.intact == 0 || (*found)->phase == Phase::awaiting_verdict),
         "a verdict out of turn");
  IncomingLarge& incoming = **found;
  incoming.is_withdrawn = verdict.intact == 0;
  if (incoming.phase == Phase::awaiting_verdict) return complete(incoming);
  if (incoming.has_room && !incoming.request.pushed) bytes_in_transit_ -= incoming.missing;
  incoming.phase = Phase::withdrawing;
  incoming.may_read = false;
  incoming.halt();
  end_withdrawal_if_still(incoming);
}

void IncomingLarges::end_withdrawal_if_still(IncomingLarge& incoming) {
  if (incoming.reads_in_flight() || incoming.phase == Phase::complete) return;
  if (incoming.needs_verdict) report_fetched(incoming);
  incoming.parts.clear();
  incoming.body = {};
  complete(incoming);
}

std::pair<std::shared_ptr<ReceivedLarge>, std::shared_ptr<IncomingLarge>> IncomingLarges::take_complete() {
  if (larges_.empty() || larges_.front()->phase != Phase::complete || !larges_.front()->has_room) {
    begin_more();
    return {};
  }
  std::shared_ptr<IncomingLarge> incoming = larges_.front();
  auto large = std::make_shared<ReceivedLarge>();
  large->bytes = incoming->request.total();
  if (!incoming->is_withdrawn) {
    large->inline_body = std::move(incoming->request.inline_body);
    large->fetched_body = std::move(incoming->body);
    large->attachments = std::exchange(incoming->parts, {});
    large->attachments.erase(large->attachments.begin());
  }
  large->cost = incoming->cost;
  cost_under_way_ -= incoming->cost;
  larges_.pop_front();
  return {std::move(large), std::move(incoming)};
}

// Those with READs under way stay, because the sender must not hear of the stop before they have ended.
void IncomingLarges::abandon() {
  if (std::exchange(abandoned_, true)) return;
  cost_under_way_ = 0;
  for (const auto& incoming : larges_) {
    if (incoming->has_room) inlet_.mailbox().release_large(incoming->request.total());
    incoming->halt();
  }
  drop_idle();
  first_waiting_ = larges_.end();
}

void IncomingLarges::drop_idle() {
  larges_.remove_if([](const auto& incoming) { return !incoming->reads_in_flight(); });
}

bool IncomingLarges::reads_in_flight() const {
  return any_of(larges_, [](const auto& each) { return each->reads_in_flight(); });
}

}  // namespace verbline::VERBLINE_ABI::detail

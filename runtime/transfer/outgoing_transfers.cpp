#include "runtime/transfer/outgoing_transfers.hpp"

#include "base/probe.hpp"
#include "runtime/protocol/flow/channel_credit.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A push saves a lone message its round trip. In a stream the trips overlap, and a READ saves the copies.
std::optional<OutgoingTransfers::Plan> OutgoingTransfers::describe(const OutgoingLarge& message,
                                                                   std::uint64_t push_credit,
                                                                   std::size_t push_rather_than_read) {
  using Status = Context::Pinned::Status;
  if (!link_.link_is_up()) return std::nullopt;  // only then is it known whether it can be read
  Plan plan;
  auto& parts = plan.request.parts;
  parts.reserve(message.parts.size());
  for (const Buffer& part : message.parts) parts.push_back({part.size()});

  // Its chunks would only delay those of an earlier message that has yet to be asked for.
  const std::size_t request_bytes =
      RendezvousRequest::encoded_bytes(parts.size(), message.inline_body.size());
  plan.push =
      push_cost(request_bytes, message.bytes) <= push_credit && (announced_.empty() || last_was_pushed());
  const Rail* rail = reads_.rail_at(0);
  if (rail == nullptr || (plan.push && announced_.empty() && message.bytes <= push_rather_than_read &&
                          none_of(message.parts, &Storage::never_copied)))
    return plan;

  const Status keys = add_keys(plan.request, message, *rail);
  if (keys == Status::pending) return std::nullopt;
  if (keys == Status::ready) {
    plan.request.epoch = link_.epoch();
    plan.push = false;
  } else {
    if (rail->domain) loop_.counters.copy_fallbacks.add();
    for (RendezvousRequest::Part& part : parts) part = {part.size};
  }
  return plan;
}

Context::Pinned::Status OutgoingTransfers::add_keys(RendezvousRequest& request, const OutgoingLarge& message,
                                                    const Rail& rail) {
  using Status = Context::Pinned::Status;
  for (std::size_t index = 0; index < message.parts.size(); ++index) {
    RendezvousRequest::Part& part = request.parts[index];
    if (part.size == 0) continue;
    KeysRecord::Part found;
    const Status status = find_keys(loop_.context(), rail, message.parts[index], pinned_, found);
    if (status != Status::ready) return status;
    part = {part.size, found.address, found.key};
  }
  return Status::ready;
}

ByteVector OutgoingTransfers::announce(Plan plan, OutgoingLarge message, std::uint64_t position) {
  plan.request.inline_body = std::move(message.inline_body);
  announced_.push_back({{}, count_++, position, std::move(message.parts), {}, plan.push, plan.push});
  Announced& large = announced_.back();
  large.loan = std::move(message.loan);
  large.was_offered_for_read = large.peer_may_read = plan.request.epoch != 0;
  if (plan.push) {
    VERBLINE_PROBE("large.pushed");
    requested_.push_back(large);
  }
  return plan.request.encode();
}

void OutgoingTransfers::on_chunk_request(const ChunkRequest& request) {
  auto* large = find_if(announced_, [&](const Announced& each) { return each.number == request.transfer; });
  expect(large != nullptr && !std::exchange(large->requested, true),
         "a chunk request for no message, or a second one");
  if (large->is_withdrawn) return;
  for (std::uint64_t skip = request.offset; skip != 0;) {
    const std::size_t step = std::min<std::uint64_t>(skip, large->sent.rest(large->parts).size());
    expect(step != 0, "a chunk request past the end of its message");
    large->sent.advance(step);
    skip -= step;
  }
  expect(!large->sent.rest(large->parts).empty(), "a chunk request for nothing");
  requested_.push_back(*large);
}

void OutgoingTransfers::on_key_request(const KeyRequest& request) {
  auto* large = find_if(announced_, [&](const Announced& each) { return each.number == request.transfer; });
  if (large == nullptr || large->is_withdrawn || large->was_fetched || request.epoch != link_.epoch()) return;
  large->peer_may_read = true;
  large->keys.ask(request.places);
  keys_wanted_ = true;
}

bool OutgoingTransfers::pack_wanted_keys(FrameBuilder& frame, std::uint32_t stream) {
  keys_wanted_ = false;
  for (Announced& large : announced_) {
    if (!large.keys.is_wanted()) continue;
    keys_wanted_ = true;
    if (!large.keys.pack(frame, {Kind::keys, stream, large.number, link_.epoch()}, large.parts, reads_,
                         loop_.context(), pinned_))
      return false;
  }
  return true;
}

void OutgoingTransfers::on_link_retired() {
  for (Announced& large : announced_) {
    large.keys = {};
    large.peer_may_read = false;
    review_loan(large);
  }
}

void OutgoingTransfers::review_loans() {
  for (Announced& large : announced_) review_loan(large);
}

void OutgoingTransfers::review_loan(Announced& large) {
  large.is_withdrawn |= large.loan && large.loan->ended();
  if (!large.is_withdrawn && !large.was_fetched) return;
  verdicts_due_ |= large.loan != nullptr;
  large.unlink();
  large.keys = {};
  if (large.was_fetched || !large.peer_may_read) large.parts.clear();
}

void OutgoingTransfers::on_fetched(const FetchedRecord& record) {
  auto* large = find_if(announced_, [&](const Announced& each) { return each.number == record.transfer; });
  expect(large != nullptr && large->was_offered_for_read && (large->loan || large->is_withdrawn) &&
             !std::exchange(large->was_fetched, true),
         "a fetched record for no request");
  review_loan(*large);
}

bool OutgoingTransfers::pack_due_verdicts(FrameBuilder& frame, std::uint32_t stream) {
  for (Announced& large : announced_) {
    if (!large.loan || (!large.is_withdrawn && !large.was_fetched)) continue;
    if (!frame.fits(sizeof(VerdictRecord))) return false;
    if (large.is_withdrawn) VERBLINE_PROBE("call.withdrawn_in_transit");
    frame.add(Kind::verdict, stream, 0,
              plain_bytes(VerdictRecord{large.number, large.is_withdrawn ? 0U : 1U}));
    large.loan.reset();
  }
  verdicts_due_ = false;
  return true;
}

// A frame may be sent late, or again, when the caller has long refilled its Buffer.
bool OutgoingTransfers::pack_lent_chunk(FrameBuilder& frame, std::uint32_t stream, Announced& large) {
  const Bytes rest = large.sent.rest(large.parts);
  const Buffer copy = large.loan->ended()
                          ? Buffer()
                          : copy_to_buffer(rest.first(std::min(rest.size(), frame.room_with_tail())));
  review_loan(large);
  if (large.is_withdrawn) return true;
  const std::size_t taken = frame.add_chunk(stream, large.number, {copy.data(), copy.size()}, copy);
  large.sent.advance(taken);
  if (!large.sent.rest(large.parts).empty()) return taken != 0;
  large.unlink();
  if (large.was_offered_for_read) return true;
  large.loan.reset();
  large.parts.clear();
  return true;
}

bool OutgoingTransfers::pack_chunk(FrameBuilder& frame, std::uint32_t stream) {
  Announced& large = requested_.front();
  if (large.loan) return pack_lent_chunk(frame, stream, large);
  const Bytes rest = large.sent.rest(large.parts);
  const std::size_t taken = frame.add_chunk(stream, large.number, rest, large.parts[large.sent.part]);
  large.sent.advance(taken);
  if (large.sent.rest(large.parts).empty()) requested_.pop_front();
  return taken != 0;
}

// A frame that sends a chunk from where it lies keeps a reference of its own, until the link is done with it.
void OutgoingTransfers::give_back(std::uint64_t messages) {
  if (announced_.empty()) return;
  link_.free_acked_frames();
  while (!announced_.empty() && announced_.front().position < messages) announced_.pop_front();
}

}  // namespace verbline::VERBLINE_ABI::detail

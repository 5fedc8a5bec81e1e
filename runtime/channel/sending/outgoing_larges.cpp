#include "runtime/channel/sending/outgoing_larges.hpp"
#include "base/probe.hpp"
#include "runtime/channel/sending/channel_sender.hpp"

namespace verbline::VERBLINE_ABI::detail {

OutgoingLarges::OutgoingLarges(const ChannelContext& context, ChannelSender& sender)
    : context_(context), sender_(sender), pinned_(context.loop, [this] { sender_.make_ready(); }) {}

// A push saves a lone message its round trip. Under load the trips overlap, and a READ saves the copies.
std::optional<RendezvousRequest> OutgoingLarges::describe_next(std::uint64_t push_credit) {
  using Status = Context::Pinned::Status;
  const Links& links = context_.links;
  if (!links.is_up()) return std::nullopt;  // only then is it known whether it can be read
  RendezvousRequest request;
  request.id = context_.bulk.take_id();
  request.parts.reserve(next->parts.size());
  for (const Buffer& part : next->parts) request.parts.push_back({part.size()});
  // A push would only delay an earlier message that has yet to be pulled.
  const std::size_t request_bytes =
      RendezvousRequest::encoded_bytes(request.parts.size(), next->inline_body.size());
  request.pushed =
      push_cost(request_bytes, next->bytes) <= push_credit && (empty() || announced_.back().pushed);
  const Rail* rail = links.reads.rail_at(0);
  if (rail == nullptr || (request.pushed && empty() && next->bytes <= links.terms().push_rather_than_read &&
                          none_of(next->parts, &Storage::never_copied)))
    return request;

  const Status keys = add_keys(request, *rail);
  if (keys == Status::pending) return std::nullopt;
  if (keys == Status::ready) {
    request.epoch = links.epoch();
    request.pushed = false;
  } else {
    if (rail->domain) context_.loop.counters.copy_fallbacks.add();
    for (RendezvousRequest::Part& part : request.parts) part = {part.size};
  }
  return request;
}

Context::Pinned::Status OutgoingLarges::add_keys(RendezvousRequest& request, const Rail& rail) {
  using Status = Context::Pinned::Status;
  for (std::size_t index = 0; index < next->parts.size(); ++index) {
    KeysRecord::Part found;
    const Status status = find_keys(context_.loop.context(), rail, next->parts[index], request.id, index,
                                    pins_of_next_, pinned_, found);
    if (status != Status::ready) return status;
    request.parts[index] = {request.parts[index].size, found.address, found.key};
  }
  return Status::ready;
}

Bytes OutgoingLarges::announce_next(RendezvousRequest request, std::uint64_t position) {
  Announced& large = announced_.emplace_back(*this, request.id);
  OutgoingLarge message = *std::exchange(next, {});
  large.position = position;
  large.unsent_bytes = message.bytes - message.inline_body.size();
  large.parts = std::move(message.parts);
  large.exact_pins = std::move(pins_of_next_);
  large.loan = std::move(message.loan);
  large.pushed = request.pushed;
  large.was_offered_for_read = large.peer_has_keys = request.epoch != 0;
  context_.bulk.add(large);
  request.inline_body = std::move(message.inline_body);
  request_ = request.encode();
  return request_;
}

void OutgoingLarges::on_announced() {
  if (!announced_.back().pushed) return;
  VERBLINE_PROBE("large.pushed");
  announced_.back().push();
}

void OutgoingLarges::review_loans() {
  if (next && next->is_withdrawn()) next->parts.resize(1);
  for (Announced& large : announced_) review_loan(large);
}

void OutgoingLarges::review_loan(Announced& large) {
  large.is_withdrawn |= large.loan && large.loan->ended();
  if (!large.is_withdrawn && !large.was_fetched) return;
  large.halt();
  if (large.was_fetched || !large.peer_has_keys) large.parts.clear();
  if (!large.loan) return;
  verdicts_due_ = true;
  sender_.make_ready();
}

void OutgoingLarges::on_fetched(const FetchedRecord& record) {
  auto* large = find_if(announced_, [&](const Announced& each) { return each.id == record.large; });
  expect(large != nullptr && large->was_offered_for_read && (large->loan || large->is_withdrawn) &&
             !std::exchange(large->was_fetched, true),
         "a fetched record for no request");
  review_loan(*large);
}

bool OutgoingLarges::pack_verdicts(FrameBuilder& frame, std::uint32_t channel) {
  if (!verdicts_due_) return true;
  for (Announced& large : announced_) {
    if (!large.loan || (!large.is_withdrawn && !large.was_fetched)) continue;
    if (!frame.fits(sizeof(VerdictRecord))) return false;
    if (large.is_withdrawn) VERBLINE_PROBE("call.withdrawn_in_transit");
    frame.add(Kind::verdict, channel, 0, plain_bytes(VerdictRecord{large.id, large.is_withdrawn ? 0U : 1U}));
    large.loan.reset();
  }
  verdicts_due_ = false;
  return true;
}

// A frame may be sent late, or again, when the caller has long refilled its Buffer. So it gets a copy.
std::size_t OutgoingLarges::Announced::add_pulled(FrameBuilder& frame, Bytes rest, const Buffer& part) {
  if (!loan) return Source::add_pulled(frame, rest, part);
  const Buffer copy =
      loan->ended() ? Buffer() : copy_to_buffer(rest.first(std::min(rest.size(), frame.room_with_tail())));
  owner.review_loan(*this);
  if (is_withdrawn) return 0;
  const std::size_t taken = frame.add_pulled(id, {copy.data(), copy.size()}, copy);
  unsent_bytes -= std::min<std::uint64_t>(unsent_bytes, taken);
  if (unsent_bytes != 0 || was_offered_for_read) return taken;
  loan.reset();
  halt();
  parts.clear();
  return taken;
}

// A frame that sends from a Buffer keeps a reference of its own, until the link is done with it.
void OutgoingLarges::give_back(std::uint64_t messages) {
  if (empty()) return;
  context_.links.free_acked_frames();
  while (!empty() && announced_.front().position < messages) announced_.pop_front();
}

}  // namespace verbline::VERBLINE_ABI::detail

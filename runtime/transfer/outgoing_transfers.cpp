#include "runtime/transfer/outgoing_transfers.hpp"

#include "base/probe.hpp"
#include "runtime/protocol/channel_credit.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// A push saves a lone message its round trip. In a stream the trips overlap, and a READ saves the copies.
std::optional<OutgoingTransfers::Plan> OutgoingTransfers::describe(const OutgoingLarge& message,
                                                                   std::uint64_t push_credit,
                                                                   std::size_t push_rather_than_read) {
  using Status = Context::Pinned::Status;
  if (!link_.link_is_up()) return std::nullopt;  // only then is it known whether it can be read
  Plan plan;
  auto& parts = plan.request.parts;
  parts.reserve(message.parts.size());
  for (const Buffer& part : message.parts)
    parts.push_back({parts.empty() && part.size() <= RendezvousRequest::kMaxInlineBody ? 0 : part.size()});

  // Its chunks would only delay those of an earlier message that has yet to be asked for.
  const std::size_t request_bytes =
      RendezvousRequest::encoded_bytes(parts.size(), message.parts.front().size() - parts.front().size);
  plan.push =
      push_cost(request_bytes, message.bytes) <= push_credit && (announced_.empty() || last_was_pushed());
  Link* link = link_.reading_link();
  if (link == nullptr || (plan.push && announced_.empty() && message.bytes <= push_rather_than_read))
    return plan;

  const Status keys = add_keys(plan.request, message, *link);
  if (keys == Status::pending) return std::nullopt;
  if (keys == Status::ready) {
    plan.request.epoch = link_.epoch();
    plan.push = false;
  } else {
    for (RendezvousRequest::Part& part : parts) part = {part.size};
  }
  return plan;
}

Context::Pinned::Status OutgoingTransfers::add_keys(RendezvousRequest& request, const OutgoingLarge& message,
                                                    Link& link) {
  using Status = Context::Pinned::Status;
  const std::shared_ptr<ProtectionDomain> domain = link.domain();
  for (std::size_t index = 0; index < message.parts.size(); ++index) {
    RendezvousRequest::Part& part = request.parts[index];
    const Buffer& buffer = message.parts[index];
    if (part.size == 0) continue;
    if (domain) {
      const auto pinned = context_.pin(buffer, domain, Access::read_source, pinned_.waker());
      if (pinned.status != Status::ready) return pinned.status;
      part = {part.size, reinterpret_cast<std::uintptr_t>(buffer.data()), pinned.keys.remote};
    } else {
      const std::shared_ptr<MemoryRange> range = Storage::range_of(buffer);
      part.key = range && range->file() ? link.lend(range->file()) : 0;
      if (part.key == 0) return Status::impossible;
      part.address = buffer.data() - range->memory().data();
    }
  }
  return Status::ready;
}

ByteVector OutgoingTransfers::announce(Plan plan, OutgoingLarge message, std::uint64_t position) {
  if (plan.request.parts.front().size == 0) {
    const Buffer body = std::exchange(message.parts.front(), {});
    plan.request.inline_body.assign(body.data(), body.data() + body.size());
  }
  announced_.push_back({{}, count_++, position, std::move(message.parts), {}, plan.push, plan.push});
  if (plan.push) {
    VERBLINE_PROBE("large.pushed");
    requested_.push_back(announced_.back());
  }
  return plan.request.encode();
}

void OutgoingTransfers::on_chunk_request(const ChunkRequest& request) {
  auto* large = find_if(announced_, [&](const Announced& each) { return each.number == request.transfer; });
  expect(large != nullptr && !std::exchange(large->requested, true),
         "a chunk request for no message, or a second one");
  for (std::uint64_t skip = request.offset; skip != 0;) {
    const std::size_t step = std::min<std::uint64_t>(skip, large->sent.rest(large->parts).size());
    expect(step != 0, "a chunk request past the end of its message");
    large->sent.advance(step);
    skip -= step;
  }
  expect(!large->sent.rest(large->parts).empty(), "a chunk request for nothing");
  requested_.push_back(*large);
}

bool OutgoingTransfers::pack_chunk(FrameBuilder& frame, std::uint32_t stream) {
  Announced& large = requested_.front();
  const Bytes rest = large.sent.rest(large.parts);
  const std::size_t taken = frame.add_chunk(stream, large.number, rest, large.parts[large.sent.part]);
  large.sent.advance(taken);
  if (large.sent.rest(large.parts).empty()) requested_.pop_front();
  return taken != 0;
}

// A frame that sends a chunk from where it lies keeps a reference of its own, until the link is done with it.
void OutgoingTransfers::give_back(std::uint64_t messages) {
  while (!announced_.empty() && announced_.front().position < messages) announced_.pop_front();
}

}  // namespace verbline::detail

#include "runtime/transfer/outgoing_transfers.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// If any part cannot be pinned, the message is announced without keys.
std::optional<RendezvousRequest> OutgoingTransfers::describe(const OutgoingLarge& message) {
  if (!link_.link_is_up()) return std::nullopt;  // only then is it known whether it can be read
  RendezvousRequest request;
  request.parts.reserve(message.parts.size());
  for (const Buffer& part : message.parts) {
    const bool is_inline = request.parts.empty() && part.size() <= RendezvousRequest::kMaxInlineBody;
    request.parts.push_back({is_inline ? 0 : part.size()});
  }
  const Link* link = link_.reading_link();
  if (link == nullptr) return request;

  RendezvousRequest readable = request;
  readable.epoch = link_.epoch();
  for (std::size_t index = 0; index < message.parts.size(); ++index) {
    if (readable.parts[index].size == 0) continue;
    const Buffer& part = message.parts[index];
    const auto pinned = context_.pin(part, link->domain(), Access::read_source, pinned_.waker());
    if (pinned.status == Context::Pinned::Status::pending) return std::nullopt;
    if (pinned.status == Context::Pinned::Status::impossible) return request;
    readable.parts[index].address = reinterpret_cast<std::uintptr_t>(part.data());
    readable.parts[index].key = pinned.keys.remote;
  }
  return readable;
}

ByteVector OutgoingTransfers::announce(RendezvousRequest request, OutgoingLarge message,
                                       std::uint64_t position) {
  if (request.parts.front().size == 0) {
    const Buffer body = std::exchange(message.parts.front(), {});
    request.inline_body.assign(body.data(), body.data() + body.size());
  }
  announced_.push_back({{}, count_++, position, std::move(message.parts), {}});
  return request.encode();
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

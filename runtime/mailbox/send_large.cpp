// The part of SendStream that announces large messages and answers pulls with chunks.
#include "runtime/mailbox/send_stream.hpp"

namespace verbline::detail {

bool SendStream::announce_large() {
  if (!next_parcel_) next_parcel_ = outbox_->take_large();
  if (refuse_if_too_large(next_parcel_->bytes)) return false;
  if (!context_.carrier.link_is_up()) return false;  // only then is it known whether it can be read
  std::optional<RendezvousRequest> descriptor = describe(*next_parcel_);
  if (!descriptor) return false;

  OutgoingLarge large = *std::exchange(next_parcel_, std::nullopt);
  Buffer& body = large.parts.front();
  if (outbox_->spec().head_bytes == kRequestHeadBytes)
    set_remaining_time(body.data(), context_.loop.exact_now());
  if (descriptor->parts.front().size == 0) {
    descriptor->inline_body.assign(body.data(), body.data() + body.size());
    body = {};
  }
  descriptor_ = descriptor->encode();
  piece_ = descriptor_;
  piece_of_ = {Kind::rendezvous, 0, static_cast<std::uint16_t>(descriptor_.size())};
  const std::uint64_t bytes = large.bytes;
  announced_.push_back({larges_++, packed_, std::move(large)});
  count_packed(1, bytes, rendezvous_cost(descriptor_.size()));
  return true;
}

// Nothing while a part is being pinned. If any cannot be, the message is announced without keys.
std::optional<RendezvousRequest> SendStream::describe(const OutgoingLarge& large) {
  RendezvousRequest descriptor;
  descriptor.parts.reserve(large.parts.size());
  for (const Buffer& part : large.parts) {
    const bool is_inline = descriptor.parts.empty() && part.size() <= RendezvousRequest::kMaxInlineBody;
    descriptor.parts.push_back({is_inline ? 0 : part.size()});
  }
  const Link* link = context_.carrier.reading_link();
  if (link == nullptr) return descriptor;

  const std::shared_ptr<ProtectionDomain> domain = link->domain();
  RendezvousRequest readable = descriptor;
  readable.epoch = context_.carrier.epoch();
  for (std::size_t index = 0; index < large.parts.size(); ++index) {
    if (readable.parts[index].size == 0) continue;
    const Buffer& part = large.parts[index];
    const auto pinned = context_.context.pin(part, domain, Access::read_source, pinned_.waker());
    if (pinned.status == Context::Pinned::Status::pending) return std::nullopt;
    if (pinned.status == Context::Pinned::Status::impossible) return descriptor;
    readable.parts[index].address = reinterpret_cast<std::uintptr_t>(part.data());
    readable.parts[index].key = pinned.keys.remote;
  }
  return readable;
}

void SendStream::on_pull(const ChunkRequest& pull) {
  const auto large = std::find_if(announced_.begin(), announced_.end(),
                                  [&](const Large& each) { return each.number == pull.transfer; });
  expect(large != announced_.end() && !std::exchange(large->pulled, true),
         "a pull of no message, or a second one");
  for (std::uint64_t skip = pull.offset; skip != 0;) {
    const std::size_t step = std::min<std::uint64_t>(skip, large->sent.rest(large->large.parts).size());
    expect(step != 0, "a pull past the end of its message");
    large->sent.advance(step);
    skip -= step;
  }
  expect(!large->sent.rest(large->large.parts).empty(), "a pull of nothing");
  pulls_.push_back(&*large);
  make_ready();
}

bool SendStream::pack_chunk(FrameBuilder& frame) {
  Large& large = *pulls_.front();
  const Bytes rest = large.sent.rest(large.large.parts);
  const std::size_t taken = frame.add_chunk(id_, large.number, rest, large.large.parts[large.sent.part]);
  large.sent.advance(taken);
  if (large.sent.rest(large.large.parts).empty()) pulls_.pop_front();
  return taken != 0;
}

}  // namespace verbline::detail

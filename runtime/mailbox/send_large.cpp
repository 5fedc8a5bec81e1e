// The part of SendStream that announces large messages and answers pulls with chunks.
#include "runtime/mailbox/send_stream.hpp"

namespace verbline::detail {

bool SendStream::announce_large() {
  if (!next_parcel_) next_parcel_ = outlet_->take_parcel();
  if (refuse_if_too_large(next_parcel_->bytes)) return false;
  if (!hub_.carrier.link_is_up()) return false;  // only then is it known whether it can be read
  std::optional<LargeDescriptor> descriptor = describe(*next_parcel_);
  if (!descriptor) return false;

  LargeParcel parcel = *std::exchange(next_parcel_, std::nullopt);
  Buffer& body = parcel.parts.front();
  if (outlet_->spec().head_bytes == kRequestHeadBytes) set_remaining_time(body.data(), hub_.loop.exact_now());
  if (descriptor->parts.front().size == 0) {
    descriptor->inline_body.assign(body.data(), body.data() + body.size());
    body = {};
  }
  descriptor_ = descriptor->encode();
  piece_ = descriptor_;
  piece_of_ = {Kind::descriptor, 0, static_cast<std::uint16_t>(descriptor_.size())};
  const std::uint64_t bytes = parcel.bytes;
  announced_.push_back({larges_++, packed_, std::move(parcel)});
  count_packed(1, bytes, descriptor_cost(descriptor_.size()));
  return true;
}

// Nothing while a part is being pinned. If any cannot be, the message is announced without keys.
std::optional<LargeDescriptor> SendStream::describe(const LargeParcel& parcel) {
  LargeDescriptor descriptor;
  descriptor.parts.reserve(parcel.parts.size());
  for (const Buffer& part : parcel.parts) {
    const bool is_inline = descriptor.parts.empty() && part.size() <= LargeDescriptor::kMaxInlineBody;
    descriptor.parts.push_back({is_inline ? 0 : part.size()});
  }
  const Link* link = hub_.carrier.reading_link();
  if (link == nullptr) return descriptor;

  const std::shared_ptr<Domain> domain = link->domain();
  LargeDescriptor readable = descriptor;
  readable.epoch = hub_.carrier.epoch();
  for (std::size_t index = 0; index < parcel.parts.size(); ++index) {
    if (readable.parts[index].size == 0) continue;
    const Buffer& part = parcel.parts[index];
    const auto pinned = hub_.context.pin(part, domain, Access::read_source, pinned_.waker());
    if (pinned.status == Context::Pinned::Status::pending) return std::nullopt;
    if (pinned.status == Context::Pinned::Status::impossible) return descriptor;
    readable.parts[index].address = reinterpret_cast<std::uintptr_t>(part.data());
    readable.parts[index].key = pinned.keys.remote;
  }
  return readable;
}

void SendStream::on_pull(const PullRecord& pull) {
  const auto large = std::find_if(announced_.begin(), announced_.end(),
                                  [&](const Large& each) { return each.number == pull.transfer; });
  expect(large != announced_.end() && !std::exchange(large->pulled, true),
         "a pull of no message, or a second one");
  for (std::uint64_t skip = pull.offset; skip != 0;) {
    const std::size_t step = std::min<std::uint64_t>(skip, large->sent.rest(large->parcel.parts).size());
    expect(step != 0, "a pull past the end of its message");
    large->sent.advance(step);
    skip -= step;
  }
  expect(!large->sent.rest(large->parcel.parts).empty(), "a pull of nothing");
  pulls_.push_back(&*large);
  make_ready();
}

bool SendStream::pack_chunk(FrameBuilder& frame) {
  Large& large = *pulls_.front();
  const Bytes rest = large.sent.rest(large.parcel.parts);
  const std::size_t taken = frame.add_chunk(id_, large.number, rest, large.parcel.parts[large.sent.part]);
  large.sent.advance(taken);
  if (large.sent.rest(large.parcel.parts).empty()) pulls_.pop_front();
  return taken != 0;
}

}  // namespace verbline::detail

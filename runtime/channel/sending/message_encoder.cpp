#include "runtime/channel/sending/message_encoder.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

Buffer take_over(const Context& context, const ErasedValue& value) {
  auto [bytes, owner] = value.take(value);
  return lent_buffer(context.budget, {const_cast<std::byte*>(bytes.data()), bytes.size()},
                     [kept = std::move(owner)] {});
}

Buffer room_for_body(const MessageEncoder& encoder, const ErasedValue& value) try {
  // The application's code may leave part of it unwritten.
  const auto purpose = value.runs_codec ? BufferPool::Purpose::zeroed : BufferPool::Purpose::to_send;
  return encoder.context.buffers->allocate_or_use_heap(value.size.body, purpose, encoder.audience);
} catch (const std::bad_alloc&) {
  throw errorf(Errc::out_of_memory, "{}: no memory to encode a message of {} bytes", encoder.operation,
               value.size.body);
}

}  // namespace

ErasedValue EncodedMessage::as_value() const {
  return {size, this, [](const ErasedValue& value, Encoder& out) {
            const auto& bytes = static_cast<const EncodedMessage*>(value.value)->small;
            out.put(bytes.data(), bytes.size());
          }};
}

EncodedMessage MessageEncoder::encode(const ErasedValue& value) const {
  EncodedMessage message{value.size};
  if (value.size.total() > kMaxEagerBytes) {
    message.large = make_large(value);
  } else {
    message.small.resize(value.size.body);
    Encoder out{message.small.data()};
    value.write(value, out);
  }
  return message;
}

OutgoingLarge MessageEncoder::make_large(const ErasedValue& value) const {
  const bool is_inline = head_bytes + value.size.body <= RendezvousRequest::kMaxInlineBody;
  OutgoingLarge large{.inline_body = {}, .parts = {}, .bytes = head_bytes + value.size.total()};
  large.inline_body.resize(head_bytes + (is_inline ? value.size.body : 0));
  large.parts.reserve(1 + value.size.attachments);
  if (takes_over(value)) {
    large.parts.push_back(take_over(context, value));
    return large;
  }
  Buffer body = is_inline ? Buffer() : room_for_body(*this, value);
  Encoder out{is_inline ? large.inline_body.data() + head_bytes : body.data(), &large.parts};
  value.write(value, out);
  if (lends_buffers && !large.parts.empty())
    large.loan = std::make_shared<Loan>(std::exchange(large.parts, {}));
  large.parts.insert(large.parts.begin(), std::move(body));
  return large;
}

void MessageEncoder::refuse_too_large(const Measure& size) const {
  throw errorf(Errc::too_large,
               "{}: the message has {} bytes, and Config::max_message_bytes is {}; split it, or raise the "
               "limit on both sides",
               operation, size.total(), context.config.max_message_bytes);
}

}  // namespace verbline::VERBLINE_ABI::detail

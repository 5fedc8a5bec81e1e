// Turns the C API's types, payloads and options into the runtime's, and its messages back.
#pragma once
#include "c/handles.hpp"

namespace verbline::VERBLINE_ABI::detail::c {

inline bool is_buffer(verbline_type type) {
  if (type == VERBLINE_BYTES || type == VERBLINE_BUFFER) return type == VERBLINE_BUFFER;
  throw errorf(Errc::bad_config, "the type is {}; it must be VERBLINE_BYTES or VERBLINE_BUFFER", type);
}

template <class Request>
ChannelType calls_with(verbline_type reply) {
  return is_buffer(reply) ? call_channel<Request, Buffer>() : call_channel<Request, std::string>();
}
inline ChannelType calls_of(verbline_type request, verbline_type reply) {
  return is_buffer(request) ? calls_with<Buffer>(reply) : calls_with<std::string>(reply);
}

inline RawView view_of(const verbline_payload& payload, verbline_type type) {
  if (payload.buffer == nullptr)
    return {array(static_cast<const std::byte*>(payload.data), payload.size, "the payload's data")};
  const Buffer& buffer = payload.buffer->buffer;
  require_cpu_access(buffer);
  if (type == VERBLINE_BUFFER && is_attached(buffer.size(), 0)) return {{}, {&buffer, 1}};
  return {{buffer.data(), buffer.size()}};
}

inline AnyFunction<bool(const Endpoint&)> admitting(verbline_admit admit, void* user) {
  if (admit == nullptr) return {};
  return [=](const Endpoint& peer) {
    const verbline_endpoint lent{peer};
    return admit(user, &lent);
  };
}

inline std::optional<Timeout> time_unless_zero(std::int64_t time) {
  return time != 0 ? std::optional<Timeout>(Duration(time)) : std::nullopt;
}

inline Timeouts timeouts_of(const verbline_endpoint_options* from) {
  const verbline_endpoint_options in = options_or(from);
  return {time_unless_zero(in.link_timeout), time_unless_zero(in.heartbeat),
          time_unless_zero(in.recovery_timeout)};
}

inline ConnectOptions connect_options(const verbline_endpoint_options* from) {
  const char* identity = options_or(from).expect_identity;
  return {.timeouts = timeouts_of(from), .expect_identity = identity != nullptr ? identity : ""};
}

inline verbline_message message_from(Message<Buffer>& message) {
  return {{std::move(*message)}, {message.sender()}, message.missed()};
}

verbline_status status_of(SendResult result, const auto& why_closed) {
  if (result == SendResult::closed) return report(why_closed().value_or(empty_handle_error()));
  return result == SendResult::sent ? VERBLINE_OK : VERBLINE_FULL;
}

template <class OutboxOrTopic>
verbline_status send_payload(OutboxOrTopic* sender, const verbline_payload& payload, WhenFull when_full) {
  return guarded([&] {
    SenderCore& core = of(sender);
    return status_of(submit(core, view_of(payload, sender->type), when_full),
                     [&] { return core.why_closed(); });
  });
}

// The handle is made first, so that no message is lost for want of one.
template <class MailboxOrSubscription>
verbline_status receive_message(MailboxOrSubscription* source, std::int64_t timeout,
                                verbline_message** result) {
  return guarded([&] {
    verbline_message*& place = given(result, "the place for the message");
    auto handle = std::make_unique<verbline_message>();
    Message<Buffer> message = of(source).receive(Duration(timeout));
    if (!message) return report(message.error());
    *handle = message_from(message);
    place = handle.release();
    return verbline_status{VERBLINE_OK};
  });
}

}  // namespace verbline::VERBLINE_ABI::detail::c

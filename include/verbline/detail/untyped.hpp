// Channels whose type is known only at run time, for the bindings to other languages.
#pragma once
#include "verbline/detail/waiting/operations.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// A message that is encoded already, to be sent.
struct RawView {
  Bytes body;
  std::span<const Buffer> attachments{};
};

// One that was received, to be decoded later.
struct RawCopy {
  std::vector<std::byte> body;
  std::vector<Buffer> attachments;
  std::uint64_t may_allocate = 0;
};

template <>
inline Measure measure(const RawView& value) {
  Measure size{value.body.size()};
  for (const Buffer& attachment : value.attachments) {
    require_cpu_access(attachment);
    size.attach(attachment);
  }
  return size;
}

template <>
inline void encode_message(const RawView& value, std::size_t /*measured*/, Encoder& out) {
  out.put(value.body.data(), value.body.size());
  for (const Buffer& attachment : value.attachments) out.attach(attachment);
}

template <>
inline Decoded decode_message(Decoder in, std::uint64_t may_allocate, std::optional<RawCopy>& out) try {
  if (may_allocate == 0) return Decoded::malformed;
  out = {{in.body.begin(), in.body.end()}, {in.attachments.begin(), in.attachments.end()}, may_allocate};
  return Decoded::whole;
} catch (const std::bad_alloc&) {
  return Decoded::no_memory;
}

inline SendResult submit(SenderCore& outbox, const RawView& message, WhenFull when_full) {
  ErasedValue erased = erase_type(message, measure(message));
  erased.source = message.body.data();
  return outbox.submit(erased, when_full);
}

// The calls under the templates of Runtime and Endpoint.
struct Untyped {
  static auto mailbox(Runtime& runtime, std::string_view name, ChannelType type, MailboxOptions options) {
    return runtime.open_mailbox(name, std::move(type), std::move(options));
  }
  static auto handler(Runtime& runtime, std::string_view name, ChannelType type, MailboxOptions options,
                      Consumer consumer) {
    return runtime.open_handler(name, std::move(type), std::move(options), std::move(consumer));
  }
  static auto acceptor(Runtime& runtime, std::string_view name, ChannelType type, MailboxOptions options,
                       Function<void(std::shared_ptr<StreamCore>)> take) {
    return runtime.open_acceptor(name, std::move(type), std::move(options), std::move(take));
  }
  static Buffer scratch(Runtime& runtime, std::size_t bytes, const Endpoint& peer) {
    return runtime.scratch(bytes, peer);
  }
  static std::string channel_binding(const Endpoint& peer) { return peer.channel_binding(); }
  static auto outbox(const Endpoint& peer, std::string_view name, ChannelType type, OutboxOptions options) {
    return peer.open_outbox(name, std::move(type), options);
  }
  static auto caller(const Endpoint& peer, std::string_view name, ChannelType type) {
    return peer.open_caller(name, std::move(type));
  }
  static auto stream(const Endpoint& peer, std::string_view name, ChannelType type, StreamOptions options) {
    return peer.open_stream(name, std::move(type), std::move(options));
  }
  static auto topic(Runtime& runtime, std::string_view name, ChannelType type, TopicOptions options) {
    return runtime.open_topic(name, std::move(type), std::move(options));
  }
  static auto subscription(const Endpoint& peer, std::string_view name, ChannelType type) {
    return peer.open_subscription(name, std::move(type));
  }
  static auto caller(const Group& group, std::string_view name, ChannelType type) {
    return group.open_caller(name, std::move(type));
  }
  static GroupCore& core(const Group& group) { return group.core(); }
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

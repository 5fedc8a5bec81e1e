// What a channel carries.
#pragma once
#include "verbline/detail/encoding/shape.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

enum class Carries : std::uint8_t { messages, calls, stream, topic };

// A subscription is a stream on which only the acceptor sends.
constexpr bool is_stream(Carries carries) { return carries >= Carries::stream; }

struct Shapes {
  Shape forth;  // from the side that opens it
  Shape back{};
};

struct ChannelType {
  std::string signature;
  std::uint32_t stride = 0;
  Carries carries{};
  std::shared_ptr<const Shapes> shapes{};  // if a struct or an enum is part of it
  std::uint32_t back_stride = 0;
  std::shared_ptr<void> (*decode_ahead)(Decoder, std::uint64_t may_allocate) = nullptr;  // for a handler
};

// The strides are those of the values alone, without a request's head.
VERBLINE_API ChannelType channel_type(Carries, Shapes, std::uint32_t stride, std::uint32_t back_stride = 0);

template <class T>
ChannelType message_channel() {
  return channel_type(Carries::messages, {ShapeMaker::make<T>()}, stride_of<T>);
}

template <class T>
ChannelType for_handler(ChannelType type) {
  if constexpr (can_decode_ahead<T>()) {
    type.decode_ahead = [](Decoder in, std::uint64_t may_allocate) -> std::shared_ptr<void> {
      auto ahead = std::make_shared<DecodedAhead<T>>();
      ahead->result = decode_message(in, may_allocate, ahead->value);
      return ahead;
    };
  }
  return type;
}

// A request begins with its call's id and the time remaining.
inline constexpr std::uint32_t kRequestHeadBytes = 16;
template <class T>
inline constexpr std::uint32_t request_stride_of = stride_of<T> == 0 ? 0 : stride_of<T> + kRequestHeadBytes;

template <class T, class Reply>
ChannelType call_channel() {
  return channel_type(Carries::calls, {ShapeMaker::make<T>(), ShapeMaker::make<Sent<Reply>>()}, stride_of<T>);
}

template <class Forth, class Back>
ChannelType stream_channel() {
  return channel_type(Carries::stream, {ShapeMaker::make<Forth>(), ShapeMaker::make<Back>()},
                      stride_of<Forth>, stride_of<Back>);
}

template <class T>
ChannelType topic_channel() {
  return channel_type(Carries::topic, {ShapeMaker::make<bool>(), ShapeMaker::make<T>()}, stride_of<bool>,
                      stride_of<T>);
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

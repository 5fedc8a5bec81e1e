// What a channel carries.
#pragma once
#include "verbline/detail/shape.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

enum class Carries : std::uint8_t { messages, calls, stream };

struct Shapes {
  Shape forth;  // from the side that opens it
  Shape back{};
};

struct ChannelType {
  std::string signature;
  std::uint32_t stride = 0;
  Carries carries{};
  std::shared_ptr<const Shapes> shapes{};  // if a struct with fields is part of it
  std::uint32_t back_stride = 0;

  bool two_way() const { return carries != Carries::messages; }
};

template <class... Directions>
std::shared_ptr<const Shapes> shapes_of() {
  if constexpr ((holds<Form::fields, Directions>() || ...)) {
    return std::make_shared<const Shapes>(Shapes{ShapeMaker::make<Directions>()...});
  } else {
    return nullptr;
  }
}

template <class T>
ChannelType message_channel() {
  return {signature<T>(), stride_of<T>, Carries::messages, shapes_of<T>()};
}

// A request begins with its call's id and the time remaining.
inline constexpr std::uint32_t kRequestHeadBytes = 16;
template <class T>
inline constexpr std::uint32_t request_stride_of = stride_of<T> == 0 ? 0 : stride_of<T> + kRequestHeadBytes;

template <class T, class Reply>
ChannelType call_channel() {
  return {"call " + signature<T>() + " -> " + signature<Sent<Reply>>(), request_stride_of<T>, Carries::calls,
          shapes_of<T, Sent<Reply>>()};
}

template <class Forth, class Back>
ChannelType stream_channel() {
  return {"stream " + signature<Forth>() + " -> " + signature<Back>(), stride_of<Forth>, Carries::stream,
          shapes_of<Forth, Back>(), stride_of<Back>};
}

}  // namespace verbline::detail

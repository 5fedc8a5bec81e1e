// Optional: makes every generated protobuf message a message type. The program links protobuf; the library
// does not. The two ends compare only the message's full name, so they may hold different versions of it.
#pragma once
#include <google/protobuf/message_lite.h>

#include <climits>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "verbline/codec.hpp"
#include "verbline/error.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

template <std::derived_from<google::protobuf::MessageLite> T>
struct Codec<T> {
  static std::string_view name() {
    // Never destroyed, since the application's exit code may still send.
    static const std::string& full_name =
        *new std::string("protobuf:" + std::string(T::default_instance().GetTypeName()));
    return full_name;
  }

  // Throws for a message that no receiver could parse, before anything of it is sent.
  static std::size_t size(const T& message) {
    if (!message.IsInitialized()) {
      throw Error(Errc::malformed, "cannot send " + std::string(name()) +
                                       ": set its required fields: " + message.InitializationErrorString());
    }
    const std::size_t bytes = message.ByteSizeLong();
    if (bytes > INT_MAX) {
      throw Error(Errc::too_large, "cannot send " + std::string(name()) + ": protobuf's limit is 2 GiB");
    }
    return bytes;
  }

  // Uses the sizes that size() has just left in the message.
  static void encode(const T& message, std::span<std::byte> room) {
    message.SerializeWithCachedSizesToArray(reinterpret_cast<std::uint8_t*>(room.data()));
  }

  // A partial parse, because a full one logs missing fields, as often as a peer likes.
  static std::optional<T> decode(std::span<const std::byte> bytes) {
    std::optional<T> message(std::in_place);
    const bool parsed = bytes.size() <= INT_MAX &&
                        message->ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size()));
    if (!parsed || !message->IsInitialized()) message.reset();
    return message;
  }
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

#pragma once
#include "verbline/export.hpp"

namespace verbline::inline VERBLINE_ABI {

// Message types. Built in: arithmetic types, enums, std::string, std::string_view, Buffer (zero-copy), and
// std::vector, std::array and std::optional of any message type.
//
// std::string_view is std::string on the wire, so each end chooses for itself. A handler or drain() sees the
// bytes where they arrived; a Message or Request that is moved or copied takes a copy. Either way a view is
// valid only as long as its Message or Request.
//
// A trivially copyable struct without pointers or views names itself and travels as its bytes; the two ends
// compare its name, size and alignment:
//   struct Tick { static constexpr std::string_view message_name = "demo.Tick"; double price; };
//
// Any default-constructible struct may also list its fields, of any message types; their order and types are
// then compared too:
//   static constexpr auto message_fields = std::tuple{&Put::key, &Put::value};
//
// For the rest, specialise Codec with these functions, which must be safe from any thread:
//   static std::string_view name();
//   static std::size_t size(const T&);
//   static void encode(const T&, std::span<std::byte>);          // exactly size() bytes
//   static std::optional<T> decode(std::span<const std::byte>);  // untrusted bytes, lent for the call
template <class T>
struct Codec;

}  // namespace verbline

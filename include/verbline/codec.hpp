#pragma once
#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

// Message types, which docs/types.md describes in full. Built in are numbers, enums, std::string,
// std::string_view, Buffer (zero-copy), std::chrono's durations and system_clock's time points, and arrays
// and the standard vector, optional, pair, tuple, variant, maps and sets of any message type.
//
// std::string_view is std::string on the wire, so each end chooses for itself. A handler or drain() sees the
// bytes where they arrived; a Message or Request that is moved or copied takes a copy. Either way a view is
// valid only as long as its Message or Request.
//
// An aggregate of message types is one too. Only its members' values travel, and the two ends compare its
// name and its members' names and types:
//   struct Tick { std::uint64_t id; double price; };
//
// A struct may declare these static constexpr members:
//   std::string_view message_name   the name to compare, in place of the type's own
//   std::size_t message_required    how many fields every version has; later ones may be missing at a peer
//   auto message_fields             std::tuple{&Put::key, &Put::value}, for a class that is no plain
//   aggregate auto message_omitted            likewise, the members that message_fields leaves out on purpose
//
// For the rest, specialise Codec with these functions, which must be safe from any thread:
//   static std::string_view name();
//   static std::size_t size(const T&);
//   static void encode(const T&, std::span<std::byte>);          // exactly size() bytes
//   static std::optional<T> decode(std::span<const std::byte>);  // untrusted bytes, lent for the call
template <class T>
struct Codec;

}  // namespace VERBLINE_ABI
}  // namespace verbline

// A call is a request on a two-way channel, and the reply that comes back with its id.
#pragma once
#include "runtime/wire/records.hpp"
#include "verbline/detail/encoding/message_type.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A request's head is its call's id and the time that remains.
inline MessageFormat request_format(const ChannelType& type) {
  return {type.stride, kRequestHeadBytes, 0, true, true};
}

// Metadata goes ahead of its request in pieces, which look like requests whose time has run out. A piece's
// bytes fill the id and then the body. In place of the time it has minus their number, and minus this if it
// is the first.
inline constexpr std::int64_t kFirstPiece = 1 << 16;
inline constexpr std::size_t kLongestPieceBody = 4096;

// A reply's head is the id, with an Errc in the top byte if a reason follows instead of a value. That must
// get through however small max_message_bytes is.
inline constexpr MessageFormat kReplyFormat{0, sizeof(std::uint64_t), kMaxReasonBytes, true};
inline constexpr unsigned kReplyErrcShift = 56;
inline constexpr std::uint64_t kCallIdMask = (std::uint64_t{1} << kReplyErrcShift) - 1;

}  // namespace verbline::VERBLINE_ABI::detail

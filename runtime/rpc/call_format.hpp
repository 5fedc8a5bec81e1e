// A call is a request on a two-way channel, and the reply that comes back with its id.
#pragma once
#include "runtime/wire/records.hpp"
#include "verbline/detail/message_type.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// A request's head is its call's id and the time that remains.
inline StreamFormat request_format(const ChannelType& type) {
  return {type.stride, kRequestHeadBytes, 0, true};
}

// A reply's head is the id, with an Errc in the top byte if a reason follows instead of a value. That must
// get through however small max_message_bytes is.
inline constexpr StreamFormat kReplyFormat{0, sizeof(std::uint64_t), kMaxReasonBytes, true};
inline constexpr unsigned kReplyErrcShift = 56;
inline constexpr std::uint64_t kCallIdMask = (std::uint64_t{1} << kReplyErrcShift) - 1;

}  // namespace verbline::detail

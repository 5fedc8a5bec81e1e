#pragma once
#include <boost/container/small_vector.hpp>

#include "runtime/channel/sending/loan.hpp"
#include "runtime/context/context.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A large message on its way out.
struct OutgoingLarge {
  decltype(RendezvousRequest::inline_body) inline_body;  // its head, and its body if that is short
  std::vector<Buffer> parts;                             // any other body, then its attached Buffers
  std::uint64_t bytes = 0;
  std::shared_ptr<Loan> loan{};  // for a request, this has the attached Buffers until its turn comes

  bool is_withdrawn() const { return loan && loan->ended(); }
};

// A message that has been encoded ahead, so that writers who share a lock hold it only for a copy.
struct EncodedMessage {
  Measure size;
  boost::container::small_vector<std::byte, 256> small{};
  OutgoingLarge large{};

  ErasedValue as_value() const;  // of a small one
};

// The bytes that a small message takes in a queue, with its length.
inline std::size_t queued_size(const std::byte* message, std::uint32_t stride) {
  return stride != 0 ? stride : kLengthBytes + load<LengthPrefix>(message).following;
}
inline std::size_t queued_length(const std::byte* message, std::uint32_t stride) {  // of its body alone
  return stride != 0 ? stride : load<LengthPrefix>(message).length();
}

// Encodes the messages that are not written straight into a queue, for an outbox or a topic. Thread-safe.
struct MessageEncoder {
  Context& context;
  const std::string& operation;  // begins its errors
  std::uint64_t audience;        // as BufferPool takes it
  bool may_be_pinned;
  std::size_t head_bytes = 0;
  bool lends_buffers = false;

  // Below a megabyte, a copy into pinned memory takes less time than a pin.
  bool takes_over(const ErasedValue& value) const {
    constexpr std::size_t kWorthAPin = 1 << 20;
    return value.take != nullptr && (!may_be_pinned || value.size.body >= kWorthAPin);
  }
  EncodedMessage encode(const ErasedValue&) const;
  OutgoingLarge make_large(const ErasedValue&) const;
  [[noreturn]] void refuse_too_large(const Measure&) const;
};

}  // namespace verbline::VERBLINE_ABI::detail

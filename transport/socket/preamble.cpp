#include "transport/socket/preamble.hpp"

#include <algorithm>
#include <cerrno>

#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {

int send_preamble(int socket, PreambleKind kind, Bytes body, int attached) {
  // On the stack, so that a peer can be turned away without memory.
  std::array<std::byte, PreambleReader::kHeaderBytes + UINT8_MAX> space{};
  const auto body_bytes = static_cast<std::uint8_t>(body.size());
  std::memcpy(space.data(), kPreambleMagic.data(), kPreambleMagic.size());
  store(&space[PreambleReader::kKindAt], kind);
  store(&space[PreambleReader::kSizeAt], body_bytes);
  std::copy_n(body.begin(), body_bytes, &space[PreambleReader::kHeaderBytes]);
  const auto bytes = std::span(space).first(PreambleReader::kHeaderBytes + body_bytes);

  const ssize_t sent = send_with_descriptor(socket, bytes, attached);
  if (sent < 0) return errno;
  // The smallest send buffer holds a preamble many times over.
  return static_cast<std::size_t>(sent) == bytes.size() ? 0 : ENOBUFS;
}

PreambleReader::Status PreambleReader::read(int socket) {
  const ssize_t got = receive_with_descriptor(socket, std::span(bytes_).subspan(size_),
                                              side_ == Side::dialler ? &attached_ : nullptr);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return Status::incomplete;
  if (got <= 0) {
    error_ = got < 0 ? errno : 0;
    return Status::ended;
  }
  size_ += static_cast<std::size_t>(got);
  return judge();
}

std::string PreambleReader::quoted() const { return quote(chars_of(received()).substr(0, 32)); }

PreambleReader::Status PreambleReader::judge() const {
  if (!kPreambleMagic.starts_with(chars_of(received()).substr(0, kKindAt))) return Status::foreign;
  if (size_ < kHeaderBytes) return Status::incomplete;
  const auto body_bytes = std::to_integer<std::size_t>(bytes_[kSizeAt]);
  const bool is_reply = kind() > PreambleKind::hello && kind() <= PreambleKind::other_user;
  const bool expected = side_ == Side::acceptor
                            ? kind() == PreambleKind::hello && body_bytes <= kMaxHelloBytes
                            : is_reply && body_bytes <= kMaxAnswerBytes;
  // Neither side sends more until the other has spoken again.
  if (!expected || size_ > kHeaderBytes + body_bytes) return Status::foreign;
  return size_ == kHeaderBytes + body_bytes ? Status::complete : Status::incomplete;
}

}  // namespace verbline::VERBLINE_ABI::detail

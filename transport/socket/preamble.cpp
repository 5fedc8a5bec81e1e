#include "transport/socket/preamble.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/text.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

// Room for one SCM_RIGHTS descriptor; padding lets the kernel fit a second.
struct alignas(cmsghdr) Attachment {
  std::array<std::byte, CMSG_SPACE(sizeof(int))> bytes{};

  void add_to(msghdr& message) {
    message.msg_control = bytes.data();
    message.msg_controllen = bytes.size();
  }
};

// Keeps the last descriptor that came with `message`, and closes any other.
void take_descriptors(const msghdr& message, Descriptor& kept) {
  const cmsghdr* control = CMSG_FIRSTHDR(&message);
  if (control == nullptr || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS) return;
  const auto* start = static_cast<const std::byte*>(message.msg_control);
  for (std::size_t at = CMSG_LEN(0); at + sizeof(int) <= control->cmsg_len; at += sizeof(int))
    kept.reset(load<int>(start + at));
}

}  // namespace

int send_preamble(int socket, PreambleKind kind, Bytes body, int attached) {
  // On the stack, so that a peer can be turned away without memory.
  std::array<std::byte, PreambleReader::kHeaderBytes + UINT8_MAX> space{};
  const auto body_bytes = static_cast<std::uint8_t>(body.size());
  std::memcpy(space.data(), kPreambleMagic.data(), kPreambleMagic.size());
  store(&space[PreambleReader::kKindAt], kind);
  store(&space[PreambleReader::kSizeAt], body_bytes);
  std::copy_n(body.begin(), body_bytes, &space[PreambleReader::kHeaderBytes]);
  const auto bytes = std::span(space).first(PreambleReader::kHeaderBytes + body_bytes);

  iovec part{bytes.data(), bytes.size()};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  Attachment attachment;
  if (attached >= 0) {
    attachment.add_to(message);
    cmsghdr control{};
    control.cmsg_len = CMSG_LEN(sizeof attached);
    control.cmsg_level = SOL_SOCKET;
    control.cmsg_type = SCM_RIGHTS;
    store(attachment.bytes.data(), control);
    store(&attachment.bytes[CMSG_LEN(0)], attached);
  }
  const ssize_t sent = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno;
  // The smallest send buffer holds a preamble many times over.
  return static_cast<std::size_t>(sent) == bytes.size() ? 0 : ENOBUFS;
}

PreambleReader::Status PreambleReader::read(int socket) {
  iovec part{&bytes_[size_], bytes_.size() - size_};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  Attachment attachment;
  if (side_ == Side::dialler) attachment.add_to(message);  // else the kernel closes whatever is passed
  const ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return Status::incomplete;
  if (got <= 0) {
    error_ = got < 0 ? errno : 0;
    return Status::ended;
  }
  take_descriptors(message, attached_);
  if ((message.msg_flags & MSG_CTRUNC) != 0 && !attached_) attachment_dropped_ = true;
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

}  // namespace verbline::detail

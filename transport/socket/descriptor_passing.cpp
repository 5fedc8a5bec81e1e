#include "transport/socket/descriptor_passing.hpp"

#include <sys/socket.h>

#include <array>

namespace verbline::VERBLINE_ABI::detail {
namespace {

// With room for one SCM_RIGHTS descriptor; padding lets the kernel fit a second.
struct SocketMessage {
  SocketMessage(Bytes bytes, bool with_descriptor)
      : part{const_cast<std::byte*>(bytes.data()), bytes.size()} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = with_descriptor ? control.data() : nullptr;
    header.msg_controllen = with_descriptor ? control.size() : 0;
  }

  iovec part;
  msghdr header{};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
};

}  // namespace

ssize_t send_with_descriptor(int socket, Bytes bytes, int file) {
  SocketMessage message(bytes, file >= 0);
  cmsghdr rights{};
  rights.cmsg_len = CMSG_LEN(sizeof file);
  rights.cmsg_level = SOL_SOCKET;
  rights.cmsg_type = SCM_RIGHTS;
  store(message.control.data(), rights);
  store(&message.control[CMSG_LEN(0)], file);
  return sendmsg(socket, &message.header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t receive_with_descriptor(int socket, std::span<std::byte> room, Passed* passed) {
  // Most bytes come alone, and a look at them is cheaper than an Opening.
  SocketMessage look(room, false);
  const ssize_t seen = recvmsg(socket, &look.header, MSG_DONTWAIT | (passed != nullptr ? MSG_PEEK : 0));
  if (seen <= 0 || passed == nullptr) return seen;
  if ((look.header.msg_flags & MSG_CTRUNC) == 0) return recv(socket, room.data(), seen, MSG_DONTWAIT);

  const Opening opening;
  SocketMessage message(room, true);
  const ssize_t got = recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (got <= 0) return got;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = CMSG_LEN(0); at + sizeof(int) <= rights->cmsg_len; at += sizeof(int))
      passed->file.reset(load<int>(&message.control[at]));
  }
  passed->dropped |= (message.header.msg_flags & MSG_CTRUNC) != 0 && !passed->file;
  return got;
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "transport/tcp/tcp_stream.hpp"

#include <sys/socket.h>

#include <cerrno>

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kFramesPerCall = 64;
constexpr std::size_t kMaxSpareBlocks = 16;

// The parts of one system call. Lengths and small heads are copied side by side, since the kernel's cost for
// each part exceeds that of the copy.
class Gather {
 public:
  void add(const OutFrame& frame) {
    const auto length = static_cast<std::uint32_t>(size_of(frame));
    copy(std::as_bytes(std::span(&length, 1)));
    const Bytes head(frame.head.data, frame.head.size);
    head.size() <= kCopiedHeadBytes ? copy(head) : point_at(head);
    if (!frame.tail.empty()) point_at(frame.tail);
  }

  ssize_t send(int socket, std::size_t skip) {
    std::size_t first = 0;
    while (skip >= parts_[first].iov_len) skip -= parts_[first++].iov_len;
    iovec& part = parts_[first];
    part = {static_cast<std::byte*>(part.iov_base) + skip, part.iov_len - skip};
    constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
    if (first + 1 == count_) return ::send(socket, part.iov_base, part.iov_len, kFlags);
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = count_ - first;
    return sendmsg(socket, &message, kFlags);
  }

 private:
  static constexpr std::size_t kCopiedHeadBytes = 256;

  void copy(Bytes bytes) {
    std::byte* to = &copies_[copied_];
    std::memcpy(to, bytes.data(), bytes.size());
    copied_ += bytes.size();
    if (!last_is_copy_) parts_[count_++] = {to, 0};
    parts_[count_ - 1].iov_len += bytes.size();
    last_is_copy_ = true;
  }

  void point_at(Bytes bytes) {
    parts_[count_++] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    last_is_copy_ = false;
  }

  std::size_t count_ = 0;
  std::size_t copied_ = 0;
  bool last_is_copy_ = false;
  std::array<iovec, 3 * kFramesPerCall> parts_;
  std::array<std::byte, (kFrameLengthBytes + kCopiedHeadBytes) * kFramesPerCall> copies_;
};

}  // namespace

StreamWriter::Result StreamWriter::write(int socket, std::span<const OutFrame> frames) {
  Result result;
  while (result.frames < frames.size()) {
    const auto batch = frames.subspan(result.frames, std::min(frames.size() - result.frames, kFramesPerCall));
    Gather gather;
    for (const OutFrame& frame : batch) gather.add(frame);
    const ssize_t sent = gather.send(socket, written_);
    if (sent < 0) return {result.frames, errno == EAGAIN || errno == EINTR ? 0 : errno};
    written_ += static_cast<std::size_t>(sent);
    for (const OutFrame& frame : batch) {
      if (written_ < kFrameLengthBytes + size_of(frame)) return result;
      written_ -= kFrameLengthBytes + size_of(frame);
      ++result.frames;
    }
  }
  return result;
}

std::byte* ReceiveSpace::shared() {
  if (!shared_) shared_ = std::make_unique_for_overwrite<std::array<std::byte, kSharedBytes>>();
  return shared_->data();
}

std::unique_ptr<ReceiveSpace::Block> ReceiveSpace::take_block() {
  if (spare_.empty()) return std::make_unique_for_overwrite<Block>();
  std::unique_ptr<Block> block = std::move(spare_.back());
  spare_.pop_back();
  return block;
}

void ReceiveSpace::give_back(std::unique_ptr<Block> block) {
  if (spare_.size() < kMaxSpareBlocks) spare_.push_back(std::move(block));
}

ssize_t StreamReader::fill(int socket) {
  std::byte* shared = space_.shared();
  const std::size_t room = ReceiveSpace::kSharedBytes - length_filled_;
  const std::size_t missing = partial_ ? partial_size_ - partial_filled_ : 0;
  ssize_t got = 0;
  if (partial_) {
    std::array<iovec, 2> parts{{{partial_->data() + partial_filled_, missing}, {shared, room}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    got = recvmsg(socket, &message, MSG_DONTWAIT);
  } else {
    got = recv(socket, shared + length_filled_, room, MSG_DONTWAIT);
  }
  if (got <= 0) return got;

  const std::size_t for_partial = std::min(static_cast<std::size_t>(got), missing);
  const std::size_t for_shared = static_cast<std::size_t>(got) - for_partial;
  partial_filled_ += for_partial;
  filled_up_ = for_shared == room;
  std::copy_n(length_.begin(), length_filled_, shared);
  unread_ = {shared, std::exchange(length_filled_, 0) + for_shared};
  return got;
}

Bytes StreamReader::next() {
  if (partial_) {
    if (partial_filled_ < partial_size_) return {};
    if (partial_size_ != 0) return {partial_->data(), std::exchange(partial_size_, 0)};
    space_.give_back(std::move(partial_));
  }
  if (unread_.size() < kFrameLengthBytes) {
    std::copy(unread_.begin(), unread_.end(), length_.begin());
    length_filled_ = static_cast<std::uint8_t>(unread_.size());
    return {};
  }
  const auto size = load<std::uint32_t>(unread_.data());
  if (size == 0 || size > kSocketWireFrameBytes) {
    bad_length_ = size;
    return {};
  }
  unread_ = unread_.subspan(kFrameLengthBytes);
  if (unread_.size() < size) {
    keep_partial(size);
    return {};
  }
  const Bytes frame = unread_.first(size);
  unread_ = unread_.subspan(size);
  return frame;
}

void StreamReader::keep_partial(std::uint32_t size) {
  partial_ = space_.take_block();
  std::copy(unread_.begin(), unread_.end(), partial_->begin());
  partial_size_ = size;
  partial_filled_ = unread_.size();
}

}  // namespace verbline::VERBLINE_ABI::detail

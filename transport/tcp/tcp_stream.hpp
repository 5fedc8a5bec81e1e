// Frames on a byte stream: each is a 32-bit length and then its bytes.
#pragma once
#include <sys/types.h>

#include <array>
#include <memory>
#include <optional>

#include "transport/socket/frame_sizes.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::size_t kFrameLengthBytes = sizeof(std::uint32_t);

// Writes frames to a non-blocking socket, remembering how much of the first has gone.
class StreamWriter {
 public:
  struct Result {
    std::size_t frames = 0;  // wholly written
    int error = 0;           // an errno other than EAGAIN
  };

  // Writes until the socket is full. The next call starts with the first frame that was not wholly written.
  Result write(int socket, std::span<const OutFrame>);

 private:
  std::size_t written_ = 0;  // of that frame, its length included
};

// The receive memory that all the links of a TransportWorker share.
class ReceiveSpace {
 public:
  // A whole number of the largest frames, so that a stream of them is seldom cut in the middle of one.
  static constexpr std::size_t kSharedBytes = 4 * (kFrameLengthBytes + kSocketWireFrameBytes);
  using Block = std::array<std::byte, kSocketWireFrameBytes>;

  std::byte* shared();
  std::unique_ptr<Block> take_block();
  void give_back(std::unique_ptr<Block>);

 private:
  std::unique_ptr<std::array<std::byte, kSharedBytes>> shared_;
  std::vector<std::unique_ptr<Block>> spare_;
};

// Cuts one socket's bytes into frames. Between reads it holds memory only for a frame that is incomplete,
// and the rest of that frame lands there directly.
class StreamReader {
 public:
  explicit StreamReader(ReceiveSpace& space) : space_(space) {}

  // One system call, with recv()'s result. Call next() until it is empty before any link fills again.
  ssize_t fill(int socket);
  bool filled_up() const { return filled_up_; }  // the socket probably holds more
  Bytes next();  // valid until the next call; empty when no whole frame is left
  std::optional<std::uint32_t> bad_length() const { return bad_length_; }

 private:
  void keep_partial(std::uint32_t size);

  ReceiveSpace& space_;
  Bytes unread_;  // in the shared memory
  std::unique_ptr<ReceiveSpace::Block> partial_;
  std::size_t partial_size_ = 0;  // of the whole frame; 0 once it has been handed out
  std::size_t partial_filled_ = 0;
  std::array<std::byte, kFrameLengthBytes> length_{};  // the start of a length that was cut
  std::uint8_t length_filled_ = 0;
  bool filled_up_ = false;
  std::optional<std::uint32_t> bad_length_;
};

}  // namespace verbline::VERBLINE_ABI::detail

// The one message each way that opens a socket link: the magic, a kind, a size and that many bytes.
#pragma once
#include <array>

#include "base/descriptor.hpp"
#include "transport/socket/descriptor_passing.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The line end makes a text server answer at once, so a dialler learns quickly that it is not ours.
inline constexpr std::string_view kPreambleMagic = "VBLN\r\n";

enum class PreambleKind : std::uint8_t { hello = 1, answer, rejection, other_user };

// Never blocks or raises SIGPIPE. `attached` is a descriptor to pass along, or -1. Returns 0 or an errno:
// EAGAIN while the socket is still connecting.
int send_preamble(int socket, PreambleKind, Bytes body, int attached = -1);

// Collects a preamble from a non-blocking socket, however it is split.
class PreambleReader {
 public:
  enum class Status : std::uint8_t { incomplete, complete, foreign, ended };
  enum class Side : std::uint8_t { dialler, acceptor };

  explicit PreambleReader(Side reader) : side_(reader) {}

  Status read(int socket);
  int error() const { return error_; }  // after `ended`: an errno, or 0 for a plain close
  Bytes received() const { return std::span(bytes_).first(size_); }
  std::string quoted() const;  // the start of that, for a log line
  // The rest are for a complete preamble.
  PreambleKind kind() const { return static_cast<PreambleKind>(bytes_[kKindAt]); }
  Bytes body() const { return received().subspan(kHeaderBytes); }
  Descriptor take_attached() { return std::move(attached_.file); }
  bool attachment_dropped() const { return attached_.dropped; }

  static constexpr std::size_t kKindAt = kPreambleMagic.size();
  static constexpr std::size_t kSizeAt = kKindAt + 1;
  static constexpr std::size_t kHeaderBytes = kSizeAt + 1;

 private:
  Status judge() const;

  Side side_;
  int error_ = 0;
  std::size_t size_ = 0;
  Passed attached_;
  std::array<std::byte, kHeaderBytes + kMaxAnswerBytes + 1> bytes_{};  // one more shows an overlong one
};

}  // namespace verbline::VERBLINE_ABI::detail

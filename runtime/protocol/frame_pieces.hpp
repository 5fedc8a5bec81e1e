// A frame that was made for one transport and is replayed on another may have to travel in pieces.
#pragma once
#include "runtime/pool/frame_pool.hpp"
#include "runtime/wire/frame.hpp"

namespace verbline::VERBLINE_ABI::detail {

class FrameCutter {
 public:
  // Copies the next part of the records of `whole` behind the header of `piece`. True if that was the last.
  bool cut(const Frame& whole, Frame& piece, std::uint32_t frame_bytes) {
    piece.size = sizeof(FrameHeader);
    std::size_t skip = done_;
    for (Bytes part : {Bytes(whole.data, whole.size).subspan(sizeof(FrameHeader)), whole.tail}) {
      const std::size_t skipped = std::min(skip, part.size());
      skip -= skipped;
      part = part.subspan(skipped, std::min<std::size_t>(part.size() - skipped, frame_bytes - piece.size));
      std::copy_n(part.data(), part.size(), piece.data + piece.size);
      piece.size += static_cast<std::uint32_t>(part.size());
      done_ += part.size();
    }
    const bool last = sizeof(FrameHeader) + done_ == whole.size + whole.tail.size();
    if (last) done_ = 0;
    return last;
  }

 private:
  std::size_t done_ = 0;
};

class FrameJoiner {
 public:
  // With the last piece, all the records, which last until forget_whole(). Throws Errc::malformed.
  Bytes add(Bytes piece, bool last, std::size_t longest_frame) {
    expect(!piece.empty() && sizeof(FrameHeader) + partial_.size() + piece.size() <= longest_frame,
           "a piece that does not fit a frame");
    partial_.insert(partial_.end(), piece.begin(), piece.end());
    if (!last) return {};
    whole_ = std::exchange(partial_, {});
    return whole_;
  }
  void forget_whole() { whole_ = ByteVector(); }
  void handle_link_retired() { partial_ = ByteVector(); }

 private:
  ByteVector partial_;
  ByteVector whole_;
};

}  // namespace verbline::VERBLINE_ABI::detail

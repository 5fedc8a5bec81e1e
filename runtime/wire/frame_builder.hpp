#pragma once
#include "runtime/pool/frame_pool.hpp"
#include "runtime/wire/frame.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Appends records to a frame, leaving room for its header.
class FrameBuilder {
 public:
  // A shorter batch is copied, so that it can share its frame.
  static constexpr std::size_t kSmallestTail = 2 << 10;

  // `wire_bytes` above `frame_bytes` lets the frame end in a tail, which is sent from where it lies.
  FrameBuilder(Frame& frame, std::uint32_t frame_bytes, std::uint32_t wire_bytes)
      : frame_(frame), capacity_(frame_bytes), wire_bytes_(wire_bytes) {
    frame_.size = sizeof(FrameHeader);
    frame_.pulled_bytes = 0;
  }

  bool empty() const { return frame_.size == sizeof(FrameHeader); }
  bool fits(std::size_t payload) const { return frame_.size + sizeof(RecordHeader) + payload <= capacity_; }
  // For the payload of one more record.
  std::size_t room() const { return fits(0) ? capacity_ - frame_.size - sizeof(RecordHeader) : 0; }

  // For that of a last record, which may end in a tail.
  std::size_t room_with_tail() const { return fits(0) ? room() + (wire_bytes_ - capacity_) : 0; }

  void close() { capacity_ = wire_bytes_ = frame_.size; }  // nothing more fits

  void add(Kind kind, std::uint32_t id, std::size_t count, Bytes payload) {
    std::byte* place = begin(kind, id, count, payload.size());
    if (!payload.empty()) std::memcpy(place, payload.data(), payload.size());
    frame_.size += static_cast<std::uint32_t>(payload.size());
  }

  void flag_last_record(std::uint8_t flags) {
    store(frame_.data + last_record_ + offsetof(RecordHeader, flags), flags);
  }

  // `messages` lie in `owner`, and must stay as they are for as long as the frame holds that.
  [[gnu::always_inline]] void add_messages(std::uint32_t id, std::size_t count, Bytes messages,
                                           const Buffer& owner) {
    add_in_place(Kind::messages, id, count, messages, owner);
  }

  // Adds as much of `rest`, which lies in `owner`, as the frame takes, and returns how much that was.
  std::size_t add_pulled(std::uint32_t id, Bytes rest, const Buffer& owner) {
    // Parts stay short enough for the peer to copy one out while we copy the next in.
    constexpr std::size_t kMostPulled = 128 << 10;
    const Bytes part = rest.first(std::min({rest.size(), room_with_tail(), kMostPulled}));
    if (!part.empty()) add_in_place(Kind::pulled, id, 0, part, owner);
    frame_.pulled_bytes += static_cast<std::uint32_t>(part.size());
    return part.size();
  }

  // They count as pulled bytes. `bytes` must fit.
  void add_sealed_bytes(std::uint32_t epoch, Bytes bytes) {
    add(Kind::sealed_bytes, epoch, 0, bytes);
    frame_.pulled_bytes += static_cast<std::uint32_t>(bytes.size());
  }

  // Lets the owner of the pulled bytes have its memory back while the frame waits to be replayed.
  static void copy_pulled_tail(Frame& frame) {
    if (frame.pulled_bytes == 0 || frame.tail.empty()) return;
    frame.tail_owner = copy_to_buffer(frame.tail);
    frame.tail = {frame.tail_owner.data(), frame.tail_owner.size()};
  }

 private:
  std::byte* begin(Kind kind, std::uint32_t id, std::size_t count, std::size_t size) {
    last_record_ = frame_.size;
    store_header(frame_.data + frame_.size, RecordHeader{kind, 0, static_cast<std::uint16_t>(count), id,
                                                         static_cast<std::uint32_t>(size)});
    frame_.size += sizeof(RecordHeader);
    return frame_.data + frame_.size;
  }

  [[gnu::always_inline]] void add_in_place(Kind kind, std::uint32_t id, std::size_t count, Bytes payload,
                                           const Buffer& owner) {
    if (wire_bytes_ == capacity_ || (payload.size() < kSmallestTail && fits(payload.size())))
      return add(kind, id, count, payload);
    begin(kind, id, count, payload.size());
    end_with(payload, owner);
  }

  void end_with(Bytes tail, const Buffer& owner) {
    frame_.tail = tail;
    frame_.tail_owner = owner;
    close();
  }

  Frame& frame_;
  std::uint32_t capacity_;
  std::uint32_t wire_bytes_;
  std::uint32_t last_record_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail

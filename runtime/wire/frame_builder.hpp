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
    frame_.chunk_bytes = 0;
  }

  bool empty() const { return frame_.size == sizeof(FrameHeader); }
  bool fits(std::size_t payload) const { return frame_.size + sizeof(RecordHeader) + payload <= capacity_; }
  // For the payload of one more record.
  std::size_t room() const { return fits(0) ? capacity_ - frame_.size - sizeof(RecordHeader) : 0; }

  // For that of a last record, which may end in a tail.
  std::size_t room_with_tail() const { return fits(0) ? room() + (wire_bytes_ - capacity_) : 0; }

  void close() { capacity_ = wire_bytes_ = frame_.size; }  // nothing more fits

  void add(Kind kind, std::uint32_t stream, std::size_t count, Bytes payload) {
    std::byte* place = begin(kind, stream, count, payload.size());
    if (!payload.empty()) std::memcpy(place, payload.data(), payload.size());
    frame_.size += static_cast<std::uint32_t>(payload.size());
  }

  void flag_last_record(std::uint8_t flags) {
    store(frame_.data + last_record_ + offsetof(RecordHeader, flags), flags);
  }

  // `messages` lie in `owner`, and must stay as they are for as long as the frame holds that.
  void add_messages(std::uint32_t stream, std::size_t count, Bytes messages, const Buffer& owner) {
    const bool as_tail =
        wire_bytes_ > capacity_ && (messages.size() >= kSmallestTail || !fits(messages.size()));
    as_tail ? add_as_tail(stream, count, messages, owner) : add(Kind::messages, stream, count, messages);
  }
  void add_as_tail(std::uint32_t stream, std::size_t count, Bytes messages, const Buffer& owner) {
    begin(Kind::messages, stream, count, messages.size());
    end_with(messages, owner);
  }

  // Adds as much of `rest`, which lies in `owner`, as the frame takes, and returns how much that was.
  std::size_t add_chunk(std::uint32_t stream, std::uint64_t transfer, Bytes rest, const Buffer& owner) {
    if (room() <= sizeof transfer) return 0;
    const Bytes chunk = rest.first(std::min(rest.size(), room_with_tail() - sizeof transfer));
    std::byte* place = begin(Kind::chunk, stream, 0, sizeof transfer + chunk.size());
    store(place, transfer);
    frame_.size += sizeof transfer;
    frame_.chunk_bytes += static_cast<std::uint32_t>(chunk.size());
    if (wire_bytes_ > capacity_) {
      end_with(chunk, owner);
    } else {
      std::memcpy(place + sizeof transfer, chunk.data(), chunk.size());
      frame_.size += static_cast<std::uint32_t>(chunk.size());
    }
    return chunk.size();
  }

  // Likewise for a `pulled` record. A short one is copied, so that many share a frame.
  std::size_t add_pulled(std::uint32_t transfer, std::uint32_t epoch, Bytes rest, const Buffer& owner) {
    if (room() <= sizeof epoch) return 0;
    const bool as_tail = wire_bytes_ > capacity_ && rest.size() >= kSmallestTail;
    const Bytes part =
        rest.first(std::min(rest.size(), (as_tail ? room_with_tail() : room()) - sizeof epoch));
    std::byte* place = begin(Kind::pulled, transfer, 0, sizeof epoch + part.size());
    store(place, epoch);
    frame_.size += sizeof epoch;
    frame_.chunk_bytes += static_cast<std::uint32_t>(part.size());
    if (as_tail) {
      frame_.tail_ends_with_link = true;
      end_with(part, owner);
    } else {
      std::memcpy(place + sizeof epoch, part.data(), part.size());
      frame_.size += static_cast<std::uint32_t>(part.size());
    }
    return part.size();
  }
  static void copy_chunk_tail(Frame& frame) {
    if (frame.chunk_bytes == 0 || frame.tail.empty()) return;
    frame.tail_owner = copy_to_buffer(frame.tail);
    frame.tail = {frame.tail_owner.data(), frame.tail_owner.size()};
  }
  // On a later link nobody reads those bytes, and their owner may want them back.
  static void drop_pulled_tail(Frame& frame) {
    if (!std::exchange(frame.tail_ends_with_link, false)) return;
    constexpr std::uint32_t kEpochBytes = sizeof(std::uint32_t);
    store(frame.data + frame.size - kEpochBytes - sizeof(RecordHeader::size), kEpochBytes);
    frame.tail = {};
    frame.tail_owner = {};
  }

 private:
  std::byte* begin(Kind kind, std::uint32_t stream, std::size_t count, std::size_t size) {
    last_record_ = frame_.size;
    store_header(frame_.data + frame_.size, RecordHeader{kind, 0, static_cast<std::uint16_t>(count), stream,
                                                         static_cast<std::uint32_t>(size)});
    frame_.size += sizeof(RecordHeader);
    return frame_.data + frame_.size;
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

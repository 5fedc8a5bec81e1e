// One direction of a shared-memory link: a ring of slots, each an 8-byte header and one whole frame.
//
// Slots start on cache lines and the reader polls the next header itself, so a frame of up to 56 bytes
// crosses between cores as one line. A header says whether the next slot follows or starts the ring again.
// The writer starts again as soon as the reader keeps up, so a quiet link stays within its first page.
//
// The peer can write any of this memory at any time. Each value is read once, and none can lead outside it.
#pragma once
#include <atomic>
#include <cstdint>

#include "base/cache_lines.hpp"
#include "transport/shm/bulk_copier.hpp"
#include "transport/socket/frame_sizes.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::size_t kRingBytes = 512 << 10;
// The longest frame. It has room for a whole segment of an outbox's queue.
inline constexpr std::uint32_t kRingFrameBytes = 262 << 10;

struct SlotHeader {
  static constexpr std::uint32_t kRewind = 1U << 31;  // in `size`
  static constexpr std::uint32_t kLast = 1U << 30;    // in `size`: no frame, and the link has ended

  static constexpr std::uint32_t kTailApart = 1U << 29;  // in `size`: the frame ends in a TailPlace
  // Never 0, which fresh memory holds.
  static constexpr std::uint32_t tag_for(std::uint32_t slot_number) { return slot_number | 1U << 31; }

  std::uint32_t tag;
  std::uint32_t size;
};

// Where a frame's tail lies in a slab that the writer has lent.
struct TailPlace {
  std::uint32_t key;
  std::uint32_t offset;
  std::uint32_t size;
};

// The space that a frame takes.
constexpr std::size_t slot_bytes(std::size_t frame_bytes) {
  return (sizeof(SlotHeader) + frame_bytes + kLineBytes - 1) & ~(kLineBytes - 1);
}

// No slot starts beyond this, so that the largest fits.
inline constexpr std::size_t kLastSlotOffset = kRingBytes - slot_bytes(kRingFrameBytes);

// A position is the bytes since the link began, counting every lap as kRingBytes.
struct Ring {
  // Processors fetch lines in pairs, so these have a pair to themselves.
  alignas(2 * kLineBytes) std::atomic<std::uint64_t> read_position;
  std::atomic<std::uint32_t>
      reader_asleep;  // whoever clears one of these owes the sleeper a ring of the bell
  std::atomic<std::uint32_t> writer_asleep;

  alignas(2 * kLineBytes) std::array<std::byte, kRingBytes> slots;
  // The keys of the writer's slabs that the reader has mapped, by their lowest byte.
  std::array<std::atomic<std::uint32_t>, 256> mapped_keys;

  std::atomic_ref<std::uint64_t> header_at(std::uint64_t position) {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(&slots[position % kRingBytes]));
  }
  std::byte* frame_at(std::uint64_t position) { return &slots[position % kRingBytes + sizeof(SlotHeader)]; }
};

constexpr std::uint64_t next_lap(std::uint64_t position) { return (position / kRingBytes + 1) * kRingBytes; }

// Orders a store before a later load, so that of a sleeper and its waker at least one sees the other.
inline void store_load_fence() {
#ifdef __SANITIZE_THREAD__
  __sync_synchronize();  // g++ refuses the standard fence under ThreadSanitizer
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

inline bool take_sleeper(std::atomic<std::uint32_t>& asleep) {
  store_load_fence();
  return asleep.load(std::memory_order_relaxed) != 0 && asleep.exchange(0, std::memory_order_relaxed) != 0;
}

class RingWriter {
 public:
  RingWriter() = default;
  explicit RingWriter(Ring& ring) : ring_(&ring) {}

  bool has_room(const OutFrame& frame) { return has_room(slot_bytes(size_of(frame))); }

  [[gnu::always_inline]] bool try_write(const OutFrame& frame) {
    if (frame.tail_key != 0 &&
        ring_->mapped_keys[frame.tail_key % 256].load(std::memory_order_relaxed) == frame.tail_key)
      return try_write_place(frame);
    return try_copy(frame, 0);
  }

  // For a frame that fits in two lines.
  bool try_write_short(const std::byte* frame, std::size_t size) {
    if (size > kFirstLineBytes) {
      const auto fill = [&](std::byte* to) {
        std::memcpy(to + kFirstLineBytes, frame + kFirstLineBytes, size - kFirstLineBytes);
        std::memcpy(to, frame, kFirstLineBytes);
      };
      const bool written = try_fill(2 * kLineBytes, static_cast<std::uint32_t>(size), fill);
      if (written) prepare_for_another(size);
      return written;
    }
    return try_fill(kLineBytes, static_cast<std::uint32_t>(size), [&](std::byte* to) {
      size == kFirstLineBytes ? std::memcpy(to, frame, kFirstLineBytes) : std::memcpy(to, frame, size);
    });
  }

  // Tells a spinning reader at once what it would learn from the socket later.
  void write_last() {
    if (has_room(kLineBytes)) publish(SlotHeader::kLast);
  }

  // Call after a batch of writes. True if the reader must be woken.
  bool finish_batch() {
    const bool wake = take_sleeper(ring_->reader_asleep);
    read_position_ = ring_->read_position.load(std::memory_order_acquire);  // the same line, so it is free
    return wake;
  }

  // After a lone frame: takes back the lines that another like it would need, while nothing waits for them.
  void prepare_for_another(std::size_t frame_bytes) {
    const std::size_t bytes = std::min(slot_bytes(frame_bytes), kMostPrepared);
    if (bytes == kLineBytes || position_ + bytes > read_position_ + kRingBytes) return;
    if (position_ % kRingBytes + slot_bytes(frame_bytes) < kRingBytes)
      __builtin_prefetch(ring_->frame_at(position_ + slot_bytes(frame_bytes)));  // for hide_stale_bytes()
    take_lines(std::span(ring_->slots).subspan(position_ % kRingBytes + kLineBytes, bytes - kLineBytes));
  }

  // Asks to be woken for room; look for it once more afterwards.
  void sleep() {
    ring_->writer_asleep.store(1, std::memory_order_relaxed);
    store_load_fence();
  }

 private:
  static constexpr std::size_t kFirstLineBytes = kLineBytes - sizeof(SlotHeader);
  static constexpr std::size_t kMostPrepared = 2 << 10;  // beyond that, a copy streams well by itself
  static constexpr std::size_t kShortestLap = 3 << 10;
  static constexpr std::size_t kSlotsInShortLap = 8;

  [[gnu::noinline]] bool try_write_place(const OutFrame& frame) {
    const TailPlace place{frame.tail_key, frame.tail_offset, static_cast<std::uint32_t>(frame.tail.size())};
    return try_copy({frame.head, plain_bytes(place)}, SlotHeader::kTailApart);
  }

  [[gnu::always_inline]] bool try_copy(const OutFrame& frame, std::uint32_t flags) {
    const auto size = static_cast<std::uint32_t>(size_of(frame));
    return try_fill(slot_bytes(size), size | flags, [&](std::byte* to) { copy_in(to, frame); });
  }

  template <class Fill>
  [[gnu::always_inline]] bool try_fill(std::size_t bytes, std::uint32_t size_and_flags, Fill fill) {
    if (!has_room(bytes)) return false;
    const bool rewind = should_rewind(bytes);
    const std::uint64_t next = rewind ? next_lap(position_) : position_ + bytes;
    hide_stale_bytes(next);
    fill(ring_->frame_at(position_));
    publish(size_and_flags | (rewind ? SlotHeader::kRewind : 0));
    position_ = next;
    return true;
  }

  // The line after a slot must be free too, for hide_stale_bytes().
  bool has_room(std::size_t bytes) {
    const std::uint64_t end = position_ + bytes + kLineBytes;
    if (end <= read_position_ + kRingBytes) return true;
    read_position_ = ring_->read_position.load(std::memory_order_acquire);
    return end <= read_position_ + kRingBytes;
  }

  bool should_rewind(std::size_t bytes) const {
    const std::size_t end = position_ % kRingBytes + bytes;
    if (end < kShortestLap) return false;
    const bool half_read = position_ + bytes - read_position_ <= end / 2;
    return end > kLastSlotOffset || (half_read && end >= kSlotsInShortLap * bytes);
  }

  // An old frame's bytes may lie where the next header will. Clearing them only if they could pass for it
  // leaves that line in the reader's cache.
  void hide_stale_bytes(std::uint64_t next) {
    const auto stale = std::bit_cast<SlotHeader>(ring_->header_at(next).load(std::memory_order_relaxed));
    if (stale.tag == SlotHeader::tag_for(slot_number_ + 1))
      ring_->header_at(next).store(0, std::memory_order_relaxed);
  }

  // The reader's polling takes the first line away after each write to it, so that line is written last.
  void copy_in(std::byte* to, const OutFrame& frame) {
    const Slice& head = frame.head;
    if (head.size >= kFirstLineBytes) {
      if (!frame.tail.empty()) copier_.copy(to + head.size, frame.tail);
      if (head.size > kFirstLineBytes)
        copier_.copy(to + kFirstLineBytes, Bytes(head.data, head.size).subspan(kFirstLineBytes));
      std::memcpy(to, head.data, kFirstLineBytes);
      return;
    }
    if (!frame.tail.empty()) {
      const std::size_t in_first_line = std::min(frame.tail.size(), kFirstLineBytes - head.size);
      copier_.copy(to + kFirstLineBytes, frame.tail.subspan(in_first_line));
      std::memcpy(to + head.size, frame.tail.data(), in_first_line);
    }
    std::memcpy(to, head.data, head.size);
  }

  void publish(std::uint32_t size) {
    const SlotHeader header{SlotHeader::tag_for(slot_number_++), size};
    ring_->header_at(position_).store(std::bit_cast<std::uint64_t>(header), std::memory_order_release);
  }

  Ring* ring_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t read_position_ = 0;  // as last seen
  std::uint32_t slot_number_ = 0;
  BulkCopier copier_;
};

class RingReader {
 public:
  enum class Found : std::uint8_t { nothing, frame, frame_with_place, last, malformed };

  RingReader() = default;
  explicit RingReader(Ring& ring) : ring_(&ring), slot_(ring.slots.data()) {}

  bool has_slot() const { return peek().tag == SlotHeader::tag_for(slot_number_); }

  // For when one is expected: a look costs far less than the pass that would come between two.
  bool has_slot_within(unsigned looks) const {
    while (!has_slot()) {
      if (--looks == 0) return false;
    }
    return true;
  }

  // The frame stays in place until the next publish().
  Found next(Bytes& frame) {
    const SlotHeader header = peek();
    if (header.tag != SlotHeader::tag_for(slot_number_)) return Found::nothing;
    if (header.size == SlotHeader::kLast) return Found::last;
    const std::size_t size = header.size & ~(SlotHeader::kRewind | SlotHeader::kTailApart);
    const bool rewind = (header.size & SlotHeader::kRewind) != 0;
    if (size == 0 || size > kRingFrameBytes) return Found::malformed;
    if (!rewind && position_ % kRingBytes + slot_bytes(size) > kLastSlotOffset) return Found::malformed;
    frame = {slot_ + sizeof(SlotHeader), size};
    position_ = rewind ? next_lap(position_) : position_ + slot_bytes(size);
    slot_ = &ring_->slots[position_ % kRingBytes];
    ++slot_number_;
    return (header.size & SlotHeader::kTailApart) != 0 ? Found::frame_with_place : Found::frame;
  }

  void note_mapped(std::uint32_t key) { ring_->mapped_keys[key % 256].store(key, std::memory_order_relaxed); }

  std::uint64_t unpublished() const { return position_ - published_; }

  std::uint32_t unpublished_slots() const { return slot_number_ - published_slots_; }
  // Frees what has been read. True if the writer must be woken.
  bool publish() {
    published_ = position_;
    published_slots_ = slot_number_;
    ring_->read_position.store(position_, std::memory_order_release);
    return take_sleeper(ring_->writer_asleep);
  }

  // Asks to be woken for the next slot; look for one once more afterwards.
  void sleep() {
    ring_->reader_asleep.store(1, std::memory_order_relaxed);
    store_load_fence();
  }
  void stay_awake() { ring_->reader_asleep.store(0, std::memory_order_relaxed); }

 private:
  SlotHeader peek() const {
    return std::bit_cast<SlotHeader>(
        std::atomic_ref(*reinterpret_cast<std::uint64_t*>(slot_)).load(std::memory_order_acquire));
  }

  Ring* ring_ = nullptr;
  std::byte* slot_ = nullptr;  // at position_
  std::uint64_t position_ = 0;
  std::uint64_t published_ = 0;
  std::uint32_t published_slots_ = 0;
  std::uint32_t slot_number_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <boost/smart_ptr/intrusive_ptr.hpp>

#include "runtime/channel/sending/message_encoder.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A topic's encoded messages, in order. They lie in a chain of runs that only its cursors keep alive, so a
// message is freed when the last cursor has passed it. Its user locks it.
class TopicLog : Immovable {
 private:
  // Small messages that lie together as they would in an outbox's queue, and then perhaps a large one.
  struct Run {
    std::uint64_t serial = 0;
    std::uint64_t first_offset = 0;
    Buffer room{};
    std::size_t used = 0;
    std::uint64_t end_number = 0;  // after its small messages
    std::optional<OutgoingLarge> large{};
    boost::intrusive_ptr<Run> next{};
    std::atomic<std::size_t> references{0};

    friend void intrusive_ptr_add_ref(Run* run) { run->references.fetch_add(1, std::memory_order_relaxed); }
    friend void intrusive_ptr_release(Run* run) {  // without recursion
      while (run != nullptr && run->references.fetch_sub(1, std::memory_order_acq_rel) == 1)
        delete std::exchange(run, run->next.detach());
    }
  };

 public:
  // The place before one message. Its offset counts the bytes of all earlier ones.
  struct Cursor {
    boost::intrusive_ptr<Run> run;
    std::uint64_t number = 0;
    std::uint64_t offset = 0;
  };
  // What follows a cursor: small messages, a large one, or nothing yet. While that cursor or a copy of it
  // stays where it is, this may be read without the lock.
  struct Stretch {
    std::size_t count = 0;
    Bytes small{};
    const OutgoingLarge* large = nullptr;
  };
  // Keeps what cursors have left behind until the lock is free, since freeing a Buffer may call the
  // application.
  class Passed {
    friend TopicLog;
    boost::intrusive_ptr<Run> oldest_;
  };

  explicit TopicLog(std::uint32_t stride) : stride_(stride), end_{new Run} {}

  const Cursor& end() const { return end_; }
  std::uint64_t bytes_after(const Cursor& cursor) const { return end_.offset - cursor.offset; }

  // Appending takes two steps, and only the first can fail.
  void reserve(const Measure& size, Passed& passed) {
    const std::size_t need = size.total() > kMaxEagerBytes ? 0 : prefix() + size.body;
    if (need == 0 || need > end_.run->room.size() - end_.run->used) [[unlikely]]
      reserve_run(need, passed);
  }
  void append(const ErasedValue& small) noexcept {
    Run& run = *end_.run;
    const LengthPrefix length{static_cast<std::uint16_t>(small.size.body)};
    Encoder out{run.room.data() + run.used};
    if (stride_ == 0) out.put(&length, kLengthBytes);
    small.write(small, out);
    run.used += prefix() + small.size.body;
    run.end_number = ++end_.number;
    end_.offset += prefix() + small.size.body;
  }
  void append(OutgoingLarge, Passed&) noexcept;

  static Stretch look(Cursor&, Passed&) noexcept;
  // Past the first `count` messages of what look() gave, which have `bytes` if they are small.
  static void advance(Cursor&, std::size_t count, std::size_t bytes, Passed&) noexcept;
  void advance_by_one(Cursor&, Passed&) const noexcept;
  void jump_to_end(Cursor&, Passed&) const noexcept;
  static void release(Cursor& cursor, Passed& passed) noexcept { move(cursor, nullptr, passed); }

 private:
  static void move(Cursor&, boost::intrusive_ptr<Run> to, Passed&) noexcept;
  std::size_t prefix() const { return stride_ == 0 ? kLengthBytes : 0; }
  void reserve_run(std::size_t need, Passed&);
  void begin_run(Buffer room, Passed&) noexcept;

  const std::uint32_t stride_;
  Cursor end_;
  boost::intrusive_ptr<Run> reserved_;
  std::size_t block_bytes_ = 0;  // of the latest block
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

#include "verbline/config.hpp"
#include "verbline/detail/callback.hpp"
#include "verbline/detail/encoding/channel_type.hpp"
#include "verbline/detail/owner.hpp"
#include "verbline/detail/waiting/alarm.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

enum class SendResult { sent, full, closed };

// An outbox is full when what waits for credit exceeds the mailbox's window, or at max_bytes unconfirmed,
// Buffers included. Until the mailbox has answered, its window counts as 256 KiB. An empty outbox takes any
// one message.
struct OutboxOptions {
  std::size_t max_bytes = 64 << 20;
};

namespace detail {

inline constexpr std::size_t kCacheLine = 64;

// The writing end of a channel's queue. The progress thread reads up to `published`.
struct ProducerCursor {
  static constexpr std::uint8_t kIdle = 1;      // the progress thread is not looking: tell it
  static constexpr std::uint8_t kRefusing = 2;  // closing or closed
  static constexpr std::uint8_t kUnfenced = 4;  // the progress thread cannot fence for the writer
  static constexpr std::uint8_t kTrimming = 8;  // it may have freed the memory at the cursor

  std::byte* cursor = nullptr;
  std::byte* limit = nullptr;  // up to here the sender writes without asking
  std::uint64_t count = 0;
  std::size_t max_inline_bytes = 0;
  std::atomic<std::uint8_t> attention{kIdle};
  std::atomic<bool> writing{false};  // while this is set, the memory at the cursor is not freed
  alignas(kCacheLine) std::atomic<std::uint64_t> published{0};

  void begin_writing() {
    writing.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  void end_writing() { writing.store(false, std::memory_order_release); }
  bool has_room(std::size_t bytes) const {
    return bytes <= static_cast<std::size_t>(limit - cursor) &&
           (attention.load(std::memory_order_relaxed) & (kRefusing | kTrimming)) == 0;
  }
  bool try_begin(std::size_t bytes) { return begin_writing(), has_room(bytes); }

  // True if the runtime must be told. The fence that this needs is made by the progress thread, for both.
  bool publish(std::byte* end) {
    cursor = end;
    published.store(++count, std::memory_order_release);
    end_writing();
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return __builtin_expect(attention.load(std::memory_order_relaxed), 0) != 0;
  }
};

// What a fill wrote before it threw was never sent, so the next must not find it.
template <class Fill>
void fill_or_clear(Encoder& out, std::size_t size, Fill& fill) try {
  out.fill(size, std::ref(fill));
} catch (...) {
  std::memset(out.cursor, 0, size);
  throw;
}

enum class WhenFull : std::uint8_t { wait, report, overfill };

// What an outbox and a topic both do.
class VERBLINE_API SenderCore : public Core {
 public:
  virtual SendResult submit(const ErasedValue&, WhenFull) = 0;
  virtual std::shared_ptr<Alarm> make_alarm() = 0;
  virtual std::optional<Error> why_closed() const = 0;
  virtual void on_writable(PlainFunction<>) = 0;
};

class VERBLINE_API OutboxCore : public SenderCore {
 public:
  ProducerCursor producer;
  std::atomic<bool> has_handle{true};

  virtual SendResult attend(WhenFull) = 0;  // after ProducerCursor::publish() asked for it
  // Before a message of at least kLongBytes is written at the cursor, with its prefix.
  static constexpr std::size_t kLongBytes = 1 << 10;
  virtual void expect_more_of(std::size_t bytes) noexcept = 0;

  virtual void flush(Duration timeout) = 0;
  virtual void begin_flush() = 0;
  virtual void cancel() noexcept = 0;
  virtual std::uint64_t confirmed() const = 0;
  virtual std::optional<Error> error() const = 0;
  virtual void on_confirmed(PlainFunction<std::uint64_t>) = 0;
};

}  // namespace detail

// One sending end of a remote mailbox. Move-only, and used by one thread at a time. Destroying it drops
// nothing that was sent, and a later outbox to the same mailbox goes on behind that. It also ends the
// callbacks and waits for a running one, except from inside it. A message is copied before send returns,
// apart from its Buffers above 32 KiB, which are shared. One over Config::max_message_bytes throws too_large
// and leaves the outbox as it was.
template <class T>
class Outbox {
 public:
  Outbox() = default;
  explicit Outbox(std::shared_ptr<detail::OutboxCore> core) : core_(std::move(core)) {}  // for the runtime

  // Waits while full, and throws why_closed() once closed. In a message or request handler it takes the
  // message anyway, even past max_bytes, and pauses the sender being handled until there is room, so
  // back-pressure travels up a chain. Handlers that form a cycle, or send much for one message, use try_send.
  [[gnu::always_inline]] void send(const T& message) { (void)put(message, detail::WhenFull::wait); }
  // Never waits. After `closed`, why_closed() has the cause.
  [[nodiscard, gnu::always_inline]] SendResult try_send(const T& message) {
    return put(message, detail::WhenFull::report);
  }
  // These two take over a string or vector above 32 KiB instead of copying it. After `full` it is as it was.
  void send(T&& message) requires detail::CanBeTakenOver<T> {
    (void)put_moved(message, detail::WhenFull::wait);
  }
  [[nodiscard]] SendResult try_send(T&& message) requires detail::CanBeTakenOver<T> {
    return put_moved(message, detail::WhenFull::report);
  }
  // As send and try_send, for std::string and std::string_view: fill(std::span<std::byte>) writes the `size`
  // bytes where they will be sent from. They hold zeros, or what this outbox has sent before. It runs at most
  // once, on this thread, and must not use this outbox or wait for the runtime. If it throws, nothing is
  // sent.
  template <class Fill>
  void send_in_place(std::size_t size, Fill&& fill) {
    (void)put_in_place(size, fill, detail::WhenFull::wait);
  }
  template <class Fill>
  [[nodiscard]] SendResult try_send_in_place(std::size_t size, Fill&& fill) {
    return put_in_place(size, fill, detail::WhenFull::report);
  }

  // Waits until everything sent is confirmed. Throws timed_out, or error() if that can no longer happen.
  void flush(Timeout timeout = forever) {
    if (!core_) throw Error(detail::empty_handle_error());
    core_->flush(timeout);
  }

  // These five are safe from any thread and never wait.
  // Closes it with `cancelled`, and drops what the mailbox has not accepted yet. error() says when that is
  // done.
  void cancel() {
    if (core_ && !core_->inherited()) core_->cancel();
  }
  std::uint64_t sent() const { return core_ ? core_->producer.published.load(std::memory_order_acquire) : 0; }
  // At least these were accepted by the mailbox; not that they were read.
  std::uint64_t confirmed() const { return core_ ? core_->confirmed() : 0; }
  // Why it takes no more messages. Those that it has may still be on their way.
  std::optional<Error> why_closed() const {
    return core_ ? core_->why_closed() : detail::empty_handle_error();
  }
  // Why the outbox has closed: set only once confirmed() is final, and the Buffers sent are yours again.
  std::optional<Error> error() const { return core_ ? core_->error() : detail::empty_handle_error(); }

  // Each replaces the earlier callback, and runs on a progress thread.
  // After each `full`, once there is room or the outbox has closed.
  void on_writable(detail::PlainFunction<> callback) {
    if (core_) core_->on_writable(std::move(callback));
  }
  // After confirmed() advances, and once when the outbox closes.
  void on_confirmed(detail::PlainFunction<std::uint64_t> callback) {
    if (core_) core_->on_confirmed(std::move(callback));
  }

 private:
  friend detail::Inner;

  static constexpr std::size_t kPrefix = detail::stride_of<T> == 0 ? sizeof(detail::LengthPrefix) : 0;

  [[gnu::always_inline]] SendResult put(const T& message, detail::WhenFull when_full) {
    const detail::Measure size = detail::measure(message);
    detail::OutboxCore* core = core_.get();
    if (!takes_inline(core, size)) [[unlikely]]
      return put_slowly(message, when_full);

    detail::Encoder out = begin(*core, size.body);
    detail::encode_message(message, size.body, out);
    return core->producer.publish(out.cursor) ? core->attend(when_full) : SendResult::sent;
  }

  [[gnu::always_inline]] SendResult put_moved(T& message, detail::WhenFull when_full) {
    if (detail::measure(message).body > detail::kMaxEagerBytes) [[unlikely]]
      return submit(detail::erase_moved(message), when_full);
    return put(message, when_full);
  }

  template <class Fill>
  SendResult put_in_place(std::size_t size, Fill& fill, detail::WhenFull when_full) {
    static_assert(detail::form_of<T>() == detail::Form::string || detail::form_of<T>() == detail::Form::view,
                  "send_in_place is for an Outbox of std::string or std::string_view");
    detail::refuse_lazy_coroutine<Fill, std::span<std::byte>>();
    detail::OutboxCore* core = core_.get();
    if (!takes_inline(core, {size})) [[unlikely]] {
      const auto write = [&fill](std::span<std::byte> room) {
        detail::Encoder out{room.data()};
        detail::fill_or_clear(out, room.size(), fill);
      };
      return submit(detail::erase_fill(&write, size), when_full);
    }
    detail::Encoder out = begin(*core, size);
    detail::fill_or_clear(out, size, fill);
    return core->producer.publish(out.cursor) ? core->attend(when_full) : SendResult::sent;
  }

  [[gnu::always_inline]] static bool takes_inline(detail::OutboxCore* core, const detail::Measure& size) {
    return core != nullptr && (kPrefix == 0 || size.total() <= core->producer.max_inline_bytes) &&
           core->producer.try_begin(kPrefix + size.body);
  }

  [[gnu::always_inline]] static detail::Encoder begin(detail::OutboxCore& core, std::size_t body_bytes) {
    if (kPrefix + body_bytes >= detail::OutboxCore::kLongBytes) core.expect_more_of(kPrefix + body_bytes);
    detail::Encoder out{core.producer.cursor};
    const detail::LengthPrefix prefix{static_cast<std::uint16_t>(body_bytes)};
    out.put(&prefix, kPrefix);
    return out;
  }

  [[gnu::noinline]] SendResult put_slowly(const T& message, detail::WhenFull when_full) {
    return submit(detail::erase_type(message, detail::measure(message)), when_full);
  }

  SendResult submit(const detail::ErasedValue& value, detail::WhenFull when_full) {
    if (core_) return core_->submit(value, when_full);
    if (when_full == detail::WhenFull::wait) throw Error(detail::empty_handle_error());
    return SendResult::closed;
  }

  detail::Owner<detail::OutboxCore> core_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

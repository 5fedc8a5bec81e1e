#pragma once
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

#include "verbline/config.hpp"
#include "verbline/detail/encoding.hpp"
#include "verbline/detail/owner.hpp"

namespace verbline::inline VERBLINE_ABI {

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

  std::byte* cursor = nullptr;
  std::byte* limit = nullptr;  // up to here the sender writes without asking
  std::uint64_t count = 0;
  std::size_t max_inline_bytes = 0;
  std::atomic<std::uint8_t> attention{kIdle};
  alignas(kCacheLine) std::atomic<std::uint64_t> published{0};

  bool has_room(std::size_t bytes) const {
    return bytes <= static_cast<std::size_t>(limit - cursor) &&
           (attention.load(std::memory_order_relaxed) & kRefusing) == 0;
  }
  // True if the runtime must be told. The fence that this needs is made by the progress thread, for both.
  bool publish(std::byte* end) {
    cursor = end;
    published.store(++count, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return attention.load(std::memory_order_relaxed) != 0;
  }
};

enum class WhenFull : std::uint8_t { wait, report };

class VERBLINE_API OutboxCore : public Core {
 public:
  ProducerCursor producer;

  virtual SendResult submit(const ErasedValue&, WhenFull) = 0;
  virtual SendResult attend(WhenFull) = 0;  // after ProducerCursor::publish() asked for it
  virtual void flush(Duration timeout) = 0;
  virtual std::uint64_t confirmed() const = 0;
  virtual std::optional<Error> error() const = 0;
  virtual std::optional<Error> why_closed() const = 0;
  virtual void on_writable(std::function<void()>) = 0;
  virtual void on_confirmed(std::function<void(std::uint64_t)>) = 0;
};

}  // namespace detail

// One sending end of a remote mailbox. Move-only, and used by one thread at a time. Destroying it drops
// nothing that was sent; it ends the callbacks and waits for a running one, except from inside it. A message
// is copied before send returns, apart from its Buffers above 32 KiB, which are shared. One over
// Config::max_message_bytes throws too_large and leaves the outbox as it was.
template <class T>
class Outbox {
 public:
  Outbox() = default;
  explicit Outbox(std::shared_ptr<detail::OutboxCore> core) : core_(std::move(core)) {}  // for the runtime

  // Waits while full, and throws why_closed() once closed. In a message or request handler it takes the
  // message anyway, even past max_bytes, and pauses the sender being handled until there is room, so
  // back-pressure travels up a chain. Handlers that form a cycle, or send much for one message, use try_send.
  void send(const T& message) { (void)put(message, detail::WhenFull::wait); }
  // Never waits. After `closed`, why_closed() has the cause.
  [[nodiscard]] SendResult try_send(const T& message) { return put(message, detail::WhenFull::report); }
  // Waits until everything sent is confirmed. Throws timed_out, or error() if that can no longer happen.
  void flush(Duration timeout = forever) {
    if (!core_) throw Error(detail::empty_handle_error());
    core_->flush(timeout);
  }

  // These four are safe from any thread and never wait.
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
  void on_writable(std::function<void()> callback) {
    if (core_) core_->on_writable(std::move(callback));
  }
  // After confirmed() advances, and once when the outbox closes.
  void on_confirmed(std::function<void(std::uint64_t)> callback) {
    if (core_) core_->on_confirmed(std::move(callback));
  }

 private:
  [[gnu::always_inline]] SendResult put(const T& message, detail::WhenFull when_full) {
    constexpr std::size_t kPrefix = detail::stride_of<T> == 0 ? sizeof(std::uint32_t) : 0;
    const detail::Measure size = detail::measure(message);
    detail::OutboxCore* core = core_.get();
    if (core == nullptr || (kPrefix != 0 && size.total() > core->producer.max_inline_bytes) ||
        !core->producer.has_room(kPrefix + size.body)) [[unlikely]] {
      return put_slowly(message, when_full);
    }
    detail::Encoder out{core->producer.cursor};
    const auto length = static_cast<std::uint32_t>(size.body);
    out.put(&length, kPrefix);
    detail::encode_message(message, size.body, out);
    if (core->producer.publish(out.cursor)) [[unlikely]]
      return core->attend(when_full);
    return SendResult::sent;
  }

  [[gnu::noinline]] SendResult put_slowly(const T& message, detail::WhenFull when_full) {
    if (core_) return core_->submit(detail::erase_type(message, detail::measure(message)), when_full);
    if (when_full == detail::WhenFull::wait) throw Error(detail::empty_handle_error());
    return SendResult::closed;
  }

  detail::Owner<detail::OutboxCore> core_;
};

}  // namespace verbline

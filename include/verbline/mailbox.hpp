#pragma once
#include <functional>
#include <optional>

#include "verbline/detail/callback.hpp"
#include "verbline/detail/encoding/message_batch.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

struct MailboxOptions {
  static constexpr std::nullopt_t growing_window = std::nullopt;  // a name for leaving window_bytes unset

  // Fixes each sender's window, from 1 byte to 1 GiB. If it is unset, a window has 256 KiB, and grows within
  // max_bytes as far as the path needs, while the mailbox keeps up.
  std::optional<std::size_t> window_bytes{};
  std::size_t max_bytes = 64 << 20;  // for all senders together, also those that have gone
  bool concurrent = false;           // a handler may run on several progress threads at once
  // Where a Buffer above 32 KiB lands: at least that many bytes. None, or an empty Buffer: the pool.
  // It runs on a progress thread.
  detail::AnyFunction<Buffer(std::size_t)> allocate{};
  // Asked once for each outbox, caller or stream, on a progress thread. False, or an exception: it gets
  // `refused`.
  detail::AnyFunction<bool(const Endpoint&)> admit{};
  // From 1 to 1,024: the handler runs on so many threads of its own, and may block. Calls and streams then
  // overlap. So do messages from different peers, and with `concurrent` also those of one peer.
  unsigned workers = 0;
};

namespace detail {

// With `one_without_codec` and `all_in_place` the consumer never waits, so it may run inside a loop.
enum class Take : std::uint8_t { one, one_without_codec, all, all_in_place };

class VERBLINE_API MailboxCore : public Core {
 public:
  virtual std::size_t take(Take, Duration timeout, Consumer) = 0;
  virtual SharedError why_empty() const = 0;
  virtual void close() = 0;
  virtual bool ready() const = 0;  // it has a message, or is closed
  virtual void on_readable(PlainFunction<>) = 0;
  virtual std::shared_ptr<Alarm> make_alarm() = 0;
};

template <class T>
Message<T> receive_from(MailboxCore& core, Duration timeout) {
  Message<T> received;
  const auto keep = [&received](Message<T>& message) {
    try {
      received = std::move(message);
    } catch (const std::bad_alloc&) {  // for the bytes behind its views
      received = Message<T>(no_memory_error(), message.sender());
    }
  };
  constexpr Take kOne = holds<Form::codec, T>() ? Take::one : Take::one_without_codec;
  if (core.take(kOne, timeout, [&keep](MessageBatch& batch) { visit_messages<T>(batch, keep); }) == 0)
    received = Message<T>(core.why_empty());
  return received;
}

class VERBLINE_API RegistrationCore : public Core {
 public:
  virtual void set_paused(bool) = 0;
};

}  // namespace detail

// A named, typed queue with many senders. Move-only and thread-safe; destroying it closes it, and a warning
// counts the messages that were left unread.
template <class T>
class Mailbox {
 public:
  Mailbox() = default;
  explicit Mailbox(std::shared_ptr<detail::MailboxCore> core) : core_(std::move(core)) {}  // for the runtime

  // Waits for a message. Without one, error() is timed_out, or closed once the mailbox is closed and empty.
  Message<T> receive(Timeout timeout = forever) {
    return core_ ? detail::receive_from<T>(*core_.get(), timeout) : Message<T>();
  }
  Message<T> try_receive() { return receive(Duration::zero()); }

  // Hands everything that waits to visit(Message<T>&) on this thread, waiting up to `timeout` for the first,
  // and returns how many. The fast way. If visit throws, the messages after that one stay in the mailbox.
  template <class Visit>
  std::size_t drain(Visit&& visit, Timeout timeout = {}) {
    return visit_all(detail::Take::all, visit, timeout);
  }
  // As drain, but what arrives while this thread waits may be visited where it lies, which saves a copy. So
  // visit holds up other endpoints, and a call in it that would wait may throw would_deadlock. A send throws
  // that only where it would in drain. During an in-place visit it takes the message, as in a handler.
  template <class Visit>
  std::size_t drain_in_place(Visit&& visit, Timeout timeout = {}) {
    return visit_all(detail::Take::all_in_place, visit, timeout);
  }

  // Runs on a progress thread once there is a message or the mailbox has closed; and again after each receive
  // or drain that left it empty. It replaces the earlier callback.
  void on_readable(detail::PlainFunction<> callback) {
    if (core_) core_->on_readable(std::move(callback));
  }

  // Frees the name and fails its senders with mailbox_closed. What it had accepted can still be received.
  // Never waits.
  void close() {
    if (core_ && !core_->inherited()) core_->close();
  }

 private:
  friend detail::Inner;

  template <class Visit>
  std::size_t visit_all(detail::Take how, Visit& visit, Timeout timeout) {
    if (!core_) return 0;
    return core_->take(how, timeout,
                       [&visit](detail::MessageBatch& batch) { detail::visit_messages<T>(batch, visit); });
  }

  detail::Owner<detail::MailboxCore> core_;
};

// Keeps a callback in place. Move-only and thread-safe. Destroying it takes no more messages, runs those that
// wait for the handler, and returns once no callback is running. If it is paused, or is destroyed from inside
// its own callback, the messages that wait are dropped and a warning counts them.
class [[nodiscard]] Registration {
 public:
  Registration() = default;
  explicit Registration(std::shared_ptr<detail::RegistrationCore> core)  // for the runtime
      : core_(std::move(core)) {}

  // Messages wait, and senders feel back-pressure. Neither call waits, so a handler may still be running.
  // They apply only to handlers of messages, calls and streams.
  void pause() {
    if (core_ && !core_->inherited()) core_->set_paused(true);
  }
  void resume() {
    if (core_ && !core_->inherited()) core_->set_paused(false);
  }

 private:
  detail::Owner<detail::RegistrationCore> core_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

#pragma once
#include "verbline/stream.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

// What happens to a subscriber that counts as slow.
enum class WhenSlow {
  disconnect,  // its subscription ends with too_slow, after all that it was sent
  wait,        // publish waits for it, however long that takes
  skip,        // it jumps ahead, and Message::missed() says by how many messages
};

struct TopicOptions {
  WhenSlow when_slow = WhenSlow::disconnect;
  // How far a subscriber may fall behind, not counting what is already on its way. Once one is so far behind,
  // the topic is full until all are within half of that, or count as slow.
  std::size_t max_bytes = 64 << 20;
  // A new subscriber first gets so many earlier messages. Those that do not fit in max_bytes count as missed.
  std::size_t history = 0;
  detail::AnyFunction<bool(const Endpoint&)> admit{};  // as in MailboxOptions
  // A subscriber counts as slow if it keeps the topic full for so long, or has read nothing for so long when
  // the topic fills. So does one that keeps other subscribers waiting for this time and a tenth of all time
  // besides.
  Timeout patience = std::chrono::seconds(1);
};

namespace detail {

class VERBLINE_API TopicCore : public SenderCore {
 public:
  virtual std::size_t subscribers() const = 0;
};

class VERBLINE_API SubscriptionCore : public Core {
 public:
  virtual std::shared_ptr<MailboxCore> inbox() const = 0;
  virtual bool is_subscribed() const = 0;  // throws why it never will be
  virtual void wait_subscribed(Duration timeout) = 0;
  virtual std::shared_ptr<Alarm> make_alarm() = 0;  // for is_subscribed()
};

}  // namespace detail

// Sends each message to all its subscribers, once and in order. Move-only and thread-safe. After it is
// destroyed, they get what was published and then `closed`.
//
// A message is encoded and stored once. Its Buffers above 32 KiB are shared, so leave them unchanged until
// the topic has let go of them, which Buffer::slice can report. One over Config::max_message_bytes throws
// too_large.
template <class T>
class Topic {
 public:
  Topic() = default;
  explicit Topic(std::shared_ptr<detail::TopicCore> core) : core_(std::move(core)) {}  // for the runtime

  // Waits while the topic is full, and throws `closed` after a shutdown. In a callback it takes the message
  // anyway, and a handler's sender is paused. With WhenSlow::wait, other callbacks get would_deadlock
  // instead.
  void publish(const T& message) {
    if (!core_) throw Error(detail::empty_handle_error());
    (void)core_->submit(detail::erase_type(message, detail::measure(message)), detail::WhenFull::wait);
  }
  // Never waits.
  [[nodiscard]] SendResult try_publish(const T& message) {
    if (!core_) return SendResult::closed;
    return core_->submit(detail::erase_type(message, detail::measure(message)), detail::WhenFull::report);
  }
  // Runs on a progress thread after each `full`, once there is room. It replaces the earlier callback.
  void on_writable(detail::PlainFunction<> callback) {
    if (core_) core_->on_writable(std::move(callback));
  }
  std::size_t subscribers() const { return core_ ? core_->subscribers() : 0; }  // never waits

 private:
  friend detail::Inner;
  detail::Owner<detail::TopicCore> core_;
};

// The messages of one peer's topic. Move-only and thread-safe, and destroying it unsubscribes.
template <class T>
class Subscription {
 public:
  Subscription() = default;
  explicit Subscription(std::shared_ptr<detail::SubscriptionCore> core)  // for the runtime
      : in_(core ? core->inbox() : nullptr), core_(std::move(core)) {}

  // Once it has returned, every message that is published arrives, or its absence is reported. Throws
  // timed_out, or why the peer has not taken the subscription.
  void wait_subscribed(Timeout timeout = forever) {
    if (!core_) throw Error(detail::empty_handle_error());
    core_->wait_subscribed(timeout);
  }

  // As those of a Mailbox. Without a value, error() is timed_out while more may come, and `closed` once the
  // Topic is gone and all its messages were received. Any other error, such as too_slow, says why the rest is
  // missing.
  Message<T> receive(Timeout timeout = forever) { return in_.receive(timeout); }
  Message<T> try_receive() { return in_.try_receive(); }
  template <class Visit>
  std::size_t drain(Visit&& visit, Timeout timeout = {}) {
    return in_.drain(std::forward<Visit>(visit), timeout);
  }
  void on_readable(detail::PlainFunction<> callback) { in_.on_readable(std::move(callback)); }

 private:
  friend detail::Inner;
  Mailbox<T> in_;
  detail::Owner<detail::SubscriptionCore> core_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

#pragma once
#include <stop_token>
#include "verbline/mailbox.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

class VERBLINE_API StreamCore : public Interface {
 public:
  virtual std::shared_ptr<OutboxCore> outbox() const = 0;
  virtual std::shared_ptr<MailboxCore> inbox() const = 0;
  virtual void finish() = 0;
  virtual void fail(std::string_view reason) = 0;
  virtual void cancel() = 0;
  virtual std::stop_token stop_token() = 0;

  Metadata metadata;
  Endpoint peer;
};

}  // namespace detail

// One two-way exchange: ordered, exactly once and flow-controlled in each direction. Move-only. One thread at
// a time may send, finish or fail, and any may receive. Its callbacks run on its endpoint's progress thread.
// Destroying it cancels it, unless it has finished or failed. Then what was sent is still delivered.
template <class Out, class In>
class Stream {
 public:
  Stream() = default;
  explicit Stream(std::shared_ptr<detail::StreamCore> core) : core_(std::move(core)) {  // for the runtime
    if (!core_) return;
    out_ = Outbox<Out>(core_->outbox());
    in_ = Mailbox<In>(core_->inbox());
  }

  // As those of an Outbox.
  void send(const Out& message) { out_.send(message); }
  [[nodiscard]] SendResult try_send(const Out& message) { return out_.try_send(message); }
  void send(Out&& message) requires detail::CanBeTakenOver<Out> { out_.send(std::move(message)); }
  [[nodiscard]] SendResult try_send(Out&& message) requires detail::CanBeTakenOver<Out> {
    return out_.try_send(std::move(message));
  }
  void flush(Timeout timeout = forever) { out_.flush(timeout); }
  std::optional<Error> why_closed() const { return out_.why_closed(); }
  void on_writable(detail::PlainFunction<> callback) { out_.on_writable(std::move(callback)); }

  // Neither waits. The peer receives all that was sent before it learns of either.
  void finish() {  // the other direction goes on
    if (core_) core_->finish();
  }
  // Ends both directions. The peer gets remote_error, with the first 1,024 bytes of the reason: after a
  // finish(), only when it sends.
  void fail(std::string_view reason) {
    if (core_) core_->fail(reason);
  }

  // Safe from any thread, and never waits. Ends both directions now with `cancelled`, and drops what has not
  // been delivered.
  void cancel() {
    if (core_) core_->cancel();
  }
  // Safe from any thread. It stops, on a progress thread, when the peer has cancelled, failed or gone.
  std::stop_token stop_token() const { return core_ ? core_->stop_token() : std::stop_token(); }

  // As those of a Mailbox. Without a value, error() is timed_out; `closed` after the peer's finish(), and for
  // no other end; or else why the stream broke.
  Message<In> receive(Timeout timeout = forever) { return in_.receive(timeout); }
  Message<In> try_receive() { return in_.try_receive(); }
  void on_readable(detail::PlainFunction<> callback) { in_.on_readable(std::move(callback)); }

  // Safe from any thread. The metadata is the opener's, on both sides.
  const Metadata& metadata() const { return core_ ? core_->metadata : detail::no_metadata(); }
  Endpoint peer() const { return core_ ? core_->peer : Endpoint(); }

 private:
  friend detail::Inner;

  std::shared_ptr<detail::StreamCore> core_;
  Outbox<Out> out_;
  Mailbox<In> in_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

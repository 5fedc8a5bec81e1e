#pragma once
#include "runtime/channel/sending/outbox_state.hpp"
#include "runtime/mailbox/queue_mailbox.hpp"
#include "runtime/wire/channel_records.hpp"
#include "verbline/stream.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Stream: an outbox and a mailbox of its own, and how the application ended it. Thread-safe.
class StreamState final : public StreamCore, public std::enable_shared_from_this<StreamState> {
 public:
  static constexpr std::size_t kDefaultWindow = 64 << 10;
  static constexpr std::size_t kMostHeld = 1 << 20;  // of large messages, unless a window is wider

  StreamState(Loop&, Endpoint, std::shared_ptr<QueueArena>, std::string_view noun, const std::string& name,
              std::uint32_t out_stride, std::uint32_t in_stride, MailboxOptions);

  std::shared_ptr<OutboxCore> outbox() const override { return out; }
  std::shared_ptr<MailboxCore> inbox() const override { return in; }
  void finish() override;
  void fail(std::string_view reason) override;
  void cancel() override;
  std::stop_token stop_token() override;

  // What the peer is told after the last message, and when its messages are no longer taken.
  FinishRecord farewell(const Error& why_sealed) const;
  ClosedRecord why_not_reading() const;
  std::optional<std::string> failure() const;
  void note_peer_gone() noexcept;                   // on the loop, or before there is a handle
  void end_receiving(const Error& cause) noexcept;  // as broken

  bool is_opener = false;
  bool was_turned_down = false;  // by its own endpoint, so the peer never hears of it
  const std::string title;       // what its errors call it
  const std::shared_ptr<OutboxState> out;
  const std::shared_ptr<QueueMailbox> in;

 private:
  void end_sending(const Error& why);
  SharedError receive_error(const Error& cause) const noexcept;

  mutable std::mutex mutex_;
  bool finished_ = false;
  std::optional<std::string> failure_;
  bool peer_gone_ = false;
  std::stop_source stop_{std::nostopstate};  // until a token is asked for
  Callback stop_due_{[this] { stop_.request_stop(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include "runtime/mailbox/queue_mailbox.hpp"
#include "runtime/outbox/outbox_state.hpp"
#include "runtime/wire/service_records.hpp"
#include "verbline/stream.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// Behind Stream: an outbox and a mailbox of its own, and how the application ended it. Thread-safe.
class StreamState final : public StreamCore {
 public:
  static constexpr std::size_t kDefaultWindow = 64 << 10;
  static constexpr std::size_t kMostHeld = 1 << 20;  // in each direction, unless a window is wider

  StreamState(Loop&, Endpoint, const std::string& name, std::uint32_t out_stride, std::uint32_t in_stride,
              MailboxOptions, Metadata);

  std::shared_ptr<OutboxCore> outbox() const override { return out; }
  std::shared_ptr<MailboxCore> inbox() const override { return in; }
  void finish() override;
  void fail(std::string_view reason) override;

  // What the peer is told after the last message, and when its messages are no longer taken.
  FinishRecord farewell(const Error& why_sealed) const;
  std::optional<std::string> failure() const;
  void end_receiving(const Error& cause) noexcept;  // as broken
  void turn_down(const Error& why) {
    out->end(why);
    end_receiving(why);
  }

  const std::string title;
  const std::shared_ptr<OutboxState> out;
  const std::shared_ptr<QueueMailbox> in;

 private:
  void end_sending(const Error& why);

  mutable std::mutex mutex_;
  bool finished_ = false;
  std::optional<std::string> failure_;
};

}  // namespace verbline::detail

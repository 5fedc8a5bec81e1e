#pragma once
#include <optional>

#include "runtime/mailbox/caller_state.hpp"
#include "runtime/mailbox/receive_stream.hpp"
#include "runtime/mailbox/send_stream.hpp"

namespace verbline::detail {

// What an outbox or caller asks its endpoint for.
struct ChannelRequest {
  std::string mailbox;
  ChannelType type;
  std::shared_ptr<OutboxState> outbox;
  std::shared_ptr<CallerState> calls{};  // for a caller

  void turn_down(const Error& why) const {
    outbox->end(why);
    if (calls) calls->fail_from(0, 0, why);
  }
};

// A channel that this side opened: open, then accept or closed, then end, then released.
class OpenedChannel : Immovable {
 public:
  // `changed` is scheduled when it has become settled().
  OpenedChannel(ChannelContext&, std::uint32_t number, ChannelRequest, Job& changed);
  ~OpenedChannel();

  void open();  // once the peer's terms are known
  void on_accept(const AcceptRecord&);
  void on_closed(const ClosedRecord&);
  bool end_sent() const { return end_sent_; }
  SendStream& stream() { return stream_; }
  ReceiveStream* replies() { return replies_ ? &*replies_ : nullptr; }

  // For the endpoint's close.
  void finish(const Error& why) { stream_.finish(why); }
  void give_up_calls(const Error& why);
  bool settled() const;
  // The endpoint has ended, or the channel cannot open.
  void end(const Error& why) noexcept;

 private:
  void review();
  void warn_of(const Error& why) const noexcept;

  ChannelContext& context_;
  const std::uint32_t number_;
  const ChannelRequest order_;
  Job& changed_;
  Job review_;
  Timer deadlines_;
  SendStream stream_;
  std::optional<ReceiveStream> replies_;
  bool opened_ = false;
  bool accepted_ = false;
  bool end_sent_ = false;
  bool gave_up_calls_ = false;
};

}  // namespace verbline::detail

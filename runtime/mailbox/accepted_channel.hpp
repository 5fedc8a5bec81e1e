#pragma once
#include <optional>

#include "runtime/mailbox/receive_stream.hpp"
#include "runtime/mailbox/send_stream.hpp"
#include "runtime/mailbox/service.hpp"

namespace verbline::detail {

// A channel that the peer opened: it waits for its mailbox, is accepted or closed, and is released after the
// peer's end once its messages have been taken.
class AcceptedChannel : Immovable {
 public:
  // `changed` is scheduled when it has become settled(). `on_released` may destroy it.
  AcceptedChannel(ChannelContext&, std::uint32_t number, OpenRecord, Job& changed, Task on_released);
  ~AcceptedChannel();

  void find_mailbox();
  void on_end();
  ReceiveStream* stream() { return stream_ ? &*stream_ : nullptr; }
  SendStream* replies() { return replies_ ? &*replies_ : nullptr; }
  bool closed() const { return closed_sent_; }

  // For the endpoint's close. Only a service has anything to do: it takes no more requests, and sends the
  // replies that it owes, or with `give_up` those that it has.
  void finish(bool give_up);
  bool settled() const { return !replies_ || replies_->ended() || replies_->settled(); }
  void end(const Error& why) noexcept;

 private:
  void accept(std::shared_ptr<MailboxState>);
  void refuse(ClosedRecord);
  void refuse_mistake(Errc, const std::string& reason);
  void warn_of(Errc, const std::string& reason) const;
  std::string no_mailbox(std::string_view when) const;
  void stop_waiting();
  void review();

  ChannelContext& context_;
  const std::uint32_t number_;
  const OpenRecord request_;
  Job& changed_;
  Task on_released_;
  Job review_;
  Timer patience_;
  RemoteWaker mailbox_added_;
  std::shared_ptr<ServiceSender> service_;
  std::optional<ReceiveStream> stream_;
  std::optional<SendStream> replies_;
  bool waiting_ = true;
  bool closed_sent_ = false;
  bool ended_ = false;
  bool finishing_ = false;
  bool giving_up_ = false;
};

}  // namespace verbline::detail

#pragma once
#include "runtime/channel/channel_context.hpp"
#include "runtime/channel/receiving/directory.hpp"
#include "runtime/wire/evolution.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Channel;

// Finds the mailbox that an open record names, waiting for it if need be, and checks that the peer may use
// it. Unless it is stopped, it then has its channel accept or refuse. It belongs to one loop.
class MailboxSearch : Immovable {
 public:
  MailboxSearch(Channel&, OpenRecord);
  ~MailboxSearch() { stop(); }

  void start();
  void stop();
  void warn_if_unanswered() const noexcept;  // as the session ends

 private:
  void on_admit_due();
  void check_type(MailboxState&);
  void refuse(Errc, const std::string& reason);
  void warn_of(Errc, const std::string& reason) const;
  std::string no_mailbox(std::string_view when) const;
  void on_no_mailbox();

  Channel& channel_;
  const ChannelContext& context_;
  OpenRecord request_;
  bool stopped_ = false;
  std::uint64_t ticket_ = 0;
  std::shared_ptr<MailboxState> found_;  // while it has yet to be asked
  Timer patience_{context_.links.guarded([this] { on_no_mailbox(); })};
  RemoteWaker mailbox_added_{context_.loop, context_.links.guarded([this] { start(); })};
  Callback admit_due_{context_.links.guarded([this] { on_admit_due(); })};
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include "runtime/channel/channel_context.hpp"
#include "runtime/mailbox/directory.hpp"
#include "runtime/wire/evolution.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Finds the mailbox that an open record names, waiting for it if need be, and checks that the peer may use
// it. It belongs to one loop.
class MailboxSearch : Immovable {
 public:
  // Exactly one of these follows start(), unless stop() comes first.
  class Outcome : public Interface {
   public:
    virtual void on_found(MailboxState&, TypeMatch) = 0;
    virtual void on_refused(Errc, const std::string& reason) = 0;
  };

  MailboxSearch(const ChannelContext& context, Outcome& outcome, OpenRecord its_request,
                std::shared_ptr<const Shapes> shapes, bool for_stream)
      : request(std::move(its_request)),
        context_(context),
        outcome_(outcome),
        shapes_(std::move(shapes)),
        for_stream_(for_stream) {}
  ~MailboxSearch() { stop(); }

  void start();
  void stop();
  void warn_if_unanswered() const noexcept;  // as the session ends

  const OpenRecord request;

 private:
  void on_admit_due();
  void check_type(MailboxState&);
  void refuse(Errc, const std::string& reason);
  void warn_of(Errc, const std::string& reason) const;
  std::string no_mailbox(std::string_view when) const;
  void on_no_mailbox();

  const ChannelContext& context_;
  Outcome& outcome_;
  std::shared_ptr<const Shapes> shapes_;
  const bool for_stream_;
  bool stopped_ = false;
  std::uint64_t ticket_ = 0;
  std::shared_ptr<MailboxState> found_;  // while it has yet to be asked
  Timer patience_{context_.link.guarded([this] { on_no_mailbox(); })};
  RemoteWaker mailbox_added_{context_.loop, context_.link.guarded([this] { start(); })};
  Callback admit_due_{context_.link.guarded([this] { on_admit_due(); })};
};

}  // namespace verbline::VERBLINE_ABI::detail

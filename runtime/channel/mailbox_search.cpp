#include "runtime/channel/mailbox_search.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/channel/channel.hpp"

namespace verbline::VERBLINE_ABI::detail {

MailboxSearch::MailboxSearch(Channel& channel, OpenRecord request)
    : channel_(channel), context_(channel.context), request_(std::move(request)) {}

void MailboxSearch::start() {
  if (stopped_ || found_) return;
  const auto mailbox = context_.directory.find_or_wait(request_.mailbox, ticket_, mailbox_added_.waker());
  if (!mailbox && context_.loop.context().shutting_down) return refuse(Errc::mailbox_closed, kShuttingDown);
  if (!mailbox) {
    VERBLINE_PROBE("channel.waits_for_mailbox");
    return context_.loop.start_no_later_than(patience_, after(context_.loop.exact_now(), request_.patience));
  }
  if (!mailbox->spec().options.admit) return check_type(*mailbox);
  patience_.cancel();
  found_ = mailbox;
  context_.loop.defer(admit_due_);
}

void MailboxSearch::stop() {
  if (std::exchange(stopped_, true)) return;
  context_.directory.stop_waiting(request_.mailbox, ticket_);
  patience_.cancel();
  admit_due_.unlink();
  found_.reset();
}

// Before the type is checked, since that verdict would tell a stranger about it.
void MailboxSearch::on_admit_due() {
  const std::shared_ptr<MailboxState> mailbox = std::move(found_);
  if (mailbox->admits(context_.endpoint)) return check_type(*mailbox);
  if (mailbox->closed()) return start();
  refuse(Errc::refused,
         fmt::format("{} of {} did not admit this peer", mailbox->name_of_admit(), quote(request_.mailbox)));
}

void MailboxSearch::check_type(MailboxState& mailbox) {
  const ChannelType& type = mailbox.spec().type;
  TypeMatch match = match_type(type, request_);
  if (!match.mismatch.empty()) {
    return refuse(Errc::type_mismatch,
                  fmt::format("{}: mailbox {} takes {}, not {}", match.mismatch, quote(request_.mailbox),
                              type.signature.substr(0, kMaxSignatureBytes), request_.signature));
  }
  stop();
  channel_.on_found(mailbox, std::move(match), request_);
}

void MailboxSearch::on_no_mailbox() {
  VERBLINE_PROBE("channel.no_such_mailbox");
  if (request_.patience <= Duration::zero())
    return channel_.refuse(Errc::no_such_mailbox,
                           fmt::format("it does not serve {} now", quote(request_.mailbox)));
  refuse(Errc::no_such_mailbox, no_mailbox("within " + duration_text(request_.patience)));
}

std::string MailboxSearch::no_mailbox(std::string_view when) const {
  return fmt::format(
      "no mailbox {} appeared {}; check the name, and that its Mailbox or Registration is kept alive",
      quote(request_.mailbox), when);
}

void MailboxSearch::refuse(Errc errc, const std::string& reason) {
  stop();
  warn_of(errc, reason);
  channel_.refuse(errc, reason);
}

// Only our own log gets the names of other mailboxes, which the peer may have no right to know.
void MailboxSearch::warn_of(Errc errc, const std::string& reason) const {
  const std::string others =
      errc == Errc::no_such_mailbox ? context_.directory.names_like(request_.mailbox) : "";
  context_.loop.context().log.warn(fmt::format("{} {}", to_string(errc), request_.mailbox),
                                   "refused a sender at {}: {}{}", peer_place(context_.endpoint), reason,
                                   others.empty() ? "" : " (the nearest names are " + others + ")");
}

void MailboxSearch::warn_if_unanswered() const noexcept {
  if (!stopped_ && !found_ && request_.patience > Duration::zero())
    if_memory_allows([&] { warn_of(Errc::no_such_mailbox, no_mailbox("before the endpoint ended")); });
}

}  // namespace verbline::VERBLINE_ABI::detail

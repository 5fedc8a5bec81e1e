#include "runtime/endpoint/accepted_session.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::detail {

Rejection forgotten(const Hello& hello, const Context& context) {
  VERBLINE_PROBE("accept.unknown_endpoint");
  // A dialler that has heard nothing yet may simply try again.
  return {hello.resume ? Rejection::Reason::unknown_endpoint : Rejection::Reason::stale_epoch,
          context.instance};
}

AcceptedSession::AcceptedSession(EndpointTable& endpoints, Worker& worker, std::shared_ptr<EndpointCore> core,
                                 Transport& transport)
    : Session(endpoints, worker, std::move(core), false),
      transport_(transport),
      deadline_(guarded([this] { on_deadline(); })) {}

void AcceptedSession::start() {
  loop_.start(deadline_, after(loop_.now(), std::max(config_.connect_timeout, config_.link_timeout)));
}

void AcceptedSession::on_request(IncomingConnect incoming) {
  const Hello& hello = incoming.hello;
  if (hello.epoch <= newest_epoch_) {
    VERBLINE_PROBE("accept.stale_epoch");
    return incoming.request->reject(Rejection{Rejection::Reason::stale_epoch, context_.instance}.encode());
  }
  // Once it is overdue, to replace the link would be to fail.
  if (ending() || overdue_ || incoming.transport != &transport_ || (hello.resume && !established()) ||
      !driver_.log().can_resume_after(hello.last_received)) {
    return incoming.request->reject(forgotten(hello, context_).encode());
  }
  newest_epoch_ = hello.epoch;
  if (link() == nullptr) return accept(std::move(incoming));
  VERBLINE_PROBE("accept.replaces_link");
  waiting_ = std::move(incoming);
  lose_link({Cause::replaced, Errc::unreachable, "the peer dialled a new one"});
}

void AcceptedSession::accept(IncomingConnect incoming) {
  const Traits traits = transport_.traits();
  Answer answer;
  answer.sizes = established()
                     ? driver_.sizes()
                     : incoming.hello.sizes.shared_with({traits.frame_bytes, traits.wire_frame_bytes});
  try {
    driver_.equip(traits, incoming.request->domain(), answer.sizes);
  } catch (const Error& error) {
    VERBLINE_PROBE("accept.no_frames");
    context_.log.write(LogLevel::warning,
                       fmt::format("refused {}: {}", incoming.request->peer_text(), error.what()),
                       "no frames");
    incoming.request->reject(Rejection{Rejection::Reason::no_room, context_.instance, error.what()}.encode());
    newest_epoch_ = epoch_;
    if (!established()) drop_unseen();
    return;
  }
  if (!established()) features_ = incoming.hello.features & kOurFeatures;
  answer.features = features_;
  answer.offers = incoming.listener.offers;
  answer.list_digest = incoming.listener.list_digest;
  answer.id = incoming.hello.id;
  answer.epoch = incoming.hello.epoch;
  answer.last_received = driver_.last_received();
  answer.instance = context_.instance;
  context_.platform->fill_random(answer.nonce);
  std::string address = incoming.request->peer_text();
  // A first greeting may be as late as connect_timeout allows: the dialler may not be polling yet.
  const Duration patience =
      established() ? config_.link_timeout : std::max(config_.connect_timeout, config_.link_timeout);
  adopt(loop_.port(transport_)
            .accept(std::move(incoming.request), answer.encode(config_.secret), driver_.first_receives(),
                    *this),
        std::move(address), patience);
  begin_frames(answer.nonce, incoming.hello.last_received);
}

void AcceptedSession::on_link_gone(const Fault& fault, bool /*was_up*/) {
  if (overdue_) return fail(lost_error());
  if (waiting_) return accept(*std::exchange(waiting_, std::nullopt));
  newest_epoch_ = epoch_;
  if (established()) return;
  if (fault.cause == Cause::foreign_peer)
    context_.log.write(LogLevel::warning, fmt::format("dropped {}", fault.text), "bad greeting");
  drop_unseen();
}

void AcceptedSession::on_link_up() {
  epoch_ = newest_epoch_;
  if (!established()) deadline_.cancel();
}

// We may job an outage well before the dialler does, and so wait longer.
void AcceptedSession::on_outage_began(TimePoint since) {
  loop_.start(deadline_, after(after(after(since, config_.recovery_timeout),
                                     config_.heartbeat == forever ? Duration::zero() : config_.heartbeat),
                               config_.link_timeout));
}

void AcceptedSession::on_outage_over() {
  deadline_.cancel();
  overdue_ = false;
}

void AcceptedSession::on_deadline() {
  if (!established()) return drop_unseen();
  overdue_ = true;
  if (link_is_up()) {  // it has until it dies to carry something
    VERBLINE_PROBE("recovery.acceptor_deadline_on_live_link");
    return;
  }
  VERBLINE_PROBE("recovery.acceptor_gave_up");
  fail(lost_error());
}

void AcceptedSession::on_ending() noexcept {
  deadline_.cancel();
  if (waiting_)
    if_memory_allows([&] { waiting_->request->reject(forgotten(waiting_->hello, context_).encode()); });
  waiting_.reset();
}

}  // namespace verbline::detail

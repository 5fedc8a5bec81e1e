#include "runtime/mailbox/service_inlet.hpp"

#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"
#include "runtime/mailbox/calls.hpp"

namespace verbline::detail {
namespace {

Outlet::Spec reply_spec(const Destination& service) {
  Outlet::Spec spec{text("reply from ", quote(service.spec().name)), 0, kReplyHeadBytes};
  spec.never_full = true;
  return spec;
}

}  // namespace

ServiceInlet::ServiceInlet(Loop& its_loop, std::shared_ptr<Destination> service, Endpoint caller,
                           std::uint64_t peer_max_message_bytes)
    : Inlet(its_loop, std::move(service), std::move(caller)),
      replies_(std::make_shared<Outlet>(its_loop, reply_spec(destination()))),
      max_reply_bytes_(
          std::min<std::uint64_t>(its_loop.context().config.max_message_bytes, peer_max_message_bytes)),
      mutex_(its_loop.context()) {}

void ServiceInlet::prepare(Run& run, const Arrival& arrival) {
  run.responder = this;
  arrived_at_ = arrival.time;
  large_cost_ = arrival.large ? static_cast<std::uint32_t>(arrival.large->cost) : 0;
}

void ServiceInlet::on_handled(const Arrival& arrival) {
  if (arrival.large) destination().release_large(arrival.large->bytes);
}

bool ServiceInlet::begin(Decoder& request, const Run& run, Ticket& ticket) {
  ++started_;
  const std::size_t bytes = request.body.size() + (stride() == 0 ? kLengthBytes : 0);
  ticket.cost = run.large ? large_cost_ : static_cast<std::uint32_t>(run_cost(bytes, 1));
  Duration left{};
  if (!request.get(&ticket.call, sizeof ticket.call) || !request.get(&left, sizeof left) ||
      left <= Duration::zero()) {
    VERBLINE_PROBE("call.expired_request_skipped");
    finish(ticket);
    return false;
  }
  ticket.call &= (std::uint64_t{1} << kReplyErrcShift) - 1;
  ticket.deadline = after(arrived_at_, left).time_since_epoch();
  return true;
}

void ServiceInlet::reply(const Ticket& ticket, const Draft& draft) {
  if (draft.size.total() <= max_reply_bytes_) [[likely]]
    return answer(ticket, ticket.call, draft);
  fail(ticket, Errc::too_large,
       text("the reply has ", draft.size.total(),
            " bytes, and the smaller of the two sides' "
            "Config::max_message_bytes is ",
            max_reply_bytes_));
}

void ServiceInlet::fail(const Ticket& ticket, Errc errc, std::string_view reason) noexcept {
  loop().context().guard("failing a request", [&] {
    const std::string words(reason.substr(0, kMaxReasonBytes));
    answer(ticket, ticket.call | static_cast<std::uint64_t>(errc) << kReplyErrcShift,
           draft_of(words, measure(words)));
  });
}

void ServiceInlet::answer(const Ticket& ticket, std::uint64_t head, const Draft& draft) {
  {
    const std::lock_guard lock(mutex_);
    (void)replies_->put(std::as_bytes(std::span(&head, 1)), draft,
                        WhenFull::report);  // closed: the caller is gone
  }
  finish(ticket);
}

void ServiceInlet::finish(const Ticket& ticket) {
  refund(ticket.cost);
  const std::lock_guard lock(mutex_);
  ++answered_;
  if (!std::exchange(awaited_, false)) [[likely]]
    return;
  loop().post([self = std::static_pointer_cast<ServiceInlet>(shared_from_this())] {
    if (self->review_ != nullptr) self->loop().schedule(*self->review_);
  });
}

bool ServiceInlet::all_answered(Job& review) {
  review_ = &review;
  const std::lock_guard lock(mutex_);
  awaited_ = answered_ != started_;
  return !awaited_;
}

Duration ServiceInlet::remaining(const Ticket& ticket) const {
  const TimePoint deadline(ticket.deadline);
  return deadline == kNever ? forever
                            : std::max(deadline - loop().context().platform->now(), Duration::zero());
}

}  // namespace verbline::detail

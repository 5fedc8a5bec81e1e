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
    : Inlet(its_loop, std::move(service), std::move(caller), this),
      replies_(std::make_shared<Outlet>(its_loop, reply_spec(destination()))),
      max_reply_bytes_(
          std::min<std::uint64_t>(its_loop.context().config.max_message_bytes, peer_max_message_bytes)),
      mutex_(its_loop.context()) {}

void ServiceInlet::prepare(const Arrival& arrival) {
  handling_ = true;
  blank.arrived = arrival.time.time_since_epoch();
  const std::uint64_t besides_body = run_cost(stride() == 0 ? kLengthBytes : 0, 1);
  blank.cost = arrival.large != nullptr ? arrival.large->cost : besides_body;
  blank.large_bytes = arrival.large != nullptr ? arrival.large->bytes : 0;
}

void ServiceInlet::on_handled(const Arrival& arrival) {
  handling_ = false;
  started_ += arrival.count;
  if (unbooked_answers_ != 0) finish(std::exchange(unbooked_answers_, 0), std::exchange(unbooked_cost_, 0));
}

inline void ServiceInlet::book(const Ticket& ticket) {
  if (ticket.large_bytes != 0) destination().release_large(ticket.large_bytes);
  if (!loop().is_mine() || !handling_) return finish(1, ticket.cost);
  ++unbooked_answers_;
  unbooked_cost_ += ticket.cost;
}

void ServiceInlet::skip(const Ticket& ticket) {
  VERBLINE_PROBE("call.expired_request_skipped");
  book(ticket);
}

template <class Message>
[[gnu::always_inline]] inline void ServiceInlet::answer(const Ticket& ticket, std::uint64_t status,
                                                        Message& message) {
  const std::uint64_t head = (ticket.call & kCallIdMask) | status << kReplyErrcShift;
  {
    const std::lock_guard lock(mutex_);
    (void)replies_->put(message, WhenFull::report, head);  // closed: the caller is gone
  }
  book(ticket);
}

void ServiceInlet::reply(const Ticket& ticket, const Draft& draft) {
  if (draft.size.total() <= max_reply_bytes_) [[likely]]
    return replies_->is_slow(draft) ? answer_slowly(ticket, draft) : answer(ticket, 0, draft);
  fail(ticket, Errc::too_large,
       text("the reply has ", draft.size.total(),
            " bytes, and the smaller of the two sides' "
            "Config::max_message_bytes is ",
            max_reply_bytes_));
}

[[gnu::noinline]] void ServiceInlet::answer_slowly(const Ticket& ticket, const Draft& draft) {
  EncodedMessage message = replies_->encode(draft);
  answer(ticket, 0, message);
}

// A call that cannot even be failed would wait for ever, so it takes its endpoint with it.
template <class Words>
void ServiceInlet::fail_with(const Ticket& ticket, Errc errc, Words words) noexcept try {
  const std::string reason = words();
  const Draft draft = draft_of(reason, measure(reason));
  answer(ticket, static_cast<std::uint64_t>(errc), draft);
} catch (const std::bad_alloc&) {
  replies_->ask(Outlet::kOutOfMemory);
  book(ticket);
}

void ServiceInlet::fail(const Ticket& ticket, Errc errc, std::string_view reason) noexcept {
  fail_with(ticket, errc, [&] { return std::string(reason.substr(0, kMaxReasonBytes)); });
}

void ServiceInlet::fail_undecoded(const Ticket& ticket, Decoded why) noexcept {
  fail_with(ticket, errc_of(why), [&] { return "the request " + why_undecoded(origin(), why); });
}

void ServiceInlet::finish(std::uint64_t answers, std::uint64_t cost) {
  refund(cost);
  const std::lock_guard lock(mutex_);
  answered_ += answers;
  if (!std::exchange(awaited_, false)) [[likely]]
    return;
  loop().post(answered_notice_, shared_from_this());
}

bool ServiceInlet::all_answered(Job& review) {
  review_ = &review;
  const std::lock_guard lock(mutex_);
  awaited_ = answered_ != started_;
  return !awaited_;
}

Duration ServiceInlet::remaining(const Ticket& ticket) const {
  const TimePoint deadline = after(TimePoint(ticket.arrived), ticket.patience);
  return deadline == kNever ? forever
                            : std::max(deadline - loop().context().platform->now(), Duration::zero());
}

}  // namespace verbline::detail

#include "runtime/mailbox/service.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/mailbox/caller_state.hpp"

namespace verbline::detail {
namespace {

OutboxState::Spec reply_spec(const MailboxState& service) {
  OutboxState::Spec spec{fmt::format("reply from {}", quote(service.spec().name)), 0, kReplyHeadBytes};
  spec.never_full = true;
  return spec;
}

}  // namespace

ServiceSender::ServiceSender(Loop& its_loop, std::shared_ptr<MailboxState> service, Endpoint caller,
                             std::uint64_t peer_max_message_bytes)
    : MailboxSender(its_loop, std::move(service), std::move(caller), this),
      replies_(std::make_shared<OutboxState>(its_loop, reply_spec(mailbox()))),
      max_reply_bytes_(
          std::min<std::uint64_t>(its_loop.context().config.max_message_bytes, peer_max_message_bytes)),
      mutex_(its_loop.context()) {}

void ServiceSender::prepare(const ReceivedBatch& arrival) {
  handling_ = true;
  blank.arrived = arrival.time.time_since_epoch();
  const std::uint64_t besides_body = batch_cost(stride() == 0 ? kLengthBytes : 0, 1);
  blank.cost = arrival.large != nullptr ? arrival.large->cost : besides_body;
  blank.large_bytes = arrival.large != nullptr ? arrival.large->bytes : 0;
}

void ServiceSender::on_handled(const ReceivedBatch& arrival) {
  handling_ = false;
  started_ += arrival.count;
  if (unbooked_answers_ != 0) finish(std::exchange(unbooked_answers_, 0), std::exchange(unbooked_cost_, 0));
}

inline void ServiceSender::book(const PendingRequest& pending) {
  if (pending.large_bytes != 0) mailbox().release_large(pending.large_bytes);
  if (!loop().is_mine() || !handling_) return finish(1, pending.cost);
  ++unbooked_answers_;
  unbooked_cost_ += pending.cost;
}

void ServiceSender::skip(const PendingRequest& pending) {
  VERBLINE_PROBE("call.expired_request_skipped");
  book(pending);
}

template <class Message>
[[gnu::always_inline]] inline void ServiceSender::answer(const PendingRequest& pending, std::uint64_t status,
                                                         Message& message) {
  const std::uint64_t head = (pending.call & kCallIdMask) | status << kReplyErrcShift;
  {
    const std::lock_guard lock(mutex_);
    (void)replies_->put(message, WhenFull::report, head);  // closed: the caller is gone
  }
  book(pending);
}

void ServiceSender::reply(const PendingRequest& pending, const ErasedValue& value) {
  if (value.size.total() <= max_reply_bytes_) [[likely]]
    return replies_->is_slow(value) ? answer_slowly(pending, value) : answer(pending, 0, value);
  fail(
      pending, Errc::too_large,
      fmt::format("the reply has {} bytes, and the smaller of the two sides' Config::max_message_bytes is {}",
                  value.size.total(), max_reply_bytes_));
}

[[gnu::noinline]] void ServiceSender::answer_slowly(const PendingRequest& pending, const ErasedValue& value) {
  EncodedMessage message = replies_->encode(value);
  answer(pending, 0, message);
}

// A call that cannot even be failed would wait for ever, so it takes its endpoint with it.
template <class Words>
void ServiceSender::fail_with(const PendingRequest& pending, Errc errc, Words words) noexcept try {
  const std::string reason = words();
  const ErasedValue value = erase_type(reason, measure(reason));
  answer(pending, static_cast<std::uint64_t>(errc), value);
} catch (const std::bad_alloc&) {
  replies_->ask(OutboxState::kOutOfMemory);
  book(pending);
}

void ServiceSender::fail(const PendingRequest& pending, Errc errc, std::string_view reason) noexcept {
  fail_with(pending, errc, [&] { return std::string(reason.substr(0, kMaxReasonBytes)); });
}

void ServiceSender::fail_undecoded(const PendingRequest& pending, Decoded why) noexcept {
  fail_with(pending, errc_of(why), [&] { return "the request " + why_undecoded(origin(), why); });
}

void ServiceSender::finish(std::uint64_t answers, std::uint64_t cost) {
  refund(cost);
  const std::lock_guard lock(mutex_);
  answered_ += answers;
  if (!std::exchange(awaited_, false)) [[likely]]
    return;
  loop().post(answered_notice_, shared_from_this());
}

bool ServiceSender::all_answered(Job& review) {
  review_ = &review;
  const std::lock_guard lock(mutex_);
  awaited_ = answered_ != started_;
  return !awaited_;
}

Duration ServiceSender::remaining(const PendingRequest& pending) const {
  const TimePoint deadline = after(TimePoint(pending.arrived), pending.patience);
  return deadline == kNever ? forever
                            : std::max(deadline - loop().context().platform->now(), Duration::zero());
}

}  // namespace verbline::detail

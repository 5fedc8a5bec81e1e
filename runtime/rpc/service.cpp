#include "runtime/rpc/service.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/channel/accepted_channel.hpp"
#include "runtime/rpc/call_format.hpp"
#include "verbline/request.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

// One Caller's requests, and their replies. A request keeps its credit until it is answered, from any thread.
class ServiceSender final : public Responder, public HandlerSender, public TwoWayAcceptor {
 public:
  ServiceSender(Loop& its_loop, Service& service, Endpoint caller, std::uint64_t peer_max_message_bytes)
      : HandlerSender(its_loop, service, std::move(caller), this),
        replies_(std::make_shared<OutboxState>(
            its_loop, OutboxState::Spec{.operation = "reply from " + quote(service.spec().name),
                                        .format = kReplyFormat,
                                        .never_full = true})),
        max_reply_bytes_(
            std::min<std::uint64_t>(its_loop.context().config.max_message_bytes, peer_max_message_bytes)) {}

  // The loop.
  const std::shared_ptr<OutboxState>& answers() const override { return replies_; }
  std::uint64_t stop_handling() override {
    drop_backlog();
    return started_;
  }
  bool all_answered(Job* review) override {
    review_ = review;
    const std::lock_guard lock(mutex_);
    awaited_ = answered_ != started_;
    return !awaited_;
  }
  void skip(const PendingRequest& request) override {
    VERBLINE_PROBE("call.expired_request_skipped");
    book(request);
  }

  // Any thread.
  void reply(const PendingRequest& request, const ErasedValue& value) override {
    refuse_if_inherited();
    if (value.size.total() <= max_reply_bytes_) [[likely]]
      return replies_->is_slow(value) ? answer_slowly(request, value) : answer(request, 0, value);
    fail_with(request, Errc::too_large, [&] {
      return fmt::format(
          "the reply has {} bytes, and the smaller of the two sides' Config::max_message_bytes is {}",
          value.size.total(), max_reply_bytes_);
    });
  }
  void fail(const PendingRequest& request, Errc errc, std::string_view reason) noexcept override {
    if (inherited()) return;  // the parent answers it
    fail_with(request, errc, [&] { return std::string(reason.substr(0, kMaxReasonBytes)); });
  }
  void fail_undecoded(const PendingRequest& request, Decoded why) noexcept override {
    fail_with(request, errc_of(why), [&] { return "the request " + why_undecoded(origin(), why); });
  }
  Duration remaining(const PendingRequest& request) const override {
    const TimePoint deadline = after(TimePoint(request.arrived), request.patience);
    return deadline == kNever ? forever
                              : std::max(deadline - loop().context().platform->now(), Duration::zero());
  }
  Endpoint sender() const override { return origin().sender; }
  std::shared_ptr<Responder> share() override { return {shared_from_this(), this}; }
  void on_handle_destroyed() noexcept override {}

 private:
  void before_handler(const ReceivedBatch& batch) override {
    handling_ = true;
    blank.arrived = batch.time.time_since_epoch();
    blank.cost =
        batch.large != nullptr ? batch.large->cost : batch_cost(format().stride == 0 ? kLengthBytes : 0, 1);
    blank.large_bytes = batch.large != nullptr ? batch.large->bytes : 0;
  }
  void after_handler(const ReceivedBatch& handled) override {
    handling_ = false;
    started_ += handled.count;
    if (unbooked_answers_ != 0) finish(std::exchange(unbooked_answers_, 0), std::exchange(unbooked_cost_, 0));
  }

  template <class Message>
  [[gnu::always_inline]] void answer(const PendingRequest& request, std::uint64_t status, Message& message) {
    const std::uint64_t head = (request.call & kCallIdMask) | status << kReplyErrcShift;
    {
      const std::lock_guard lock(mutex_);
      (void)replies_->put(message, WhenFull::report, head);  // closed: the caller is gone
    }
    book(request);
  }
  [[gnu::noinline]] void answer_slowly(const PendingRequest& request, const ErasedValue& value) {
    EncodedMessage message = replies_->encode(value);
    answer(request, 0, message);
  }
  // A call that cannot even be failed would wait for ever, so it takes its endpoint with it.
  template <class Words>
  [[gnu::noinline]] void fail_with(const PendingRequest& request, Errc errc, Words words) noexcept try {
    const std::string reason = words();
    const ErasedValue value = erase_type(reason, measure(reason));
    answer(request, static_cast<std::uint64_t>(errc), value);
  } catch (const std::bad_alloc&) {
    replies_->ask(OutboxState::kOutOfMemory);
    book(request);
  }
  // Answers given while the handler runs are booked together afterwards.
  void book(const PendingRequest& request) {
    if (request.large_bytes != 0) mailbox().release_large(request.large_bytes);
    if (!loop().is_mine() || !handling_) return finish(1, request.cost);
    ++unbooked_answers_;
    unbooked_cost_ += request.cost;
  }
  void finish(std::uint64_t answers, std::uint64_t cost) {
    refund(cost);
    const std::lock_guard lock(mutex_);
    answered_ += answers;
    if (std::exchange(awaited_, false)) on_answered_.post(shared_from_this());
  }

  const std::shared_ptr<OutboxState> replies_;
  const std::uint64_t max_reply_bytes_;
  bool handling_ = false;
  std::uint64_t unbooked_answers_ = 0;
  std::uint64_t unbooked_cost_ = 0;
  std::uint64_t started_ = 0;
  Job* review_ = nullptr;
  RemoteJob on_answered_{loop().remote(),
                         [this] { review_ != nullptr ? loop().schedule(*review_) : void(); }};

  OptionalMutex mutex_{loop().context()};  // for the writer's side of `replies_`, and these:
  std::uint64_t answered_ = 0;
  bool awaited_ = false;
};

}  // namespace

Service::Service(std::shared_ptr<Context> shared_context, Spec service, Consumer handler)
    : HandlerMailbox(std::move(shared_context),
                     {service.name, service.type, std::move(service.options), request_format(service.type)},
                     std::move(handler)) {}

std::shared_ptr<MailboxSender> Service::make_sender(Loop& loop, Endpoint caller,
                                                    std::uint64_t peer_max_message_bytes) {
  auto sender = std::make_shared<ServiceSender>(loop, *this, std::move(caller), peer_max_message_bytes);
  sender->answers()->hold_back_when_full(sender);
  return sender;
}

}  // namespace verbline::detail

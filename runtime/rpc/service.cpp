#include "runtime/rpc/service.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/channel/channel.hpp"
#include "runtime/progress/optional_mutex.hpp"
#include "runtime/rpc/call_format.hpp"
#include "runtime/rpc/call_stops.hpp"
#include "runtime/rpc/worker_responder.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// One Caller's requests, and their replies. A request keeps its credit until it is answered, from any thread.
class ServiceInlet final : public SharedResponder, public HandlerInlet, public ChannelUse {
 public:
  ServiceInlet(const ChannelContext& channel, Service& service)
      : HandlerInlet(channel.loop, service, channel.endpoint, this),
        replies_(std::make_shared<OutboxState>(
            channel.loop, channel.arena,
            OutboxState::Spec{.operation = "reply from " + quote(service.spec().name),
                              .endpoint = channel.endpoint.id(),
                              .format = kReplyFormat,
                              .kind = OutboxState::Kind::replies})),
        max_reply_bytes_(std::min<std::uint64_t>(channel.loop.context().config.max_message_bytes,
                                                 channel.links.terms().max_message_bytes)) {}

  // The loop.
  const std::shared_ptr<OutboxState>& replies() const { return replies_; }

  void attach(Channel* channel) override {
    channel_ = channel;
    if (channel == nullptr) on_peer_ended();
  }
  // The caller learns which requests never reached the handler, so none may reach it from now on.
  bool may_say_closed(ClosedRecord& record) override {
    drop_backlog();
    record.started = started();
    return true;
  }
  void begin_closing(const Error& /*why*/) override { close_with(Replies::send_those_owed); }
  void give_up_answers(const Error& /*why*/) override { close_with(Replies::send_those_ready); }
  void review() override {
    if (closing_ == Replies::go_on) return;
    drop_backlog();
    if (closing_ == Replies::send_those_ready || all_answered())
      channel_->sender()->finish(Error(Errc::closed, kEndpointCloses));
  }
  bool settled() const override {
    return channel_->sender()->window().settled() || channel_->sender()->ended();
  }
  std::uint64_t cost_in_progress() const override {
    return has_backlog() ? 0 : accepted_cost - std::min(accepted_cost, refunded());
  }

  // Once a batch has proved slow, every request of it is checked.
  bool has_time(const PendingRequest& request) noexcept override {
    loop().tick();
    if (loop().now() - batch_began_ > Platform::kCoarseLag) surely_enough = forever;
    return request.patience > std::max(loop().now() - TimePoint(request.sent), Duration::zero());
  }
  void skip(const PendingRequest& request, Bytes body) override {
    if (request.patience < Duration::zero()) add_piece(request, body);
    if (request.patience == Duration::zero()) VERBLINE_PROBE("call.expired_request_skipped");
    if (request.patience > Duration::zero()) VERBLINE_PROBE("call.expired_while_waiting");
    book(request);
  }
  void write_off(const PendingRequest& request) override { book(request); }

  std::shared_ptr<const Metadata> take_metadata(PendingRequest& request) noexcept override {
    return adopt_metadata(std::exchange(metadata_, {}), request);
  }

  // Its pieces have had their credit back, or a narrow window would never let the last one in. So as much is
  // withheld from later refunds, until this request is answered.
  std::shared_ptr<const Metadata> adopt_metadata(ByteVector bytes, PendingRequest& request) noexcept override
      try {
    request.cost += bytes.size();
    const std::lock_guard lock(mutex_);
    credit_to_withhold_ += bytes.size();
    return bytes.empty() ? nullptr : std::make_shared<const Metadata>(parse_metadata(bytes));
  } catch (const std::exception&) {
    return nullptr;
  }
  void on_cancel(const CancelRecord& record) override {
    VERBLINE_PROBE("call.cancel_heard");
    const std::lock_guard lock(mutex_);
    stops().on_cancel(record, channel_->receiver()->window_bytes());
    loop().defer(stop_due_, shared_from_this());
  }
  void on_peer_ended() override {
    const std::lock_guard lock(mutex_);
    caller_gone_ = true;
    deadlines_.cancel();
    if (stops_) loop().defer(stop_due_, shared_from_this());
  }

  // Any thread.
  std::stop_token stop_token(const PendingRequest& request) override {
    refuse_if_inherited();
    const TimePoint deadline = after(TimePoint(request.sent), request.patience);
    const std::lock_guard lock(mutex_);
    if (caller_gone_ || remaining(request) == Duration::zero()) {
      std::stop_source stopped;
      stopped.request_stop();
      return stopped.get_token();
    }
    if (deadline < stops().earliest()) earlier_deadline_.post(shared_from_this());
    return stops_->watch(request.call & kCallIdMask, deadline);
  }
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
    if (remaining(request) == Duration::zero()) return leave_to_time_out(request);
    fail_with(request, errc, [&] { return std::string(reason.substr(0, kMaxReasonBytes)); });
  }
  void fail_undecoded(const PendingRequest& request, Decoded why) noexcept override {
    fail_with(request, errc_of(why), [&] { return "the request " + why_undecoded(origin(), why); });
  }
  Duration remaining(const PendingRequest& request) const override {
    const TimePoint deadline = after(TimePoint(request.sent), request.patience);
    return deadline == kNever ? forever
                              : std::max(deadline - loop().context().platform->now(), Duration::zero());
  }
  void report_exception() noexcept override { loop().context().report_exception(description()); }
  Endpoint sender() const override { return origin().sender; }
  std::shared_ptr<Responder> share() override {
    mutex_.share();
    return {shared_from_this(), this};
  }
  void on_handle_destroyed() noexcept override {}

 private:
  enum class Replies : std::uint8_t { go_on, send_those_owed, send_those_ready };

  void close_with(Replies replies) {
    closing_ = std::max(closing_, replies);
    channel_->receiver()->stop(Errc::peer_closed, kEndpointCloses);
    channel_->review_soon();
  }

  // Until they all are, a review follows each answer.
  bool all_answered() {
    const std::lock_guard lock(mutex_);
    awaited_ = answered_ != started();
    return !awaited_;
  }

  std::uint64_t started() const { return started_ + started_by_workers_; }

  CallStops& stops() { return stops_ ? *stops_ : *(stops_ = std::make_unique<CallStops>()); }
  // A stop runs the application's callbacks.
  void stop_due() {
    std::unique_lock lock(mutex_);
    while (auto source = stops_ ? stops_->take_due(caller_gone_ ? kNever : loop().now()) : std::nullopt) {
      lock.unlock();
      source->request_stop();
      lock.lock();
    }
    if (stops_ && !caller_gone_)
      loop().start(deadlines_, std::max(stops_->earliest(), loop().now() + ShortTimer::kDelay));
  }
  // What is incomplete or too long is dropped, which fails its call.
  void add_piece(const PendingRequest& piece, Bytes body) {
    const std::uint64_t said = -static_cast<std::uint64_t>(piece.patience.count());
    const std::size_t size = std::min<std::size_t>(said % kFirstPiece, sizeof piece.call + body.size());
    const std::size_t in_id = std::min(size, sizeof piece.call);
    if (said >= kFirstPiece) metadata_.clear();
    bool kept = false;
    if ((said >= kFirstPiece || !metadata_.empty()) && metadata_.size() + size <= kMaxEncodedMetadata) {
      if_memory_allows([&] {
        append(metadata_, plain_bytes(piece.call).first(in_id), body.first(size - in_id));
        kept = true;
      });
    }
    if (!kept) metadata_.clear();
  }
  static bool read_head(Decoder& message, PendingRequest& request) {
    return message.get(&request.call, sizeof request.call) &&
           message.get(&request.patience, sizeof request.patience);
  }

  Content inspect(Decoder message, const MessageBatch& batch) override {
    Responder& responder = *batch.origin->responder;
    if (batch.attachments == nullptr)
      responder.blank.cost = batch_cost((format().stride == 0 ? kLengthBytes : 0) + message.body.size(), 1);
    PendingRequest request = responder.blank;
    if (read_head(message, request) && responder.has_time(request)) return Content::value;
    responder.skip(request, message.body);
    return Content::nothing_to_hand_on;
  }

  [[gnu::always_inline]] void describe(const ReceivedBatch& batch, PendingRequest& request) const {
    request.sent = batch.time.time_since_epoch();
    request.cost =
        batch.large != nullptr ? batch.large->cost : batch_cost(format().stride == 0 ? kLengthBytes : 0, 1);
    request.large_bytes = batch.large != nullptr ? batch.large->bytes : 0;
  }

  // Pieces are put together here, where they still come in order. Returns the metadata of a request.
  ByteVector on_taken_by_worker(const ReceivedBatch& taken) noexcept override {
    ++started_by_workers_;
    ++account_.served_by_workers;
    MessageBatch view = view_of_one(taken);
    Decoder message = BatchReader(view).next(format().stride);
    PendingRequest request;
    if (!read_head(message, request) || request.patience >= Duration::zero())
      return std::exchange(metadata_, {});
    add_piece(request, message.body);
    return {};
  }

  void run_on_worker(const ReceivedBatch& message, ByteVector& metadata, Consumer& handler) override {
    PendingRequest request;
    describe(message, request);
    std::shared_ptr<WorkerResponder> responder;
    std::optional<Origin> its_origin;
    if_memory_allows([&] {
      responder = std::make_shared<WorkerResponder>(
          std::shared_ptr<SharedResponder>(shared_from_this(), this), request, std::move(metadata));
      its_origin.emplace(origin()).responder = responder.get();
    });
    if (!its_origin) {
      request.cost = message.cost();
      return give_up_on(request);
    }
    MessageBatch view = view_of_one(message);
    view.origin = &*its_origin;
    consume(view, handler);
  }

  void before_handler(const ReceivedBatch& batch) override {
    handling_ = true;
    describe(batch, blank);
    batch_began_ = loop().now();
    surely_enough = batch_began_ - batch.time + 1s;
  }

  void after_handler(const ReceivedBatch& handled) override {
    handling_ = false;
    started_ += handled.count;
    account_.served.add(handled.count);
    if (unbooked_answers_ != 0) finish(std::exchange(unbooked_answers_, 0), std::exchange(unbooked_cost_, 0));
  }

  template <class Message>
  [[gnu::always_inline]] void answer(const PendingRequest& request, std::uint64_t status, Message& message) {
    const std::uint64_t head = (request.call & kCallIdMask) | status << kReplyErrcShift;
    {
      const std::lock_guard lock(mutex_);
      (void)replies_->put(message, WhenFull::report, head);  // closed: the caller is gone
      if (stops_) [[unlikely]]
        stops_->on_answered(head & kCallIdMask);
    }
    book(request);
  }
  [[gnu::noinline]] void answer_slowly(const PendingRequest& request, const ErasedValue& value) {
    EncodedMessage message = replies_->encode(value);
    answer(request, 0, message);
  }
  template <class Words>
  [[gnu::noinline]] void fail_with(const PendingRequest& request, Errc errc, Words words) noexcept try {
    const std::string reason = words();
    const ErasedValue value = erase_type(reason, measure(reason));
    answer(request, static_cast<std::uint64_t>(errc), value);
  } catch (const std::bad_alloc&) {
    give_up_on(request);
  }

  // A call that cannot even be failed would wait for ever, so it takes its endpoint with it.
  void give_up_on(const PendingRequest& request) {
    replies_->ask(OutboxState::kOutOfMemory);
    book(request);
  }
  // A handler that gives up at the deadline would race the caller's timer, and sometimes hide timed_out.
  void leave_to_time_out(const PendingRequest& request) {
    if (const std::lock_guard lock(mutex_); stops_) stops_->on_answered(request.call & kCallIdMask);
    book(request);
  }
  // Answers given while the handler runs are booked together afterwards.
  [[gnu::always_inline]] void book(const PendingRequest& request) {
    if (request.large_bytes != 0) [[unlikely]]
      mailbox().release_large(request.large_bytes);
    if (!loop().is_mine() || !handling_) return finish(1, request.cost);
    ++unbooked_answers_;
    unbooked_cost_ += request.cost;
  }
  [[gnu::noinline]] void finish(std::uint64_t answers, std::uint64_t cost) {
    const std::lock_guard lock(mutex_);
    const std::uint64_t withheld = std::min(cost, credit_to_withhold_);
    credit_to_withhold_ -= withheld;
    refund(cost - withheld);
    answered_ += answers;
    if (stops_ && loop().is_mine() && stops_->is_obsolete(answered_, started())) stops_.reset();
    if (std::exchange(awaited_, false)) on_answered_.post(shared_from_this());
  }

  const std::shared_ptr<OutboxState> replies_;
  const std::uint64_t max_reply_bytes_;
  CallLedger::Account& account_ = loop().context().calls.account(origin().mailbox, loop().index());
  bool handling_ = false;
  TimePoint batch_began_{};
  std::uint64_t unbooked_answers_ = 0;
  std::uint64_t unbooked_cost_ = 0;
  std::uint64_t started_ = 0;
  std::atomic<std::uint64_t> started_by_workers_{0};
  Replies closing_ = Replies::go_on;
  RemoteJob on_answered_{loop().remote(), [this] { channel_ != nullptr ? channel_->review_soon() : void(); }};
  ByteVector metadata_;  // of the next request
  Callback stop_due_{[this] { stop_due(); }};
  Timer deadlines_{[this] { loop().defer(stop_due_, shared_from_this()); }};
  RemoteJob earlier_deadline_{loop().remote(), [this] { loop().defer(stop_due_, shared_from_this()); }};

  // For the writer's side of `replies_`, and the members below. Until a request is kept, only the loop has
  // them.
  OptionalMutex mutex_{loop().context(), mailbox().spec().options.workers != 0};
  std::uint64_t answered_ = 0;
  std::uint64_t credit_to_withhold_ = 0;
  bool awaited_ = false;
  bool caller_gone_ = false;
  std::unique_ptr<CallStops> stops_;  // only while tokens or cancels are about
};

}  // namespace

Service::Service(std::shared_ptr<Context> shared_context, Spec service, Consumer handler)
    : HandlerMailbox(std::move(shared_context),
                     {service.name, service.type, std::move(service.options), request_format(service.type)},
                     std::move(handler)) {}

Acceptance Service::accept_channel(const ChannelContext& channel, Metadata /*metadata*/) {
  const auto inlet = std::make_shared<ServiceInlet>(channel, *this);
  inlet->replies()->hold_back_when_full(inlet);
  return {inlet, inlet->replies(), inlet};
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "runtime/channel/opened_channel.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

OpenedChannel::OpenedChannel(const ChannelContext& context, std::uint32_t number, ChannelRequest request)
    : context_(context), number_(number), request_(std::move(request)) {
  if (opener_ != nullptr) opener_->attach(*this);
}

OpenedChannel::~OpenedChannel() {
  if (opener_ != nullptr) opener_->detach();
}

void OpenedChannel::open() {
  if (stream_.ended()) return;  // it was cancelled
  if (!life_.try_open(number_, context_.terms.max_channels)) {
    VERBLINE_PROBE("channel.over_peer_limit");
    const Error why = errorf(
        Errc::out_of_memory,
        "{} takes {} outboxes and callers on one endpoint; destroy some, or raise its Config::max_channels",
        context_.endpoint.peer_address(), context_.terms.max_channels);
    warn_of(why);
    end(why);
    return context_.loop.schedule(context_.changed);
  }
  const ChannelType& type = request_.type;
  const auto record = OpenRecord::of(request_.mailbox, type, context_.loop.context().config.connect_timeout);
  context_.scheduler.send_open(stream_id(number_, false), {.shapes = type.shapes}, record);
  if (opener_ != nullptr) opener_->set_peer(context_.terms);
  context_.loop.schedule(review_);
}

void OpenedChannel::on_accept(const AcceptRecord& record, const Extension& extension) {
  if (!life_.handle_accept(record.window_bytes)) return;
  stream_.open(stream_id(number_, false), record);
  if (opener_ == nullptr) return;
  const std::shared_ptr<Inlet> sink = opener_->make_answer_inlet();
  if (auto translator = translator_for_answers(request_.type, extension.shapes))
    sink->translate_with(std::move(*translator), 0);
  answers_.emplace(context_, stream_id(number_, true), sink, review_);
}

void OpenedChannel::tell_of_cancel(const CancelRecord& record) {
  if (life_.end_sent()) return;
  context_.link.guard(
      [&] { context_.scheduler.send_control(Kind::cancel, stream_id(number_, false), plain_bytes(record)); });
}

void OpenedChannel::on_closed(const ClosedRecord& record) {
  if (!life_.handle_closed()) return;
  const Error why = stream_.cancelled() ? *stream_.finish_reason()
                                        : errorf(record.errc, "{}: {}", context_.endpoint.peer_address(),
                                                 printable(record.reason));
  // A finished stream has ended, but its messages may still wait for answers.
  if (!stream_.ended()) stream_.confirm(record.confirmed);
  const bool mistake = record.errc == Errc::no_such_mailbox || record.errc == Errc::type_mismatch ||
                       record.errc == Errc::refused;
  if (mistake || unconfirmed() != 0) warn_of(why);
  stream_.end(why);
  // Those that had reached the handler can still be answered.
  if (opener_ != nullptr) opener_->give_up(record.started, 0, why);
  context_.loop.schedule(review_);
}

// Calls are left out, since each reports its own end, and so is what the application itself gave up.
std::uint64_t OpenedChannel::unconfirmed() const {
  return opener_ != nullptr || stream_.cancelled()
             ? 0
             : request_.outbox->producer.published - stream_.window().confirmed();
}

// Nothing else tells a sender that never looks at error().
void OpenedChannel::warn_of(const Error& why) const noexcept {
  if_memory_allows([&] {
    const std::string topic = fmt::format("{} {}", request_.outbox->spec().operation, to_string(why.errc()));
    std::string line = request_.outbox->error_for(why).what();
    if (const std::uint64_t count = unconfirmed(); count != 0)
      line += fmt::format(" (unconfirmed messages dropped: {})", count);
    context_.loop.context().log.write(LogLevel::warning, line, topic);
  });
}

void OpenedChannel::review() {
  if (life_.end_sent()) return;
  if (life_.state() == OpenerLife::State::unopened) return context_.loop.schedule(context_.changed);
  if (stream_.window().settled() && !stream_.ended()) {
    const Error why = *stream_.finish_reason();
    if (why.errc() == Errc::too_large) warn_of(why);
    stream_.end(why);
    if (opener_ != nullptr) opener_->give_up(stream_.window().packed(), 0, why);
  }
  if (stream_.cancelled() && !stream_.ended() && !std::exchange(told_of_cancel_, true))
    context_.scheduler.send_control(Kind::finish, stream_id(number_, false),
                                    FinishRecord{0, Errc::cancelled}.encode());
  if (answers_ && answers_->stopped())
    give_up_answers(Error(answers_->stopped()->errc, answers_->stopped()->reason));
  const bool finished = stream_.ended() && (opener_ == nullptr || opener_->idle());
  if (finished && answers_) answers_->stop(Errc::closed, "no answer is awaited");
  if (!life_.poll_end(finished, answers_ && answers_->reads_in_flight())) return;
  context_.scheduler.send_control(Kind::end, stream_id(number_, false));
  context_.loop.schedule(context_.changed);
}

// Messages that have not left yet still will, since their place in the stream is taken.
void OpenedChannel::give_up_answers(const Error& why) {
  if (opener_ == nullptr || std::exchange(gave_up_answers_, true)) return;
  VERBLINE_PROBE("close.answers_given_up");
  stream_.finish(why);
  opener_->give_up(0, stream_.ended() ? stream_.window().packed() : UINT64_MAX, why);
}

void OpenedChannel::end(const Error& why) noexcept {
  if (life_.state() == OpenerLife::State::opening && !stream_.ended() &&
      request_.outbox->producer.published != 0) {
    warn_of(make_error(Errc::no_such_mailbox, [&] {
      return context_.endpoint.peer_address() +
             ": the endpoint ended before a mailbox of that name had answered; check the name";
    }));
  } else if (!stream_.ended() && unconfirmed() != 0) {
    warn_of(why);
  }
  stream_.end(why);
  if (opener_ != nullptr) opener_->give_up(0, stream_.window().packed(), why);
}

}  // namespace verbline::VERBLINE_ABI::detail

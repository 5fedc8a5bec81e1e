#include "runtime/topic/feed.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The subscriber is told of its acceptance only after this, so it misses nothing that is published later.
void Feed::attach(Channel* channel) {
  StreamUse::attach(channel);
  if (channel == nullptr) return leave();
  out_.on_writable([this] { pump_soon(); });
  const std::optional<std::uint64_t> first = topic_->join(reader_, woken_.waker());
  if (!first) return finish(Error(Errc::mailbox_closed, "the topic was closed"));
  is_joined_ = true;
  next_number_ = *first;
  pump_soon();
}

void Feed::pump_soon() {
  if (is_joined_) loop_.schedule(pump_);
}

void Feed::pump() {
  while (!out_.refusing()) {
    const TopicState::Next next = topic_->look(reader_);
    if (next.is_last) return finish(Error(Errc::closed, "the topic was closed"));
    if (next.from.number >= stop_at_) return finish(Error(Errc::peer_closed, kEndpointCloses));
    if (next.count != 0 && !send(next)) return judge(next);
    has_read_ = true;
    if (next.count == 0) return;
  }
  leave();
}

// False if the outbox took nothing. Its callback then follows.
bool Feed::send(const TopicState::Next& next) {
  if (next.from.number != next_number_ && !announce_gap(next.from.number - next_number_)) return false;
  const SendWindow::Span taken = next.large != nullptr
                                     ? SendWindow::Span{out_.put_shared(*next.large) ? 1U : 0U}
                                     : out_.put_batch(next.small, next.count);
  if (taken.count == 0) return false;
  next_number_ += taken.count;
  if (!topic_->advance(reader_, next, taken.count, taken.bytes) && next.holds_up) {
    hold_up_.handle_released(loop_.exact_now());
    verdict_.cancel();
  }
  return true;
}

// The record overtakes messages, so the subscriber keeps it until its place comes. It keeps only one, which
// is why the next must wait for the message after this one to be confirmed. A gap is announced only when the
// outbox has room for that message, or else the reader could skip again before it.
bool Feed::announce_gap(std::uint64_t missed) {
  if (!out_.has_room()) return false;
  if (channel_->sender()->window().confirmed() < next_gap_after_) {
    out_.owe_writable();  // by the next credit
    return false;
  }
  VERBLINE_PROBE("topic.gap");
  channel_->send(Kind::gap, plain_bytes(GapRecord{out_.producer.count, missed}));
  next_gap_after_ = out_.producer.count + 1;
  next_number_ += missed;
  return true;
}

// Fresh credit counts as reading, since a stall of our own may have kept us from using it.
void Feed::judge(const TopicState::Next& next) {
  if (topic_->when_slow == WhenSlow::wait) return;
  const TimePoint now = loop_.exact_now();
  const std::uint64_t credit = channel_->sender()->window().credit();
  const bool has_fresh_credit = credit > std::exchange(credit_when_judged_, credit);
  if (std::exchange(has_read_, false) || has_fresh_credit) hold_up_.handle_reading(now);
  if (!next.holds_up) return;
  if (const TimePoint due = hold_up_.handle_holding(now, next.others_wait); due > now)
    return loop_.start(verdict_, due);

  hold_up_.handle_released(now);
  verdict_.cancel();
  if (topic_->when_slow == WhenSlow::skip) return topic_->let_skip(reader_);
  VERBLINE_PROBE("topic.too_slow");
  const Error why = errorf(
      Errc::too_slow,
      "the subscription fell too far behind, and outlasted the topic's patience; read faster, or raise "
      "TopicOptions::max_bytes, {}, or patience, {}",
      size_text(topic_->max_bytes), duration_text(topic_->patience));
  loop_.context().log.warn({}, "{} cut off its subscriber at {}: {}", state().title,
                           state().peer.peer_address(), why.what());
  finish(why);
}

void Feed::finish(const Error& why) {
  leave();
  channel_->sender()->finish(why);
}

void Feed::leave() noexcept {
  is_joined_ = false;
  pump_.unlink();
  verdict_.cancel();
  out_.end_callbacks();
  topic_->leave(reader_);
}

void Feed::review() {
  StreamUse::review();
  if (is_joined_ && out_.refusing()) leave();
}

FinishRecord Feed::farewell() {
  const Error& why = *channel_->sender()->finish_reason();
  if (why.errc() == Errc::closed) return {};
  return {0, why.errc(), why.what()};
}

// What has been published so far is still delivered.
void Feed::begin_closing(const Error& /*why*/) {
  stop_at_ = topic_->published();
  pump_soon();
}

void Feed::end(const Error& why) noexcept {
  leave();
  StreamUse::end(why);
}

}  // namespace verbline::VERBLINE_ABI::detail

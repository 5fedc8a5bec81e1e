#include "runtime/topic/topic_state.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/topic/feed.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Holds the lock. What may run the application's code waits until that is free again.
class TopicState::Locked : Immovable {
 public:
  explicit Locked(TopicState& topic) : topic_(topic) { topic_.books_mutex_.lock(); }
  [[gnu::always_inline]] ~Locked() {
    topic_.books_mutex_.unlock();
    if (made_room) topic_.report_room();
  }

  bool made_room = false;
  TopicLog::Passed passed;

 private:
  TopicState& topic_;
};

TopicState::TopicState(Loop& home, std::string_view name, ChannelType type, TopicOptions options)
    : MailboxState(home.shared_context(),
                   {std::string(name), std::move(type), {.admit = std::move(options.admit)}}),
      when_slow(options.when_slow),
      max_bytes(options.max_bytes),
      patience(options.patience),
      home_(home.shared_from_this()),
      history_length_(options.history),
      operation_("publish to " + quote(name)),
      encoder_{context(), operation_, context().buffers->new_audience(), true},
      longest_small_(std::min(kMaxEagerBytes, context().config.max_message_bytes)),
      log_(spec().type.back_stride) {
  if (max_bytes == 0 || patience < Duration::zero() || when_slow < WhenSlow::disconnect ||
      when_slow > WhenSlow::skip) {
    throw errorf(Errc::bad_config,
                 "topic {}: TopicOptions::max_bytes must be at least 1, patience must not be negative, and "
                 "when_slow must be disconnect, wait or skip",
                 quote(name));
  }
  if (history_length_ != 0) history_ = log_.end();
}

// A reader skips only when a message is sure to follow, which tells it of the gap.
template <class Append>
[[gnu::always_inline]] inline void TopicState::put(const Measure& size, Locked& locked, Append append) {
  log_.reserve(size, locked.passed);
  if (log_.end().offset >= review_at_) [[unlikely]]
    skip_slow_readers(locked);
  append();
  if (history_length_ != 0) trim_history(locked);
  if (!idle_.empty()) wake_idle_readers();
}

SendResult TopicState::submit(const ErasedValue& value, WhenFull when_full) {
  if (inherited()) [[unlikely]]
    return refused(when_full);
  if (value.size.total() <= longest_small_ && !value.runs_codec) [[likely]] {
    Locked locked(*this);
    if (log_.end().offset < review_at_ && holders_ == 0 && !closed()) [[likely]] {
      put(value.size, locked, [&] { log_.append(value); });
      return SendResult::sent;
    }
  }
  return submit_slowly(value, when_full);
}

// The message is encoded only once it is admitted, since that may move from it. No lock is held meanwhile.
[[gnu::noinline]] SendResult TopicState::submit_slowly(const ErasedValue& value, WhenFull when_full) {
  if (value.size.total() > context().config.max_message_bytes) encoder_.refuse_too_large(value.size);
  while (true) {
    const SendResult result = admit(when_full);
    if (result == SendResult::sent) break;
    if (result == SendResult::closed) return refused(when_full);
    if (when_full == WhenFull::report) return result;
    room_made_.wait(
        operation_, forever, [this] { return holders_ == 0 || closed(); }, Condition::Works::never);
  }
  EncodedMessage message = encoder_.encode(value);
  Locked locked(*this);
  if (closed()) return refused(when_full);
  put(value.size, locked, [&] {
    value.size.total() > kMaxEagerBytes ? log_.append(std::move(message.large), locked.passed)
                                        : log_.append(message.as_value());
  });
  return SendResult::sent;
}

// `sent` if the message may be appended.
SendResult TopicState::admit(WhenFull when_full) {
  const Locked locked(*this);
  if (closed()) return SendResult::closed;
  if (holders_ == 0 && log_.end().offset >= review_at_) fill_if_far_behind();
  if (holders_ == 0 || when_full == WhenFull::overfill) return SendResult::sent;
  if (when_full == WhenFull::report) {
    writable_owed_ = true;
    return SendResult::full;
  }
  if (HandlerScope::current != nullptr) {
    paused_.pause(*HandlerScope::current);
    return SendResult::sent;
  }
  // Patience bounds what other callbacks can add.
  return Loop::current() != nullptr && when_slow != WhenSlow::wait ? SendResult::sent : SendResult::full;
}

SendResult TopicState::refused(WhenFull when_full) const {
  if (when_full == WhenFull::wait) throw *why_closed();
  return SendResult::closed;
}

std::optional<Error> TopicState::why_closed() const {
  if (inherited()) return inherited_error();
  if (!closed()) return std::nullopt;
  return make_error(Errc::closed, [&] {
    return operation_ +
           (context().shutting_down ? ": the runtime has shut down" : ": its Topic was destroyed");
  });
}

std::uint64_t TopicState::limit_of(const Reader& reader) const {
  return reader.cursor_.offset + std::min<std::uint64_t>(max_bytes, UINT64_MAX - reader.cursor_.offset);
}

void TopicState::fill_if_far_behind() {
  const auto is_far_behind = [&](const Reader& reader) {
    return !reader.is_slow_ && log_.bytes_after(reader.cursor_) >= max_bytes;
  };
  if (none_of(readers_, is_far_behind)) return;
  VERBLINE_PROBE("topic.full");
  others_wait_ = !idle_.empty();
  for (Reader& reader : readers_) {
    if (reader.is_slow_ || log_.bytes_after(reader.cursor_) <= max_bytes / 2) continue;
    reader.holds_up_ = true;
    ++holders_;
    reader.wake_();
  }
}

[[gnu::noinline]] void TopicState::skip_slow_readers(Locked& locked) {
  review_at_ = UINT64_MAX;
  for (Reader& reader : readers_) {
    if (reader.is_slow_ && log_.bytes_after(reader.cursor_) >= max_bytes)
      log_.jump_to_end(reader.cursor_, locked.passed);
    review_at_ = std::min(review_at_, limit_of(reader));
  }
}

// The latest message stays whatever its size, so that one follows those which count as missed.
void TopicState::trim_history(Locked& locked) {
  for (std::uint64_t kept = log_.end().number - history_.number;
       kept > history_length_ || (kept > 1 && log_.bytes_after(history_) > max_bytes); --kept)
    log_.advance_by_one(history_, locked.passed);
}

void TopicState::wake_idle_readers() {
  while (!idle_.empty()) take_front(idle_).wake_();
}

Acceptance TopicState::accept_channel(const ChannelContext& channel, Metadata /*metadata*/) {
  const ChannelType& type = spec().type;
  const auto stream =
      std::make_shared<StreamState>(channel.loop, channel.endpoint, channel.arena, "topic", spec().name,
                                    type.back_stride, type.stride, MailboxOptions());
  stream->in->close();  // a subscriber sends nothing
  return {stream->in->accept_channel(channel, {}).inlet, stream->out,
          std::make_shared<Feed>(stream, std::static_pointer_cast<TopicState>(shared_from_this()))};
}

std::optional<std::uint64_t> TopicState::join(Reader& reader, Task wake) {
  const Locked locked(*this);
  if (closed()) return std::nullopt;
  reader.wake_ = std::move(wake);
  reader.cursor_ = history_length_ != 0 ? history_ : log_.end();
  readers_.push_back(reader);
  ++subscribers_;
  review_at_ = std::min(review_at_, limit_of(reader));
  return log_.end().number - std::min<std::uint64_t>(log_.end().number, history_length_);
}

TopicState::Next TopicState::look(Reader& reader) {
  Locked locked(*this);
  Next next{TopicLog::look(reader.cursor_, locked.passed), reader.cursor_};
  next.holds_up = reader.holds_up_;
  next.others_wait = others_wait_;
  if (next.count != 0) return next;
  next.is_last = closed();
  reader.is_slow_ = false;
  if (!reader.ListHook<Idle>::is_linked()) idle_.push_back(reader);
  if (holders_ == 0 || std::exchange(others_wait_, true)) return next;
  for (Reader& other : readers_)
    if (other.holds_up_) other.wake_();
  return next;
}

bool TopicState::advance(Reader& reader, const Next& next, std::size_t count, std::size_t bytes) {
  Locked locked(*this);
  if (reader.cursor_.number == next.from.number)  // else it has skipped past them meanwhile
    TopicLog::advance(reader.cursor_, count, bytes, locked.passed);
  if (log_.bytes_after(reader.cursor_) <= max_bytes / 2) stop_holding(reader, locked);
  return reader.holds_up_;
}

void TopicState::let_skip(Reader& reader) {
  Locked locked(*this);
  reader.is_slow_ = true;
  stop_holding(reader, locked);
}

void TopicState::leave(Reader& reader) noexcept {
  Locked locked(*this);
  if (!reader.ListHook<Reader>::is_linked()) return;
  reader.ListHook<Reader>::unlink();
  reader.ListHook<Idle>::unlink();
  TopicLog::release(reader.cursor_, locked.passed);
  --subscribers_;
  stop_holding(reader, locked);
}

std::uint64_t TopicState::published() const {
  const std::lock_guard lock(books_mutex_);
  return log_.end().number;
}

void TopicState::stop_holding(Reader& reader, Locked& locked) {
  if (std::exchange(reader.holds_up_, false)) locked.made_room = --holders_ == 0;
}

// Readers go on to the end of the log, and nobody waits for them.
void TopicState::close() noexcept {
  Locked locked(*this);
  MailboxState::close();
  TopicLog::release(history_, locked.passed);
  for (Reader& reader : readers_) stop_holding(reader, locked);
  wake_idle_readers();
  locked.made_room = true;
}

void TopicState::on_handle_destroyed() noexcept {
  writable_gate_.close();
  close();
  end_allocate_calls();
  decltype(on_writable_) callback;  // is destroyed once the lock is free
  const std::lock_guard lock(books_mutex_);
  callback.swap(on_writable_);
}

[[gnu::noinline]] void TopicState::report_room() noexcept {
  std::unique_lock lock(books_mutex_);
  const PausedSenders paused = std::exchange(paused_, {});
  const bool is_due = on_writable_ && (writable_owed_ || closed());
  lock.unlock();
  paused.resume();
  room_made_.notify();
  if (is_due) writable_due_.post(shared_from_this());
}

void TopicState::on_writable(PlainFunction<> callback) {
  refuse_if_inherited();
  auto other = callback ? std::make_shared<PlainFunction<>>(std::move(callback)) : nullptr;
  Locked locked(*this);
  on_writable_.swap(other);
  locked.made_room = holders_ == 0;
}

// The call after a close is the last, and the callback may hold the handle that would drop it.
void TopicState::tell_writable() {
  std::unique_lock lock(books_mutex_);
  if (!on_writable_ || holders_ != 0) return;
  const auto callback = closed() ? std::move(on_writable_) : on_writable_;
  const bool is_owed = std::exchange(writable_owed_, false);
  lock.unlock();
  if (const CallbackGate::Entry entry(writable_gate_, false); entry && is_owed)
    context().guard("an on_writable callback", *callback);
}

}  // namespace verbline::VERBLINE_ABI::detail

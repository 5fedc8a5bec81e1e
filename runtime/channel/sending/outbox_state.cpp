// The writer's half of OutboxState.
#include "runtime/channel/sending/outbox_state.hpp"

#include <algorithm>

#include "base/cache_lines.hpp"
#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/process/pages.hpp"
#include "runtime/channel/receiving/inlet.hpp"
#include "runtime/channel/sending/channel_sender.hpp"

namespace verbline::VERBLINE_ABI::detail {

OutboxState::OutboxState(Loop& loop, std::shared_ptr<QueueArena> arena, Spec spec)
    : loop_(loop.shared_from_this()),
      context_(loop.context()),
      spec_(std::move(spec)),
      queue_(std::move(arena)),
      changed_(context_, &loop) {
  producer.max_inline_bytes = std::min(longest_small_, kWorthPadding - 1);
  if (!loop.manual() && !context_.platform->can_fence_others())
    producer.attention |= ProducerCursor::kUnfenced;
}

OutboxState::~OutboxState() {
  if (ended_) context_.losses.on_outbox_gone(loss_);
}

OutboxState::Position OutboxState::position() const {
  const std::uint64_t queued = queue_.written(producer.cursor);
  return {queued, queued + large_bytes_};
}

std::uint64_t OutboxState::room_at(const Position& at) const {
  const auto left = [](std::uint64_t limit, std::uint64_t written, std::uint64_t gone) {
    return limit - std::min(limit, written - std::min(written, gone));
  };
  return std::min(left(window_bytes_, at.queued, packed_bytes_),
                  left(max_unconfirmed_bytes_, at.carried, confirmed_bytes_));
}

// `sent` if the message may be written.
SendResult OutboxState::admit(const Measure& size, WhenFull when_full) {
  producer.end_writing();
  if (refusing()) return refused(when_full);
  if (size.total() > context_.config.max_message_bytes && !spec_.never_full())
    encoder().refuse_too_large(size);
  if (loop_->between_polls()) {
    transmit_full_frames(size, when_full);
    if (refusing()) return refused(when_full);
  }
  if (size.body > kMaxEagerBytes && when_full == WhenFull::wait) let_loop_catch_up();
  while (when_full != WhenFull::overfill && room_at(position()) == 0) {
    if (spec_.never_full() || when_full == WhenFull::wait) {
      if (pause_a_sender() || spec_.never_full()) {
        warn_if_past_max_bytes();
        break;
      }
      wait_for_room(forever);
    } else {
      writable_owed_ = true;
      want_room();
      // A close that came in between may already have made its last call to on_writable.
      return refusing() ? SendResult::closed : SendResult::full;
    }
    if (refusing()) return refused(when_full);
  }
  return SendResult::sent;
}

SendResult OutboxState::refused(WhenFull when_full) const {
  if (when_full == WhenFull::wait) throw refusal();
  return SendResult::closed;
}

bool OutboxState::wait_for_room(Duration timeout, const std::stop_token& stop) {
  const Position full_at{full_at_queued_, full_at_carried_};
  const auto has_room = [&] {
    return refusing() || !room_wanted_ || room_at(full_at) != 0 || stop.stop_requested();
  };
  return changed_.wait(spec_.operation, timeout, has_room, Condition::Works::never);
}

void OutboxState::want_room() {
  const Position at = position();
  full_at_queued_ = at.queued;
  full_at_carried_ = at.carried;
  if (!room_wanted_.exchange(true)) ask(kRoomWanted);
}

// Back-pressure travels up a chain of handlers: the sender of the message being handled waits for our room.
bool OutboxState::pause_a_sender() {
  const std::shared_ptr<Inlet> held_back = held_back_.lock();
  Inlet* inlet = spec_.never_full() ? held_back.get() : HandlerScope::current;
  if (inlet != nullptr) {
    const std::lock_guard lock(mutex_);
    if (!ended_ && paused_.pause(*inlet)) VERBLINE_PROBE("outbox.pauses_sender");
  }
  want_room();
  return inlet != nullptr;
}

void OutboxState::warn_if_past_max_bytes() {
  if (warned_ || spec_.never_full() || !waits_for_confirmation()) return;
  warned_ = true;
  context_.log.warn(
      {},
      "{}: a handler has sent past OutboxOptions::max_bytes, {}; send cannot wait there, so the outbox grows "
      "with whatever one call of the handler sends; use try_send and on_writable to bound it",
      spec_.operation, size_text(spec_.max_unconfirmed_bytes));
}

std::span<std::byte> OutboxState::room_in_queue(std::size_t need) {
  producer.begin_writing();
  if (producer.count == 0 && succession_) succession_->on_first_send(turn_);
  if ((producer.attention.load(std::memory_order_relaxed) & ProducerCursor::kTrimming) != 0) [[unlikely]] {
    producer.limit = producer.cursor;  // in case there is no memory for a new segment
    const std::lock_guard lock(mutex_);
    producer.attention.fetch_and(static_cast<std::uint8_t>(~ProducerCursor::kTrimming));
  }
  return queue_.room(producer.cursor, need, window_bytes_.load(std::memory_order_relaxed));
}

// Lets the inline path write until the segment, the room or (with threads = 0) a frame is full.
void OutboxState::open_cursor(std::size_t need) {
  const std::span<std::byte> segment = room_in_queue(need);
  producer.cursor = segment.data();
  const Position at = position();
  std::uint64_t room = room_at(at);
  if (loop_->manual()) {
    const std::uint64_t frame = full_frame_bytes();
    room = std::min(room, frame - (at.queued - packed_bytes_) % frame + need - 1);
  }
  // The message that crosses the limit is still taken, but none after it.
  producer.limit = producer.cursor + std::clamp<std::uint64_t>(room, need, segment.size());
}

// A peer that reads in place has the first lines of earlier messages in its cache, and a write to one of them
// stalls the copy. So this prefetches the start of a later message, assuming that all have the same size.
[[gnu::noinline]] void OutboxState::expect_more_of(std::size_t bytes) noexcept {
  constexpr std::size_t kAhead = 6 << 10;
  constexpr std::size_t kAround = 4 * kLineBytes;
  if (!queue_.is_read_in_place()) return;
  const std::size_t from = round_up(kAhead, bytes) - kLineBytes;
  if (from + kAround <= queue_.room_left(producer.cursor)) take_lines({producer.cursor + from, kAround});
}

// A segment that the peer reads in place leaves as soon as it is full. On shared memory the writer first
// polls for the credit and the ack that have probably come, so that two segments can take turns in the cache.
void OutboxState::transmit_full_frames(const Measure& next, WhenFull when_full) {
  if (sender == nullptr) return;
  const auto waiting = [&] { return position().queued - packed_bytes_; };
  const bool sends_all = room_at(position()) == 0 ||
                         (queue_.is_read_in_place() &&
                          queue_.room_left(producer.cursor) < kLengthBytes + kMostPadding + next.body);
  if (!sends_all && waiting() < full_frame_bytes()) return;
  if (when_full == WhenFull::wait && sender->posts_are_cheap() && sender->window().credit() < waiting())
    loop_->poll(Duration::zero());
  if (sender != nullptr && waiting() != 0)
    sender->transmit_now(sends_all ? UINT32_MAX : static_cast<unsigned>(waiting() / full_frame_bytes()));
}

MessageEncoder OutboxState::encoder() const {
  const Scheme scheme = scheme_;
  return {.context = context_,
          .operation = spec_.operation,
          .audience = scheme == Scheme::shm ? spec_.endpoint : BufferPool::kPeersOnOtherHosts,
          .may_be_pinned = scheme == Scheme::rdma,
          .head_bytes = spec_.format.head_bytes,
          .lends_buffers = spec_.kind == Kind::requests};
}

OutgoingLarge OutboxState::make_large(const ErasedValue& value) const { return encoder().make_large(value); }

SendWindow::Span OutboxState::put_batch(Bytes messages, std::size_t count) {
  if (!has_room()) return {};
  const std::uint32_t stride = spec_.format.stride;
  SendWindow::Span span{1, queued_size(messages.data(), stride)};
  const std::span<std::byte> segment = room_in_queue(span.bytes);
  producer.cursor = segment.data();
  const std::size_t room = std::clamp<std::uint64_t>(room_at(position()), span.bytes, segment.size());
  if (messages.size() <= room) {
    span = {count, messages.size()};
  } else if (stride != 0) {
    span = {room / stride, room - room % stride};
  } else {
    for (std::size_t end = 0; (end = span.bytes + queued_size(&messages[span.bytes], 0)) <= room;)
      span = {span.count + 1, end};
  }
  std::memcpy(producer.cursor, messages.data(), span.bytes);
  producer.count += span.count - 1;
  producer.limit = producer.cursor + span.bytes;
  producer.publish(producer.limit);
  sender->make_ready();
  return span;
}

bool OutboxState::put_shared(const OutgoingLarge& large) {
  return has_room() && put_large(large, WhenFull::report, {}) == SendResult::sent;
}

SendResult OutboxState::put_large(OutgoingLarge large, WhenFull when_full,
                                  std::initializer_list<std::uint64_t> head) {
  Encoder{large.inline_body.data()}.put(head.begin(), spec_.format.head_bytes);
  producer.cursor = producer.limit = room_in_queue(kLengthBytes).data();
  std::unique_lock lock(mutex_);  // so that no seal comes between the large and its marker
  if (sealed_at_) {
    lock.unlock();
    return refused(when_full);
  }
  large_bytes_ += larges_.emplace_back(std::move(large)).bytes - kLengthBytes;
  last_loan_ = larges_.back().loan;
  store(producer.cursor, kLargeMarker);
  producer.limit += kLengthBytes;  // the next message comes back here, to have its room measured
  const bool needs_attention = producer.publish(producer.limit);
  lock.unlock();
  if (needs_attention) return attend_slowly(when_full);
  if (loop_->between_polls() && sender != nullptr) sender->transmit_now(UINT32_MAX);  // it fills a frame
  return SendResult::sent;
}

void OutboxState::let_loop_catch_up() {
  const std::uint64_t confirmed = confirmed_bytes_;
  if (loop_->manual() || Loop::current() != nullptr || !pace_.is_ahead(position().carried, confirmed)) return;
  Platform& platform = *context_.platform;
  const TimePoint began = platform.now();
  if (!pace_.may_yield(began)) return;
  platform.yield();
  pace_.handle_yielded(began, platform.now(),
                       std::max<std::uint64_t>(confirmed_bytes_, confirmed) - confirmed);
}

// A message that the loop's own thread sends into an idle outbox is posted from inside its send.
[[gnu::flatten]] SendResult OutboxState::attend(WhenFull when_full) {
  const bool was_idle = (producer.attention.load(std::memory_order_relaxed) & ~ProducerCursor::kUnfenced) ==
                        ProducerCursor::kIdle;
  if (was_idle && (loop_->is_mine() ? sender != nullptr && sender->send_alone() : send_on_borrowed_loop()))
    return SendResult::sent;
  return attend_slowly(when_full);
}

// The writer may hold its caller's or its service's lock, so this only transmits. The outbox stays idle.
[[gnu::noinline, gnu::flatten]] bool OutboxState::send_on_borrowed_loop() {
  const Loop::Borrowed borrowed(loop_.get());
  if (!borrowed || sender == nullptr || refusing() ||
      !sender->take_borrowed_send(position().queued - packed_bytes_))
    return false;
  borrowed.count_as_pass();
  const Loop::Inside inside(loop_.get());
  // A request needs no clock reading if the loop's time is as late as the one that it began with.
  if (spec_.stamper == nullptr || spec_.stamper->last_began.load(std::memory_order_relaxed) > loop_->now())
    loop_->tick();
  if (!sender->send_alone()) sender->transmit_now(UINT32_MAX);
  return true;
}

[[gnu::noinline]] SendResult OutboxState::attend_slowly(WhenFull when_full) {
  if ((producer.attention.load(std::memory_order_relaxed) & ProducerCursor::kUnfenced) != 0 &&
      producer.attention.fetch_or(ProducerCursor::kUnfenced) == ProducerCursor::kUnfenced) [[unlikely]] {
    return SendResult::sent;  // that was the writer's own fence, and the loop is watching
  }
  if (refusing()) [[unlikely]] {
    std::unique_lock lock(mutex_);
    if (sealed_at_ && producer.count > *sealed_at_) {  // it lost a race with the close
      producer.published.store(--producer.count);
      lock.unlock();
      return refused(when_full);
    }
  }
  const bool on_loop = loop_->is_mine() && sender != nullptr;

  constexpr auto kAllButIdle = static_cast<std::uint8_t>(~ProducerCursor::kIdle);
  if (loop_->manual()) {
    producer.attention.store(producer.attention.load(std::memory_order_relaxed) & kAllButIdle,
                             std::memory_order_relaxed);
  } else {
    producer.attention.fetch_and(kAllButIdle);
  }
  on_loop ? sender->on_announced() : ask(kAnnounced);
  return SendResult::sent;
}

// Otherwise a caller and its service would take turns, each waiting while the other works through all that
// is in flight.
void OutboxState::send_batch_if_cheap() {
  if (sender != nullptr && sender->posts_are_cheap()) sender->send_batch();
}

void OutboxState::on_turn() noexcept {
  if (sender != nullptr) sender->make_ready();
}

void OutboxState::flush(Duration timeout) {
  refuse_if_inherited();
  const std::uint64_t sent = producer.count;
  if (confirmed() >= sent) return;
  const Loop::Serving serving(loop_.get());
  ask(kFlushWanted);
  if (!changed_.wait("flush", timeout, [&] { return confirmed() >= sent || ended_; })) {
    throw errorf(Errc::timed_out,
                 "{}: flush timed out after {} with {} of {} messages confirmed; the mailbox may be unread "
                 "or the peer away",
                 spec_.operation, duration_text(timeout), confirmed(), sent);
  }
  if (confirmed() < sent) throw refusal();
}

void OutboxState::ask(Request request) noexcept {
  if (requests_for_loop_.fetch_or(request) == 0) asked_.post(shared_from_this());
}

void OutboxState::on_asked() {
  const unsigned requests = requests_for_loop_.exchange(0);
  if (sender != nullptr) sender->on_requests(requests);
  if ((requests & kNotify) != 0) notify_soon();
}

}  // namespace verbline::VERBLINE_ABI::detail

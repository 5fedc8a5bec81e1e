// The writer's half of Outlet.
#include "runtime/mailbox/outlet.hpp"

#include <algorithm>

#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"
#include "runtime/mailbox/inlet.hpp"
#include "runtime/mailbox/send_stream.hpp"

namespace verbline::detail {

void throw_size_changed() {
  throw Error(Errc::malformed,
              "cannot send: Codec::size gave two different sizes for one value; it must not change while the "
              "value is being sent");
}

Outlet::Outlet(Loop& loop, Spec spec)
    : loop_(loop.shared_from_this()), context_(loop.context()), spec_(std::move(spec)), changed_(context_) {
  lane.cursor = lane.limit = queue_.first_cursor();
  lane.max_inline_bytes = std::min(kMaxPushedBytes, context_.config.max_message_bytes);
  if (!loop.manual() && !context_.platform->can_fence_others()) lane.attention |= Lane::kUnfenced;
}

Outlet::Position Outlet::position() const {
  const std::uint64_t queued = queue_.written(lane.cursor);
  return {queued, queued + large_bytes_};
}

std::uint64_t Outlet::room_at(const Position& at) const {
  const auto left = [](std::uint64_t limit, std::uint64_t written, std::uint64_t gone) {
    return limit - std::min(limit, written - std::min(written, gone));
  };
  return std::min(left(window_bytes_, at.queued, packed_bytes_),
                  left(spec_.max_unconfirmed_bytes, at.carried, confirmed_bytes_));
}

// `sent` if the message may be written.
SendResult Outlet::admit(const Measure& size, WhenFull when_full) {
  if (refusing()) return refused(when_full);
  if (size.total() > context_.config.max_message_bytes && !spec_.never_full) {
    throw Error(
        Errc::too_large,
        text(spec_.operation, ": the message has ", size.total(), " bytes, and Config::max_message_bytes is ",
             context_.config.max_message_bytes, "; split it, or raise the limit on both sides"));
  }
  if (loop_->between_polls()) transmit_full_frames();
  while (room_at(position()) == 0) {
    if (spec_.never_full || when_full == WhenFull::wait) {
      if (pause_a_sender() || spec_.never_full) {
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

SendResult Outlet::refused(WhenFull when_full) const {
  if (when_full == WhenFull::wait) throw refusal();
  return SendResult::closed;
}

bool Outlet::wait_for_room(Duration timeout) {
  const Position full_at{full_at_queued_, full_at_carried_};
  return changed_.wait(spec_.operation, timeout,
                       [&] { return refusing() || !room_wanted_ || room_at(full_at) != 0; });
}

void Outlet::want_room() {
  const Position at = position();
  full_at_queued_ = at.queued;
  full_at_carried_ = at.carried;
  if (!room_wanted_.exchange(true)) ask(kRoomWanted);
}

// Back-pressure travels up a chain of handlers: the sender of the message being handled waits for our room.
// Replies, whoever writes them, hold back their own caller's requests.
bool Outlet::pause_a_sender() {
  const std::shared_ptr<Inlet> requests = requests_.lock();
  Inlet* inlet = spec_.never_full ? requests.get() : Handling::current;
  if (inlet != nullptr) {
    const std::lock_guard lock(mutex_);
    const auto same = [&](const auto& paused) { return paused.get() == inlet; };
    if (!ended_ && std::none_of(paused_.begin(), paused_.end(), same)) {
      VERBLINE_PROBE("outbox.pauses_sender");
      paused_.push_back(inlet->shared_from_this());
      ++inlet->full_outboxes;
      inlet->destination().interrupt();
    }
  }
  want_room();
  return inlet != nullptr;
}

void Outlet::warn_if_past_max_bytes() {
  if (warned_ || spec_.never_full || !waits_for_confirmation()) return;
  warned_ = true;
  context_.log.write(
      LogLevel::warning,
      text(spec_.operation, ": a handler has sent past OutboxOptions::max_bytes, ",
           size_text(spec_.max_unconfirmed_bytes),
           "; send cannot wait there, so the outbox grows with whatever one call of the handler "
           "sends; use try_send and on_writable to bound it"));
}

// Lets the inline path write until the segment, the room or (with threads = 0) a frame is full.
void Outlet::open_lane(std::size_t need) {
  const std::span<std::byte> segment = queue_.room(lane.cursor, need);
  lane.cursor = segment.data();
  const Position at = position();
  std::uint64_t room = room_at(at);
  if (loop_->manual()) {
    const std::uint64_t frame = frame_room_;
    room = std::min(room, frame - (at.queued - packed_bytes_) % frame + need - 1);
  }
  // The message that crosses the limit is still taken, but none after it.
  lane.limit = lane.cursor + std::clamp<std::uint64_t>(room, need, segment.size());
}

void Outlet::transmit_full_frames() {
  if (stream == nullptr) return;
  const Position at = position();
  const std::uint64_t frames = room_at(at) == 0 ? UINT32_MAX : (at.queued - packed_bytes_) / frame_room_;
  if (frames != 0) stream->transmit_now(static_cast<unsigned>(frames));
}

EncodedMessage Outlet::encode(const Draft& draft) const {
  EncodedMessage message{draft.size};
  if (draft.size.total() > kMaxPushedBytes) {
    message.large = make_parcel(draft);
  } else {
    message.small.resize(draft.size.body, boost::container::default_init);
    Encoder out{message.small.data()};
    draft.write(draft, out);
  }
  return message;
}

Draft Outlet::copy_of(const EncodedMessage& message) {
  return {message.size, &message, [](const Draft& draft, Encoder& out) {
            const auto& bytes = static_cast<const EncodedMessage*>(draft.value)->small;
            out.put(bytes.data(), bytes.size());
          }};
}

// Its body begins with room for the head.
LargeParcel Outlet::make_parcel(const Draft& draft) const {
  const std::size_t body_bytes = spec_.head_bytes + draft.size.body;
  const bool in_descriptor = body_bytes <= LargeDescriptor::kMaxInlineBody;
  LargeParcel parcel{{}, spec_.head_bytes + draft.size.total()};
  Buffer body;
  try {
    if (body_bytes != 0)
      body = in_descriptor ? heap_buffer(body_bytes) : context_.buffers->allocate_or_use_heap(body_bytes);
  } catch (const std::bad_alloc&) {
    throw Error(Errc::out_of_memory,
                text(spec_.operation, ": no memory to encode a message of ", body_bytes, " bytes"));
  }
  parcel.parts.reserve(1 + draft.size.attachments);
  Encoder out{body.data() + spec_.head_bytes, &parcel.parts};
  draft.write(draft, out);
  parcel.parts.insert(parcel.parts.begin(), std::move(body));
  return parcel;
}

SendResult Outlet::put_large(LargeParcel parcel, WhenFull when_full,
                             std::initializer_list<std::uint64_t> head) {
  Encoder{parcel.parts.front().data()}.put(head.begin(), spec_.head_bytes);
  lane.cursor = lane.limit = queue_.room(lane.cursor, kLengthBytes).data();
  std::unique_lock lock(mutex_);  // so that no seal comes between the parcel and its marker
  if (sealed_at_) {
    lock.unlock();
    return refused(when_full);
  }
  large_bytes_ += parcels_.emplace_back(std::move(parcel)).bytes - kLengthBytes;
  store(lane.cursor, kLargeMarker);
  lane.limit += kLengthBytes;  // the next message comes back here, to have its room measured
  const bool needs_attention = lane.publish(lane.limit);
  lock.unlock();
  if (needs_attention) return attend(when_full);
  if (loop_->between_polls() && stream != nullptr) stream->transmit_now(UINT32_MAX);  // it fills a frame
  return SendResult::sent;
}

SendResult Outlet::attend(WhenFull when_full) {
  if ((lane.attention.load(std::memory_order_relaxed) & Lane::kUnfenced) != 0 &&
      lane.attention.fetch_or(Lane::kUnfenced) == Lane::kUnfenced) [[unlikely]] {
    return SendResult::sent;  // that was the writer's own fence, and the loop is watching
  }
  if (refusing()) [[unlikely]] {
    std::unique_lock lock(mutex_);
    if (sealed_at_ && lane.count > *sealed_at_) {  // it lost a race with the close
      lane.published.store(--lane.count);
      lock.unlock();
      return refused(when_full);
    }
  }
  const bool on_loop = loop_->is_mine() && stream != nullptr;
  if (on_loop && stream->send_alone()) return SendResult::sent;  // and the lane is idle again
  if (loop_->manual()) {
    lane.attention.store(lane.attention.load(std::memory_order_relaxed) & Lane::kRefusing,
                         std::memory_order_relaxed);
  } else {
    lane.attention.fetch_and(Lane::kRefusing | Lane::kUnfenced);
  }
  if (on_loop) {
    stream->on_announced();
  } else {
    ask(kAnnounced);
  }
  return SendResult::sent;
}

void Outlet::flush(Duration timeout) {
  const std::uint64_t sent = lane.count;
  if (confirmed() >= sent) return;
  ask(kFlushWanted);
  if (!changed_.wait("flush", timeout, [&] { return confirmed() >= sent || ended_; })) {
    throw Error(Errc::timed_out,
                text(spec_.operation, ": flush timed out after ", timeout, " with ", confirmed(), " of ",
                     sent, " messages confirmed; the mailbox may be unread or the peer away"));
  }
  if (confirmed() < sent) throw refusal();
}

void Outlet::ask(Request request) noexcept {
  if (requests_for_loop_.fetch_or(request) == 0) loop_->post(asked_, shared_from_this());
}

void Outlet::on_asked() {
  const unsigned requests = requests_for_loop_.exchange(0);
  if (stream != nullptr) stream->on_requests(requests);
  if ((requests & kNotify) != 0) notify();
}

}  // namespace verbline::detail

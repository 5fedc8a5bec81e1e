#include "runtime/endpoint/link_driver.hpp"

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr Duration kWindowReviewPeriod = 500ms;
constexpr std::size_t kStatusSlotBytes = 16;
static_assert(kMaxGreetingFrameBytes + ReliableLink::kStatusSlots * kStatusSlotBytes <= kControlFrameBytes);

}  // namespace

// Frames that are posted together.
class LinkDriver::Doorbell {
 public:
  explicit Doorbell(LinkDriver& driver) : driver_(driver) {}  // NOLINT(*-member-init): filled on use

  bool empty() const { return count_ == 0; }
  void add(std::byte* data, std::size_t size, std::uint32_t key, Bytes tail = {}) {
    if (count_ == slots_.frames.size()) ring(0);
    std::construct_at(&slots_.frames[count_++],
                      OutFrame{{data, static_cast<std::uint32_t>(size), key}, {tail.data(), tail.size()}});
  }
  void ring(std::uint16_t flags_of_last) {
    if (flags_of_last != 0) {
      std::byte* flags = slots_.frames[count_ - 1].head.data;
      store(flags, static_cast<std::uint16_t>(load<std::uint16_t>(flags) | flags_of_last));
    }
    driver_.post({slots_.frames.data(), std::exchange(count_, 0)});
  }

 private:
  // Clearing them all would cost more than sending one message.
  union Slots {
    Slots() {}  // NOLINT(modernize-use-equals-default): a union's would be deleted
    std::array<OutFrame, 64> frames;
  };

  LinkDriver& driver_;
  std::size_t count_ = 0;
  Slots slots_;
};

template <class Post>
[[gnu::always_inline]] inline void LinkDriver::use_link(std::size_t frames, Post post) {
  try {
    post();
  } catch (const std::bad_alloc&) {
    protocol_.handle_link_lost();  // it may have sent half a frame, so not even an abort may follow
    throw;
  }
  loop_.counters.frames_sent.add(frames);
  loop_.counters.doorbells.add();
}

[[gnu::always_inline]] inline void LinkDriver::post(std::span<const OutFrame> frames) {
  use_link(frames.size(), [&] { link_->post(frames); });
}

LinkDriver::~LinkDriver() {
  free_pieces(UINT64_MAX);
  for (FrameList& frames = protocol_.log().frames(); !frames.empty();) supply_.give_back(take_front(frames));
}

std::vector<Slice> LinkDriver::equip(const Traits& traits, const std::shared_ptr<ProtectionDomain>& domain,
                                     const FrameSizes& sizes) {
  supply_.equip(traits, domain, protocol_.log().frames());
  traits_ = traits;
  sizes_ = sizes;
  longest_frame_ = std::max(longest_frame_, sizes.wire_bytes);
  return supply_.first_receives();
}

bool LinkDriver::resume(Link& link, std::uint64_t peer_last_received, bool same_path) {
  link_ = &link;
  cutter_ = {};
  bulk_.handle_new_link(same_path);
  return protocol_.resume(peer_last_received);
}

void LinkDriver::greet(Bytes greeting) {
  protocol_.handle_receives_posted(supply_.replenish(*link_, protocol_.receives_posted()));
  const Frame& control = supply_.control();
  std::memcpy(control.data + sizeof(FrameHeader), greeting.data(), greeting.size());
  protocol_.stamp(control.data);
  Doorbell doorbell(*this);
  doorbell.add(control.data, sizeof(FrameHeader) + greeting.size(), control.key);
  const bool replays = protocol_.state() == ReliableLink::State::replaying;
  doorbell.ring(replays ? FrameHeader::kGreeting | FrameHeader::kReplaying : FrameHeader::kGreeting);
}

void LinkDriver::on_link_up() {
  protocol_.handle_depth(link_->depth());
  supply_.on_depth_known(link_->depth());
}

void LinkDriver::on_link_lost() {
  link_ = nullptr;
  protocol_.handle_link_lost();
  ack_delay_.cancel();
}

void LinkDriver::on_link_retired() {
  supply_.on_link_retired();
  free_finished(UINT64_MAX);
  free_pieces(UINT64_MAX);
  joiner_.handle_link_retired();
  for (Frame& frame : protocol_.log().frames()) FrameBuilder::drop_pulled_tail(frame);
}

ReliableLink::Heard LinkDriver::receive(Bytes frame) {
  ReliableLink::Heard heard = protocol_.handle_frame(frame);
  supply_.on_received();
  path_.note_received(frame.size());
  loop_.counters.frames_received.add();
  if (heard.flags != 0) [[unlikely]] {
    if ((heard.flags & FrameHeader::kMoreWanted) != 0) supply_.widen();
    if (supply_.borrows()) loop_.start_no_later_than(window_review_, loop_.now() + kWindowReviewPeriod);
    if ((heard.flags & (FrameHeader::kPiece | FrameHeader::kLastPiece)) != 0)
      heard.payload = join_piece(heard);
  }
  return heard;
}

[[gnu::noinline]] Bytes LinkDriver::join_piece(const ReliableLink::Heard& heard) {
  loop_.schedule(forget_joined_);
  return joiner_.add(heard.payload, (heard.flags & FrameHeader::kPiece) == 0, longest_frame_);
}

[[gnu::noinline]] void LinkDriver::measure_path() {
  const TimePoint now = loop_.exact_now();
  bulk_.end_timing(now);
  path_.sample(now, bulk_.shortest_round_trip(), protocol_.last_received(), protocol_.log().last_acked());
  if (traits_.pins_memory && path_.link_is_too_shallow()) loop_.schedule(deepen_);
}

void LinkDriver::transmit(FrameScheduler& source, unsigned max_frames) {
  free_finished(link_->completed());
  if (protocol_.log().has_acked(bulk_.timed_sequence())) [[unlikely]]
    measure_path();
  if (!pieces_.empty()) [[unlikely]]
    free_pieces(link_->completed());
  protocol_.handle_receives_posted(supply_.replenish(*link_, protocol_.receives_posted()));
  Doorbell doorbell(*this);
  const auto replaying = [&] { return protocol_.state() == ReliableLink::State::replaying; };
  if (replaying()) [[unlikely]]
    replay(doorbell);
  if (!replaying()) send_new(doorbell, source, max_frames);
  if (!doorbell.empty()) loop_.note_traffic();

  const bool data_waits = replaying() || source.has_records();
  if (protocol_.handle_backlog(data_waits, !doorbell.empty())) {
    counters_.credit_stalls.add();
    loop_.counters.link_credit_stalls.add();
  }
  if (doorbell.empty() && protocol_.status_due() && may_post_status()) add_status(doorbell);
  while (protocol_.must_give_credit_back() && may_post_status()) [[unlikely]] {
      VERBLINE_PROBE("credit.given_back");
      add_status(doorbell);
    }
  if (!doorbell.empty()) {
    doorbell.ring(protocol_.take_flags());
    // A link that completes frames within post() sends no event to say that there is room again.
    if ((protocol_.must_give_credit_back() && may_post_status()) ||
        (data_waits && max_frames == UINT32_MAX && may_post_data() &&
         (supply_.has_send_frame() ||
          (!pieces_.empty() && pieces_.front().post_number <= link_->completed())))) {
      session_.transmit_soon();
    }
  }
  protocol_.ack_waits() ? loop_.start(ack_delay_) : ack_delay_.cancel();
}

[[gnu::noinline]] void LinkDriver::replay(Doorbell& doorbell) {
  while (protocol_.state() == ReliableLink::State::replaying && may_post_data()) {
    if (link_takes_whole(protocol_.log().next_to_replay())) {
      const Frame& frame = protocol_.stamp_next_replay();
      doorbell.add(frame.data, frame.size, frame.key, frame.tail);
    } else {
      if (!supply_.has_send_frame()) return;
      if (!replay_piece(doorbell)) continue;
    }
    VERBLINE_PROBE("recovery.frame_replayed");
    counters_.frames_replayed.add();
    loop_.counters.frames_replayed.add();
  }
}

bool LinkDriver::link_takes_whole(const Frame& frame) const {
  return frame.size <= sizes_.frame_bytes && frame.size + frame.tail.size() <= sizes_.wire_bytes &&
         (!traits_.pins_memory || FramePool::is_pinned(frame));
}

// True if it was the frame's last.
bool LinkDriver::replay_piece(Doorbell& doorbell) {
  Frame& piece = supply_.take_send_frame();
  pieces_.push_back(piece);
  const bool last = cutter_.cut(protocol_.log().next_to_replay(), piece, sizes_.frame_bytes);
  if (!last) VERBLINE_PROBE("move.frame_cut");
  protocol_.stamp_piece(piece, last);
  doorbell.add(piece.data, piece.size, piece.key);
  return last;
}

void LinkDriver::free_pieces(std::uint64_t completed) {
  while (!pieces_.empty() && pieces_.front().post_number <= completed) supply_.give_back(take_front(pieces_));
}

void LinkDriver::send_new(Doorbell& doorbell, FrameScheduler& source, unsigned max_frames) {
  for (; max_frames != 0 && source.has_records() && may_post_data() && supply_.has_send_frame();
       --max_frames) {
    Frame& frame = supply_.take_send_frame();
    FrameBuilder builder(frame, sizes_.frame_bytes, sizes_.wire_bytes);
    try {
      source.pack(builder);
    } catch (...) {
      supply_.give_back(frame);
      throw;
    }
    if (builder.empty()) return supply_.give_back(frame);
    protocol_.stamp_new(frame);
    doorbell.add(frame.data, frame.size, frame.key, frame.tail);
    if (bulk_.wants_timing(loop_.now())) [[unlikely]]
      bulk_.start_timing(protocol_.log().last_appended(), loop_.exact_now());
    const bool half_of_bulk_window = frame.chunk_bytes != 0 && bulk_.handle_sent(frame.chunk_bytes);
    // Only an ack can free the next frame.
    if (source.take_reply_wanted() || half_of_bulk_window || !supply_.has_send_frame())
      protocol_.announce(FrameHeader::kReplyWanted);
    if (half_of_bulk_window) return;
  }
}

inline void LinkDriver::note_posted_alone() {
  loop_.note_traffic();
  protocol_.handle_posted_without_flags();
  if (!supply_.has_send_frame()) protocol_.announce(FrameHeader::kReplyWanted);
}

// Without a Doorbell, which would put some 40 instructions ahead of the post.
void LinkDriver::post_alone(std::uint32_t stream, std::size_t count, Bytes messages, const Buffer& owner) {
  Frame& frame = supply_.take_send_frame();
  FrameBuilder(frame, sizes_.frame_bytes, sizes_.wire_bytes).add_messages(stream, count, messages, owner);
  protocol_.stamp_new(frame);
  const OutFrame out{{frame.data, frame.size, frame.key}, frame.tail};
  post({&out, 1});
  note_posted_alone();
}

// The link gets the message's length, if it has one, in the head. A replay gets all of it as the tail.
void LinkDriver::post_ahead(std::uint32_t stream, std::span<std::byte> message, const Buffer& owner,
                            Bytes body) {
  Frame& frame = supply_.take_send_frame();
  FrameBuilder(frame, sizes_.frame_bytes, sizes_.wire_bytes).add_as_tail(stream, 1, message, {});
  protocol_.stamp_new(frame);
  const auto prefix = static_cast<std::uint32_t>(message.size() - body.size());
  if (prefix != 0) std::memcpy(frame.data + frame.size, message.data(), kLengthBytes);
  use_link(1, [&] { link_->post_and_keep({{frame.data, frame.size + prefix}, body}, &message[prefix]); });
  frame.tail_owner = owner;  // last, since counting a reference is a locked instruction
  note_posted_alone();
}

[[gnu::noinline]] void LinkDriver::add_status(Doorbell& doorbell) {
  const Frame& control = supply_.control();
  std::byte* slot = control.data + kMaxGreetingFrameBytes + protocol_.take_status_slot() * kStatusSlotBytes;
  protocol_.stamp(slot);
  doorbell.add(slot, sizeof(FrameHeader), control.key);
}

void LinkDriver::announce(std::uint16_t flags) {
  protocol_.announce(flags);
  session_.transmit_soon();
}

void LinkDriver::abort(std::uint16_t more_flags) {
  if (link_ == nullptr || !protocol_.may_abort(link_->completed())) return;
  Doorbell doorbell(*this);
  add_status(doorbell);
  doorbell.ring(FrameHeader::kAbort | more_flags);
}

void LinkDriver::free_finished(std::uint64_t completed) {
  while (Frame* frame = protocol_.log().take_finished(completed)) {
    bulk_.handle_acked(frame->chunk_bytes);
    supply_.give_back(*frame);
  }
}

void LinkDriver::review_window() {
  if (supply_.review_window() && link_ != nullptr) announce(FrameHeader::kGiveBack);
  if (supply_.borrows()) loop_.start(window_review_, loop_.now() + kWindowReviewPeriod);
}

}  // namespace verbline::VERBLINE_ABI::detail

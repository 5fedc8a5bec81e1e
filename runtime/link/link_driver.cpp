#include "runtime/link/link_driver.hpp"

#include "base/failure.hpp"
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
  void add(const OutFrame& frame) {
    if (count_ == slots_.frames.size()) ring(0);
    std::construct_at(&slots_.frames[count_++], frame);
  }
  void add(std::byte* data, std::size_t size, std::uint32_t key) {
    add({{data, static_cast<std::uint32_t>(size), key}, {}});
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

void LinkDriver::lend_tail(const Buffer& owner, OutFrame& out) {
  const std::shared_ptr<MemoryRange> slab = Storage::range_of(owner);
  if (!slab || !slab->file()) return;
  if_memory_allows([&] { out.tail_key = link_->lend(slab->file()); });
  out.tail_offset = static_cast<std::uint32_t>(out.tail.data() - slab->memory().data());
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
  tick_.cancel();
  idle_ = false;
  lends_tails = false;
}

void LinkDriver::on_link_retired() {
  supply_.on_link_retired();
  free_finished(UINT64_MAX);
  free_pieces(UINT64_MAX);
  joiner_.handle_link_retired();
}

// Returns the frame's records, which for a piece are none until the last.
Bytes LinkDriver::follow_flags(std::uint16_t flags, Bytes payload) {
  scheduler_.transmit_soon();
  if ((flags & FrameHeader::kMoreWanted) != 0) supply_.widen();
  if (supply_.borrows()) loop_.start_no_later_than(window_review_, loop_.now() + kWindowReviewPeriod);
  if ((flags & (FrameHeader::kPiece | FrameHeader::kLastPiece)) == 0) return payload;
  loop_.schedule(forget_joined_);
  return joiner_.add(payload, (flags & FrameHeader::kPiece) == 0, longest_frame_);
}

[[gnu::noinline]] void LinkDriver::measure_path() {
  const TimePoint now = loop_.exact_now();
  bulk_.end_timing(now);
  path_.sample(now, bulk_.shortest_round_trip(), protocol_.last_received(), protocol_.log().last_acked());
  if (traits_.pins_memory && path_.link_is_too_shallow()) loop_.schedule(deepen_);
}

void LinkDriver::transmit(unsigned max_frames) {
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
  if (!replaying()) send_new(doorbell, max_frames);
  if (!doorbell.empty()) loop_.note_traffic();

  const bool data_waits = replaying() || scheduler_.has_records();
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
      scheduler_.transmit_soon();
    }
  }
  if (protocol_.ack_waits()) keep_ticking();
  idle_ = protocol_.is_quiet() && scheduler_.is_empty();
}

[[gnu::noinline]] void LinkDriver::replay(Doorbell& doorbell) {
  while (protocol_.state() == ReliableLink::State::replaying && may_post_data()) {
    if (link_takes_whole(protocol_.log().next_to_replay())) {
      const Frame& frame = protocol_.stamp_next_replay();
      doorbell.add(out_frame(frame));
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

void LinkDriver::send_new(Doorbell& doorbell, unsigned max_frames) {
  for (; max_frames != 0 && scheduler_.has_records() && may_post_data() && supply_.has_send_frame();
       --max_frames) {
    Frame& frame = supply_.take_send_frame();
    FrameBuilder builder(frame, sizes_.frame_bytes, sizes_.wire_bytes);
    try {
      scheduler_.pack(builder);
    } catch (...) {
      supply_.give_back(frame);
      throw;
    }
    if (builder.empty()) return supply_.give_back(frame);
    protocol_.stamp_new(frame);
    doorbell.add(out_frame(frame));
    if (bulk_.wants_timing(loop_.now())) [[unlikely]]
      bulk_.start_timing(protocol_.log().last_appended(), loop_.exact_now());
    const bool half_of_bulk_window = frame.pulled_bytes != 0 && bulk_.handle_sent(frame.pulled_bytes);
    // Only an ack can free the next frame.
    if (scheduler_.take_reply_wanted() || half_of_bulk_window || !supply_.has_send_frame())
      protocol_.announce(FrameHeader::kReplyWanted);
    if (half_of_bulk_window) return;
  }
}

[[gnu::noinline]] void LinkDriver::add_status(Doorbell& doorbell) {
  const Frame& control = supply_.control();
  std::byte* slot = control.data + kMaxGreetingFrameBytes + protocol_.take_status_slot() * kStatusSlotBytes;
  protocol_.stamp(slot);
  doorbell.add(slot, sizeof(FrameHeader), control.key);
}

void LinkDriver::announce(std::uint16_t flags) {
  protocol_.announce(flags);
  scheduler_.transmit_soon();
}

void LinkDriver::abort(std::uint16_t more_flags) {
  if (link_ == nullptr || !protocol_.may_abort(link_->completed())) return;
  Doorbell doorbell(*this);
  add_status(doorbell);
  doorbell.ring(FrameHeader::kAbort | more_flags);
}

void LinkDriver::review_window() {
  if (supply_.review_window() && link_ != nullptr) announce(FrameHeader::kGiveBack);
  if (supply_.borrows()) loop_.start(window_review_, loop_.now() + kWindowReviewPeriod);
}

}  // namespace verbline::VERBLINE_ABI::detail

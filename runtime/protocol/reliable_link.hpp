#pragma once
#include <array>

#include "runtime/protocol/flow/link_credit.hpp"
#include "runtime/protocol/replay_log.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The sequence of frames between two ends, over one link after another: link credit, acks, status frames and
// replay. `completed` is how many of the current link's posts it has finished with.
//
// An ack rides on every frame. One needs a status frame of its own only when the peer asks for a reply, when
// link credit is due, or when no frame has left for a millisecond: see status_due() and ack_waits().
class ReliableLink {
 public:
  enum class State : std::uint8_t { down, replaying, sending };
  static constexpr std::size_t kStatusSlots = 32;

  State state() const { return state_; }
  ReplayLog& log() { return log_; }
  std::uint64_t last_received() const { return received_; }
  bool awaits_peer() const { return !log_.all_acked() || link_.starved; }

  // Starts over on a new link, and returns whether the peer's word acked anything.
  bool resume(std::uint64_t peer_last_received) {
    link_ = {};
    const bool acked = log_.resume_after(peer_last_received);
    state_ = log_.replaying() ? State::replaying : State::sending;
    return acked;
  }
  void handle_depth(unsigned depth) { link_.depth = depth; }
  // Those of the TLS handshake, which `completed` counts too.
  void handle_earlier_posts(std::uint64_t frames) { link_.posts = link_.posts_before_greeting = frames; }
  void handle_link_lost() { state_ = State::down; }

  struct Heard {
    std::uint16_t flags;
    Bytes payload;  // records, or a greeting
    bool ack_moved;
  };
  [[gnu::always_inline]] Heard handle_frame(Bytes frame) {  // throws Errc::malformed
    const FrameHeader header = take_frame_header(frame);
    link_.credit.on_frame(header.credit);
    const bool ack_moved = log_.on_ack(header.ack);
    if (!frame.empty() && (header.flags & (FrameHeader::kGreeting | FrameHeader::kPiece)) == 0)
      expect(header.sequence == static_cast<std::uint32_t>(++received_), "a frame out of sequence");
    if (header.flags != 0) [[unlikely]] {
      link_.status_wanted |= (header.flags & FrameHeader::kReplyWanted) != 0;
      link_.giving_back |= (header.flags & FrameHeader::kGiveBack) != 0;
    }
    return {header.flags, frame, ack_moved};
  }
  // The peer reuses its memory once a frame is acked, so a frame that is being read there is not acked yet.
  // Call it before handle_frame(), and again afterwards.
  void withhold_ack(bool withheld) { most_acked_ = withheld ? received_ : UINT64_MAX; }

  std::uint64_t receives_posted() const { return link_.credit.window(); }
  void handle_receives_posted(unsigned count) { link_.credit.on_posted(count); }

  // Data. Each of these frames is stamped, and must then be posted.
  bool may_post_data(std::uint64_t completed) const {
    return link_.credit.may_send_data() && has_room(completed);
  }
  [[gnu::always_inline]] void stamp_new(Frame& frame) {
    log_.append(frame);
    stamp_sequenced(frame);
  }
  Frame& stamp_next_replay() {
    Frame& frame = log_.replay_next();
    if (!log_.replaying()) state_ = State::sending;
    stamp_sequenced(frame);
    return frame;
  }
  // For a copy of part of the next frame to replay. The last piece bears that frame's sequence.
  void stamp_piece(Frame& piece, bool last) {
    if (last) log_.replay_next();
    if (!log_.replaying()) state_ = State::sending;
    stamp_sequenced(piece);
    store(piece.data, last ? FrameHeader::kLastPiece : FrameHeader::kPiece);
  }
  // After a round of data frames. True if that is a new stall for want of link credit.
  bool handle_backlog(bool data_waits, bool posted_any) {
    const bool was_starved = std::exchange(link_.starved, data_waits && !link_.credit.may_send_data());
    if (!link_.starved || (was_starved && !posted_any)) return false;
    link_.flags |= FrameHeader::kMoreWanted;
    return true;
  }

  // Status frames. While data waits for link credit, a wish for one is put off, or replies could starve it.
  bool status_due() const { return link_.credit.grant_due() || (link_.status_wanted && !link_.starved); }
  bool grant_due() const { return link_.credit.grant_due(); }
  bool ack_waits() const { return ack_sent_ != received_ && !link_.status_wanted; }
  // Called every millisecond or so while ack_waits(). An ack that no frame took along gets one of its own.
  void handle_tick() {
    link_.status_wanted |= ack_waits() && std::exchange(posts_at_tick_, link_.posts) == link_.posts;
  }
  void handle_ticks_begun() { posts_at_tick_ = link_.posts; }
  // Whether nothing is to be posted unless there are records.
  bool is_quiet() const {
    return state_ == State::sending && !status_due() && !link_.giving_back && !link_.starved;
  }
  bool must_give_credit_back() {
    return link_.giving_back = link_.giving_back && link_.credit.available() > kReservedReceives;
  }
  bool may_abort(std::uint64_t completed) const {
    return state_ != State::down && link_.posts != link_.posts_before_greeting && may_post_status(completed);
  }
  bool may_post_status(std::uint64_t completed) const {
    return link_.credit.may_send_status() && has_room(completed) &&
           link_.status_posts[link_.statuses % kStatusSlots] <= completed;
  }
  std::size_t take_status_slot() {  // for the frame that is stamped next
    const std::size_t slot = link_.statuses++ % kStatusSlots;
    link_.status_posts[slot] = link_.posts + 1;
    return slot;
  }
  [[gnu::always_inline]] void stamp(std::byte* frame) {
    ack_sent_ = std::min(received_, most_acked_);
    store_header(frame, FrameHeader{0, link_.credit.spend(), static_cast<std::uint32_t>(log_.last_posted()),
                                    static_cast<std::uint32_t>(ack_sent_)});
    ++link_.posts;
  }

  // Flags go on the last frame of a doorbell, which will be a status frame if no data is going.
  void announce(std::uint16_t flags) {
    link_.flags |= flags;
    link_.status_wanted = true;
  }
  std::uint16_t take_flags() {
    link_.status_wanted = false;
    return std::exchange(link_.flags, 0);
  }

 private:
  struct CurrentLink {
    LinkCredit credit;
    std::uint64_t posts = 0;
    std::uint64_t posts_before_greeting = 0;
    std::uint64_t depth = kFirstDepth;
    std::array<std::uint64_t, kStatusSlots> status_posts{};  // the post that last used each slot
    std::size_t statuses = 0;
    std::uint16_t flags = 0;
    bool status_wanted = false;
    bool giving_back = false;
    bool starved = false;  // data waits only for link credit
  };

  bool has_room(std::uint64_t completed) const { return link_.posts - completed < link_.depth; }
  [[gnu::always_inline]] void stamp_sequenced(Frame& frame) {
    // Two ends that both broke this would only stall until link_timeout, which a recovery then hides.
    VERBLINE_INVARIANT(link_.credit.available() > 1);
    stamp(frame.data);
    frame.post_number = link_.posts;
  }

  State state_ = State::down;
  ReplayLog log_;
  std::uint64_t received_ = kSequenceOrigin;
  std::uint64_t ack_sent_ = kSequenceOrigin;
  std::uint64_t most_acked_ = UINT64_MAX;
  std::uint64_t posts_at_tick_ = 0;
  CurrentLink link_;
};

}  // namespace verbline::VERBLINE_ABI::detail

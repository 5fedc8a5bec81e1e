#pragma once
#include "runtime/channel/frame_scheduler.hpp"
#include "runtime/endpoint/frame_supply.hpp"
#include "runtime/protocol/flow/path_meter.hpp"
#include "runtime/protocol/frame_pieces.hpp"
#include "runtime/protocol/reliable_link.hpp"
#include "runtime/wire/handshake_messages.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Does what a ReliableLink decides: fills frames, posts them, and keeps receives posted. It belongs to one
// loop.
class LinkDriver : Immovable {
 public:
  // `deepen` is scheduled while the path holds more frames than the link allows.
  LinkDriver(Loop& loop, FrameStores& frames, SessionLink& session, EndpointCounters& counters,
             BulkWindow& bulk, PathMeter& path, Job& deepen)
      : loop_(loop),
        session_(session),
        counters_(counters),
        bulk_(bulk),
        path_(path),
        deepen_(deepen),
        supply_(frames) {}
  ~LinkDriver();

  ReliableLink& protocol() { return protocol_; }
  const Traits& traits() const { return traits_; }  // once equipped
  // Before a link carries frames. Returns the receives to post on it first. Throws out_of_memory.
  std::vector<Slice> equip(const Traits&, const std::shared_ptr<ProtectionDomain>&, const FrameSizes&);
  // Starts over on a new link, and returns whether the peer's word acked anything.
  bool resume(Link&, std::uint64_t peer_last_received, bool same_path);
  void greet(Bytes greeting);
  void on_link_up();
  void on_link_lost();
  void on_link_retired();

  ReliableLink::Heard receive(Bytes frame);  // throws Errc::malformed
  // Replays, then sends up to `max_frames` new frames, then a status frame if one is due.
  void transmit(FrameScheduler&, unsigned max_frames);
  // For one message ahead of the next transmit(), which must follow. No receive is posted again and no frame
  // freed, so a handler that is still reading its frame may do this.
  bool may_post_alone() {
    return protocol_.state() == ReliableLink::State::sending && may_post_data() &&
           supply_.has_send_frame_at_hand();
  }
  void post_alone(std::uint32_t stream, std::size_t count, Bytes messages, const Buffer& owner);
  void post_ahead(std::uint32_t stream, std::span<std::byte> message, const Buffer& owner, Bytes body);
  void free_acked_frames() {
    if (link_ != nullptr) free_finished(link_->completed());
  }
  void announce(std::uint16_t flags);
  void abort(std::uint16_t more_flags);  // tells the peer, if that can be done at once

 private:
  class Doorbell;

  bool may_post_data() const { return protocol_.may_post_data(link_->completed()); }
  bool may_post_status() const { return protocol_.may_post_status(link_->completed()); }
  void measure_path();
  void replay(Doorbell&);
  bool link_takes_whole(const Frame&) const;
  bool replay_piece(Doorbell&);
  Bytes join_piece(const ReliableLink::Heard&);
  void free_pieces(std::uint64_t completed);
  void send_new(Doorbell&, FrameScheduler&, unsigned max_frames);
  void add_status(Doorbell&);
  void post(std::span<const OutFrame>);
  template <class Post>
  void use_link(std::size_t frames, Post);
  void note_posted_alone();
  void free_finished(std::uint64_t completed);
  void review_window();

  Loop& loop_;
  SessionLink& session_;
  EndpointCounters& counters_;
  BulkWindow& bulk_;
  PathMeter& path_;
  Job& deepen_;
  FrameSupply supply_;
  ReliableLink protocol_;
  Traits traits_{};
  FrameSizes sizes_;
  std::uint32_t longest_frame_ = 0;  // on any link so far
  Link* link_ = nullptr;
  FrameCutter cutter_;
  FrameList pieces_;  // posted, oldest first
  FrameJoiner joiner_;
  Job forget_joined_{[this] { joiner_.forget_whole(); }};
  ShortTimer ack_delay_{[this] {
    protocol_.handle_ack_delay_over();
    session_.transmit_soon();
  }};
  Timer window_review_{[this] { review_window(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <array>

#include "runtime/endpoint/frame_supply.hpp"
#include "runtime/mailbox/channel_mux.hpp"
#include "runtime/protocol/replay_log.hpp"
#include "runtime/wire/handshake_messages.hpp"

namespace verbline::detail {

// The sequence of frames between two ends, over one link after another: link credit, acks, status frames and
// replay. It keeps no time, beyond acking within a millisecond.
class LinkDriver : Immovable {
 public:
  LinkDriver(Worker&, SessionLink&, EndpointCounters&);
  ~LinkDriver();

  // Before a link carries frames. Throws out_of_memory.
  void equip(const Traits& traits, const std::shared_ptr<ProtectionDomain>& domain, const FrameSizes& sizes);
  std::vector<Slice> first_receives() { return supply_.first_receives(); }
  // Starts over on a new link, and returns whether the peer's word acked anything.
  bool resume(Link&, std::uint64_t peer_last_received);
  void greet(Bytes greeting);
  void on_link_lost();
  void on_link_retired();

  struct Heard {
    std::uint16_t flags;
    Bytes payload;  // records, or a greeting
    bool ack_moved;
  };
  Heard receive(Bytes frame);  // throws Errc::malformed

  // Replays, then sends up to `max_frames` new frames from `source`, then a status if it is
  // due.
  void transmit(ChannelMux& source, unsigned max_frames);
  // For one message ahead of the next transmit(), which must follow. No receive is posted again and no frame
  // freed, so a handler that is still reading its frame may do this.
  bool may_post_alone() {
    return !transmitting_ && !log_.replaying() && may_post_data() && supply_.has_send_frame_at_hand();
  }
  void post_alone(std::uint32_t stream, Bytes message);
  // Puts these flags on the next frame, which will be a status frame if no data is going.
  void announce(std::uint16_t flags) {
    flags_ |= flags;
    status_wanted_ = true;
  }
  void abort();  // tells the peer, if that can be done at once

  bool awaits_peer() const { return !log_.all_acked() || starved_; }
  const ReplayLog& log() const { return log_; }
  std::uint64_t last_received() const { return received_; }
  const FrameSizes& sizes() const { return sizes_; }

 private:
  static constexpr std::size_t kBatchFrames = 64;
  static constexpr std::size_t kStatusSlots = 32;
  static constexpr std::size_t kStatusSlotBytes = 16;
  static_assert(kMaxGreetingFrameBytes + kStatusSlots * kStatusSlotBytes <= kControlFrameBytes);

  class Batch;

  bool link_has_room() const { return posts_ - link_->completed() < kMaxIncompleteFrames; }
  bool may_post_data() const { return credit_.may_send_data() && link_has_room(); }
  bool may_post_status() const;
  bool status_due() const { return credit_.grant_due() || (status_wanted_ && !starved_); }
  void replay(Batch&);
  void send_new(Batch&, ChannelMux&, unsigned max_frames);
  void post_sequenced(Batch&, Frame&);
  void post_status(Batch&);
  void ring(std::span<const OutFrame>);
  void post(Batch&, const OutFrame&);
  void write_header(std::byte* frame);
  void free_finished(std::uint64_t completed);
  void review_window();

  Loop& loop_;
  SessionLink& carrier_;
  EndpointCounters& counters_;
  FrameSupply supply_;
  ReplayLog log_;
  FrameSizes sizes_;
  std::uint64_t received_ = kSequenceOrigin;
  std::uint64_t ack_sent_ = kSequenceOrigin;

  // Of the current link.
  Link* link_ = nullptr;
  LinkCredit credit_;
  std::uint64_t posts_ = 0;
  std::array<std::uint64_t, kStatusSlots> status_posts_{};  // the post that last used each slot
  std::size_t statuses_ = 0;
  std::uint16_t flags_ = 0;
  bool status_wanted_ = false;
  bool giving_back_ = false;
  bool transmitting_ = false;  // which can run a `released` callback, and that may send
  bool starved_ = false;       // data waits only for link credit

  ShortTimer ack_timer_;
  Timer window_timer_;
};

}  // namespace verbline::detail

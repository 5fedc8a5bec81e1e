#pragma once
#include "runtime/link/frame_scheduler.hpp"
#include "runtime/link/frame_supply.hpp"
#include "runtime/pool/storage.hpp"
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
  LinkDriver(Loop& loop, FrameStores& frames, FrameScheduler& scheduler, EndpointCounters& counters,
             BulkWindow& bulk, PathMeter& path, Job& deepen)
      : loop_(loop),
        scheduler_(scheduler),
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
  // For a frame of the TLS handshake, which costs no link credit.
  void post_receive_again(Link& link) {
    if (traits_.pins_memory) supply_.post_again(link);
  }
  void on_link_up();
  void on_link_lost();
  void on_link_retired();

  // Throws Errc::malformed.
  [[gnu::always_inline]] ReliableLink::Heard receive(Bytes frame, std::size_t tail_bytes) {
    ReliableLink::Heard heard = protocol_.handle_frame(frame);
    traits_.pins_memory ? supply_.on_received() : protocol_.handle_receives_posted(1);
    path_.note_received(frame.size() + tail_bytes);
    loop_.counters.frames_received.add();
    if (heard.flags != 0) [[unlikely]]
      heard.payload = follow_flags(heard.flags, heard.payload);
    return heard;
  }
  // After a frame has been handled. Most frames leave nothing to send, and need no transmit().
  [[gnu::always_inline]] void settle() {
    if (!idle_ || (traits_.pins_memory && !restore_receives()) || protocol_.grant_due() ||
        protocol_.log().has_acked(bulk_.timed_sequence()))
      return scheduler_.transmit_soon();
    free_finished(link_->completed());
    keep_ticking();
  }
  void on_completed() {
    if (!idle_ || !pieces_.empty()) return scheduler_.transmit_soon();
    free_acked_frames();
  }
  // Replays, then sends up to `max_frames` new frames, then a status frame if one is due.
  void transmit(unsigned max_frames);

  // These two post one record of messages at once. No receive is posted again and no frame freed, so a
  // handler that is still reading its frame may do this.
  bool may_post_alone() const { return idle_ && may_post_data() && supply_.has_send_frame_at_hand(); }
  [[gnu::always_inline]] void post_alone(std::uint32_t id, std::size_t count, Bytes messages,
                                         const Buffer& owner) {
    Frame& frame = supply_.take_send_frame();
    FrameBuilder(frame, sizes_.frame_bytes, sizes_.wire_bytes).add_messages(id, count, messages, owner);
    protocol_.stamp_new(frame);
    use_link(1, [&] { link_->post_one(out_frame(frame)); });
    loop_.note_traffic();

    if (!supply_.has_send_frame()) [[unlikely]]
      announce(FrameHeader::kReplyWanted);  // only an ack can free the next frame
    keep_ticking();
  }
  void free_acked_frames() {
    if (link_ != nullptr) free_finished(link_->completed());
  }
  void announce(std::uint16_t flags);
  void abort(std::uint16_t more_flags);  // tells the peer, if that can be done at once

  bool lends_tails = false;  // the peer may read messages where they lie in our queues

 private:
  class Doorbell;

  bool may_post_data() const { return protocol_.may_post_data(link_->completed()); }
  bool may_post_status() const { return protocol_.may_post_status(link_->completed()); }
  // False if that is left to transmit(), which posts many together and follows the window.
  bool restore_receives() {
    if (scheduler_.transmit_is_due() || !supply_.is_steady()) return false;
    protocol_.handle_receives_posted(supply_.repost_spent(*link_));
    return true;
  }
  void measure_path();
  void replay(Doorbell&);
  bool link_takes_whole(const Frame&) const;
  bool replay_piece(Doorbell&);
  Bytes follow_flags(std::uint16_t flags, Bytes payload);
  void free_pieces(std::uint64_t completed);
  void send_new(Doorbell&, unsigned max_frames);
  void add_status(Doorbell&);
  void post(std::span<const OutFrame>);
  OutFrame out_frame(const Frame& frame) {
    OutFrame out{{frame.data, frame.size, frame.key}, frame.tail};
    if (!frame.tail.empty() && frame.pulled_bytes == 0 && lends_tails) lend_tail(frame.tail_owner, out);
    return out;
  }
  void lend_tail(const Buffer& owner, OutFrame&);
  template <class Post>
  [[gnu::always_inline]] void use_link(std::size_t frames, Post post) {
    try {
      post();
    } catch (const std::bad_alloc&) {
      idle_ = false;
      protocol_.handle_link_lost();  // it may have sent half a frame, so not even an abort may follow
      throw;
    }
    loop_.counters.frames_sent.add(frames);
    loop_.counters.doorbells.add();
  }
  [[gnu::always_inline]] void free_finished(std::uint64_t completed) {
    while (Frame* frame = protocol_.log().take_finished(completed)) {
      bulk_.handle_acked(frame->pulled_bytes);
      supply_.give_back(*frame);
    }
  }
  void keep_ticking() {
    if (tick_.is_linked()) return;
    protocol_.handle_ticks_begun();
    loop_.start(tick_);
  }
  void review_window();

  Loop& loop_;
  FrameScheduler& scheduler_;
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
  bool idle_ = false;  // the last transmit() left nothing that waits for a frame
  FrameCutter cutter_;
  FrameList pieces_;  // posted, oldest first
  FrameJoiner joiner_;
  Job forget_joined_{[this] { joiner_.forget_whole(); }};
  // Within a millisecond of any frame, a transmit() sends the ack that is still owed and updates the timers.
  ShortTimer tick_{[this] {
    protocol_.handle_tick();
    scheduler_.transmit_soon();
  }};
  Timer window_review_{[this] { review_window(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once

#include "runtime/pool/frame_pool.hpp"
#include "runtime/protocol/flow/link_credit.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The frames of one endpoint: those reserved for it, which it hands from link to link, and the shared ones
// that it borrows under load. It is also the ledger of posted receives, so nothing depends on flush
// completions. It belongs to one loop.
class FrameSupply : Immovable {
 public:
  explicit FrameSupply(FrameStores& stores) : stores_(stores) {}
  ~FrameSupply() { release(); }

  // Makes every frame ready for a link of this domain, and those of `in_use` if they are pinned at all.
  // Throws out_of_memory.
  void equip(const Traits&, const std::shared_ptr<ProtectionDomain>&, FrameList& in_use);
  void release();  // with no frame in use
  const Frame& control() const { return *control_; }

  bool has_send_frame() { return !spare_.empty() || store_->shared.can_take(); }
  bool has_send_frame_at_hand() const { return !spare_.empty() || store_->shared.has_free(); }
  Frame& take_send_frame() { return spare_.empty() ? store_->shared.take() : take_front(spare_); }
  void give_back(Frame& frame) {
    frame.shared ? FramePool::give_back(frame) : spare_.push_front(frame);
    if (frame.tail.empty()) return;
    frame.tail = {};
    std::exchange(frame.tail_owner, {});
  }

  // Moves the reserved receives into the ledger, for the caller to post.
  std::vector<Slice> first_receives();
  void on_received() {  // only where receives are posted
    ++frames_lately_;
    spent_.push_back(take_front(posted_));
  }
  void post_again(Link& link) { post_one(link, take_front(posted_)); }  // in the place of on_received()
  bool is_steady() const { return borrowed_ == wanted_; }
  // While it is steady. Returns how many.
  unsigned repost_spent(Link& link) {
    unsigned count = 0;
    for (; !spent_.empty(); ++count) post_one(link, take_front(spent_));
    return count;
  }
  // Posts receives up to the window, and returns how many credits that adds.
  unsigned replenish(Link& link, std::uint64_t window) {
    if (!pins_) return kFirstDepth - static_cast<unsigned>(window);
    return spent_.empty() && borrowed_ >= wanted_ ? 0 : repost(link);
  }
  void on_depth_known(unsigned depth) { depth_ = depth; }
  void on_link_retired();

  // The window follows the traffic.
  void widen();
  bool borrows() const { return borrowed_ != 0 || wanted_ != 0; }
  // Called now and then while it borrows. True if the peer should give its spare credit back.
  bool review_window();

 private:
  void take_reserved(FrameStore&, bool pins);
  unsigned repost(Link&);
  void post_one(Link& link, Frame& frame) {
    posted_.push_back(frame);
    const Slice receive = slice_of(frame);
    link.post_receives({&receive, 1});
  }
  Slice slice_of(const Frame& frame) const { return {frame.data, store_->frame_bytes, frame.key}; }

  FrameStores& stores_;
  FrameStore* store_ = nullptr;
  bool pins_ = false;
  Frame* control_ = nullptr;
  FrameList spare_;   // the reserved send frames
  FrameList posted_;  // oldest first
  FrameList spent_;
  unsigned borrowed_ = 0;  // shared receives
  unsigned wanted_ = 0;
  unsigned depth_ = kFirstDepth;
  std::uint64_t frames_lately_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail

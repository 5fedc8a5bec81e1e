#include "runtime/link/frame_supply.hpp"

#include <boost/container/static_vector.hpp>

namespace verbline::VERBLINE_ABI::detail {
namespace {

// Where nothing is pinned one is enough, and lets max_endpoints fit in max_pool_bytes.
constexpr unsigned reserved_send_frames(bool pins) { return pins ? 2 : 1; }

}  // namespace

void FrameSupply::equip(const Traits& traits, const std::shared_ptr<ProtectionDomain>& domain,
                        FrameList& in_use) {
  FrameStore& store = stores_.get(domain, traits.frame_bytes);
  const bool old_frames_serve =
      store_ != nullptr && pins_ == traits.pins_memory && store_->frame_bytes == store.frame_bytes;
  // A reserve with nothing in it moves to the new device, rather than be pinned on both.
  if (!old_frames_serve || (store_ != &store && in_use.empty())) {
    try {
      take_reserved(store, traits.pins_memory);
      for (Frame& frame : in_use) frame.shared = true;
    } catch (const Error&) {
      stores_.note_shortage();
      if (!old_frames_serve) throw;
    }
  }
  pins_ = traits.pins_memory;
  if (!pins_) wanted_ = 0;
  FramePool::key_for(*control_, domain);
  for (FrameList* list : {&spare_, &spent_, &in_use})
    for (Frame& frame : *list) FramePool::key_for(frame, domain);
  if (store_ != nullptr) --store_->users;
  store_ = &store;
  ++store.users;
}

// The old reserve is given up only once the new one is whole.
void FrameSupply::take_reserved(FrameStore& store, bool pins) {
  FrameList taken;
  const unsigned sends = reserved_send_frames(pins);
  Frame* control = nullptr;
  try {
    for (unsigned count = sends + (pins ? kReservedReceives : 0); count != 0; --count)
      taken.push_back(store.reserved.take());
    control = &store.control.take();
  } catch (...) {
    while (!taken.empty()) FramePool::give_back(take_front(taken));
    throw;
  }
  release();
  control_ = control;
  for (unsigned count = sends; count != 0; --count) spare_.push_back(take_front(taken));
  spent_.swap(taken);
}

void FrameSupply::release() {
  on_link_retired();
  for (FrameList* list : {&spare_, &spent_})
    while (!list->empty()) FramePool::give_back(take_front(*list));
  if (control_ != nullptr) FramePool::give_back(*std::exchange(control_, nullptr));
  if (store_ != nullptr) --std::exchange(store_, nullptr)->users;
}

std::vector<Slice> FrameSupply::first_receives() {
  std::vector<Slice> slices;
  for (const Frame& frame : spent_) slices.push_back(slice_of(frame));
  posted_.swap(spent_);
  return slices;
}

unsigned FrameSupply::repost(Link& link) {
  boost::container::static_vector<Slice, kFirstDepth> slices;
  unsigned count = 0;
  const auto post = [&](Frame& frame) {
    if (slices.size() == kFirstDepth) {
      link.post_receives({slices.data(), slices.size()});
      slices.clear();
    }
    slices.push_back(slice_of(frame));
    posted_.push_back(frame);
    ++count;
  };
  while (!spent_.empty()) {
    Frame& frame = take_front(spent_);
    if (frame.shared && borrowed_ > wanted_) {
      --borrowed_;
      FramePool::give_back(frame);
    } else {
      post(frame);
    }
  }
  for (; borrowed_ < wanted_ && store_->shared.can_take(); ++borrowed_) post(store_->shared.take());
  wanted_ = std::min(wanted_, borrowed_);
  if (count != 0) link.post_receives({slices.data(), slices.size()});
  return count;
}

// What was wanted stays, so that a busy endpoint has its window back at once.
void FrameSupply::on_link_retired() {
  spent_.splice(spent_.end(), posted_);
  spent_.remove_and_dispose_if([](const Frame& frame) { return frame.shared; },
                               [](Frame* frame) { FramePool::give_back(*frame); });
  borrowed_ = 0;
  depth_ = kFirstDepth;
  wanted_ = std::min(wanted_, depth_ - kReservedReceives);
}

void FrameSupply::widen() {
  if (!pins_) return;
  const unsigned factor = stores_.are_short() ? 2 : 4;
  wanted_ = std::min(factor * (kReservedReceives + wanted_), depth_) - kReservedReceives;
}

bool FrameSupply::review_window() {
  const bool idle = std::exchange(frames_lately_, 0) < kReservedReceives + borrowed_ || wanted_ == 0;
  if (idle) wanted_ = 0;
  if (stores_.are_short()) wanted_ /= 2;  // so that latecomers get a share
  return idle && borrowed_ != 0;
}

}  // namespace verbline::VERBLINE_ABI::detail

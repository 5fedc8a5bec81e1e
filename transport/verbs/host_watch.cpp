#include "transport/verbs/host_watch.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

constexpr Duration kWatchPeriod = 500ms;
// GIDs and port states follow a change a little later, and nothing announces them.
constexpr unsigned kLooksPerChange = 3;

}  // namespace

void HostWatch::add(Observer& observer) noexcept {
  if (observers_.empty()) (void)changes_.any();
  observers_.push_back(observer);
  fabric_.thread.start_timer(ticking_, kWatchPeriod);
}

void HostWatch::remove(Observer& observer) noexcept {
  observer.unlink();
  if (!observers_.empty()) return;
  ticking_.unlink();
  changes_ = {};
  looks_due_ = 0;
}

void HostWatch::tick() {
  if (changes_.any()) looks_due_ = kLooksPerChange;
  if (looks_due_ == 0) return fabric_.thread.start_timer(ticking_, kWatchPeriod);
  // An observer may log, and the host's sink may then close any listener.
  List<Observer> untold;
  untold.swap(observers_);
  try {
    fabric_.fresh_host();
    while (!untold.empty()) {
      observers_.push_back(take_front(untold));
      observers_.back().on_host_changed();
    }
    if (looks_due_ != 0) --looks_due_;
  } catch (const std::exception&) {
    observers_.splice(observers_.end(), untold);
  }
  if (!observers_.empty()) fabric_.thread.start_timer(ticking_, kWatchPeriod);
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

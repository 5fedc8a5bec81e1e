#pragma once
#include <algorithm>
#include <vector>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The links that a TransportWorker looks at on every pass; the rest wait for the Poller. Each has a `bool
// active`. Links may be added and removed during a sweep.
template <class AnyLink>
class ActiveSet {
 public:
  std::size_t size() const { return links_.size(); }

  void add(AnyLink& link) {
    if (link.active) return;
    links_.push_back(&link);
    link.active = true;
  }

  void remove(AnyLink& link) {
    if (!link.active) return;
    *std::find(links_.begin(), links_.end(), &link) = nullptr;
    link.active = false;
  }

  // Visits every link, and removes those for which `stays` returns false.
  template <class Stays>
  void sweep(Stays&& stays) {
    for (std::size_t at = 0; at < links_.size();) {
      if (links_[at] != nullptr && stays(*links_[at])) {
        ++at;
        continue;
      }
      if (links_[at] != nullptr) links_[at]->active = false;
      links_[at] = links_.back();
      links_.pop_back();
    }
  }

 private:
  std::vector<AnyLink*> links_;
};

}  // namespace verbline::VERBLINE_ABI::detail

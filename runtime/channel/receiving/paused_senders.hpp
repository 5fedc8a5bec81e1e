#pragma once
#include <memory>
#include <utility>
#include <vector>

#include "runtime/channel/receiving/inlet.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The senders whose handlers have sent into something that is full. Their messages wait until it has room, so
// back-pressure travels up a chain of handlers. Its user locks it, but takes the senders out to resume them.
class PausedSenders {
 public:
  bool empty() const { return inlets_.empty(); }
  // False if it was paused here already.
  bool pause(Inlet& inlet) {
    if (any_of(inlets_, [&](const auto& each) { return each.get() == &inlet; })) return false;
    inlets_.push_back(inlet.shared_from_this());
    ++inlet.full_outboxes;
    ++inlet.mailbox().paused_senders;
    inlet.mailbox().interrupt();
    return true;
  }
  void resume() const noexcept {
    for (const auto& inlet : inlets_) {
      --inlet->full_outboxes;
      --inlet->mailbox().paused_senders;
      inlet->wake();
    }
  }

 private:
  std::vector<std::shared_ptr<Inlet>> inlets_;
};

}  // namespace verbline::VERBLINE_ABI::detail

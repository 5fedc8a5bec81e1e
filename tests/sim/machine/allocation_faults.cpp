#include "tests/sim/machine/allocation_faults.hpp"

#include "runtime/channel/receiving/inlet.hpp"

namespace verbline::sim {

// Not while a handler's message is decoded: its sink could not tell whose that was.
bool AllocationFaults::strikes() {
  if (left_ == 0 || shielded_ || detail::Loop::current() == nullptr ||
      detail::HandlerScope::current != nullptr)
    return false;
  if (until_first_ != 0) {
    --until_first_;
    return false;
  }
  --left_;
  ++struck_;
  return true;
}

}  // namespace verbline::sim

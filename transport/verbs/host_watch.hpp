#pragma once
#include "transport/verbs/device/fabric.hpp"
#include "transport/verbs/host/host_changes.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// Tells listeners that devices or addresses have come or gone, which rdma_cm does not. It belongs to the
// control thread, and runs only while it has an observer.
class HostWatch : Immovable {
 public:
  class Observer : public ListHook<> {
   public:
    virtual ~Observer() = default;
    // Fabric::host() is current. If this throws, it is called again.
    virtual void on_host_changed() = 0;
  };

  explicit HostWatch(Fabric& fabric) : fabric_(fabric) {}

  // It hears of all that changes from now on.
  void add(Observer&) noexcept;
  void remove(Observer&) noexcept;

 private:
  void tick();

  Fabric& fabric_;
  HostChanges changes_;
  List<Observer> observers_;
  unsigned looks_due_ = 0;
  ControlThread::Timer ticking_{[this] { tick(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

#pragma once
#include <atomic>
#include <mutex>

#include "runtime/mailbox/inlet.hpp"
#include "runtime/progress/gate.hpp"

namespace verbline::detail {

// The inlets that found another thread in a handler which is not concurrent. They sleep, and are woken one at
// a time in order, so that no loop spins and none is starved. Thread-safe, and free while nobody waits.
class Turns : Immovable {
 public:
  bool allow(const Inlet& inlet) { return !waiting_ || is_first(inlet); }
  void join(Inlet&, const Gate& handler);
  void on_handler_free(const Inlet& by) {
    if (waiting_) wake_first_unless(&by);
  }
  void leave(Inlet&);
  void close();

 private:
  bool is_first(const Inlet&);
  void wake_first_unless(const Inlet*);

  std::atomic<bool> waiting_{false};
  std::mutex mutex_;
  List<Inlet, Turns> line_;
  bool closed_ = false;
};

}  // namespace verbline::detail

#pragma once
#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>

#include "verbline/detail/interface.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

// A copy of an acknowledged event. The objects it names may be gone: compare the pointers, never follow them.
struct AsyncEvent {
  ibv_event_type type;
  const ibv_context* context;
  const ibv_qp* qp = nullptr;
  std::uint32_t qp_number = 0;
  const ibv_cq* cq = nullptr;
  std::uint8_t port = 0;
};

// librdmacm gives all runtimes of a process the same device contexts, and the kernel gives each event to one
// reader. So whoever reads an event tells every subscriber.
class AsyncSubscription : Immovable {
 public:
  // `on_event` runs on any control thread, under a lock.
  explicit AsyncSubscription(std::function<void(const AsyncEvent&)> on_event);
  ~AsyncSubscription();

  // Reads and acknowledges what waits on a context whose async_fd does not block. False if it has failed.
  static bool publish_events_of(ibv_context*);

 private:
  std::function<void(const AsyncEvent&)> on_event_;
};

}  // namespace verbline::detail::verbs

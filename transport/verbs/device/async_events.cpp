#include "transport/verbs/device/async_events.hpp"

#include <cerrno>
#include <mutex>
#include <vector>

namespace verbline::inline VERBLINE_ABI::detail::verbs {
namespace {

struct Subscribers {
  std::mutex mutex;
  std::vector<AsyncSubscription*> all;
};

Subscribers& subscribers() {
  static auto* const list = new Subscribers;  // outlives a static Runtime
  return *list;
}

AsyncEvent copy_of(const ibv_async_event& event, const ibv_context* context) {
  AsyncEvent copy{event.event_type, context};
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
      copy.qp = event.element.qp;
      copy.qp_number = event.element.qp->qp_num;
      break;
    case IBV_EVENT_CQ_ERR: copy.cq = event.element.cq; break;
    case IBV_EVENT_PORT_ERR: copy.port = static_cast<std::uint8_t>(event.element.port_num); break;
    default: break;
  }
  return copy;
}

}  // namespace

AsyncSubscription::AsyncSubscription(std::function<void(const AsyncEvent&)> on_event)
    : on_event_(std::move(on_event)) {
  const std::lock_guard lock(subscribers().mutex);
  subscribers().all.push_back(this);
}

AsyncSubscription::~AsyncSubscription() {
  const std::lock_guard lock(subscribers().mutex);
  std::erase(subscribers().all, this);
}

bool AsyncSubscription::publish_events_of(ibv_context* context) {
  ibv_async_event event{};
  while (ibv_get_async_event(context, &event) == 0) {
    const AsyncEvent copy = copy_of(event, context);
    ibv_ack_async_event(&event);
    const std::lock_guard lock(subscribers().mutex);
    for (const AsyncSubscription* subscriber : subscribers().all) subscriber->on_event_(copy);
  }
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace verbline::detail::verbs

#pragma once

#include "base/bytes.hpp"
#include "transport/verbs/device/control_thread.hpp"
#include "transport/verbs/device/handles.hpp"
#include "verbline/config.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// A copy of an event that has been acknowledged, so that its handler may destroy the id.
struct CmEvent {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;             // for a connection request, the new one
  Bytes private_data;         // valid while it is handled
  std::uint8_t reads_served;  // what the peer's offer allows this side
  std::uint8_t reads_issued;
};

class CmHandler : public Interface {
 public:
  virtual void on_cm_event(CmEvent&) = 0;
};

// The rdma_cm event channel of one transport. It belongs to the control thread.
class CmChannel final : public Poller::Watcher {
 public:
  CmChannel(ControlThread& thread, Log& log) : thread_(thread), log_(log) {}

  bool is_open() const { return static_cast<bool>(channel_); }
  // False, with errno set, on failure.
  bool open();
  // Throws Failure. The handler outlives the id.
  IdHandle make_id(CmHandler&);
  static void hand_over(rdma_cm_id* id, CmHandler& handler) { id->context = &handler; }

  void on_ready(std::uint32_t epoll_events) override;

 private:
  ControlThread& thread_;
  Log& log_;
  EventChannelHandle channel_;
};

template <class Value>
bool set_option(rdma_cm_id* id, int option, Value value) {
  return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value) == 0;
}

// Before the path is resolved, or listening begins. Throws Failure.
void set_traffic_class(rdma_cm_id*, const Config&);

// rdma_cm does not write to the addresses it is given.
inline sockaddr* raw(const SocketAddress& address) { return const_cast<sockaddr*>(address.get()); }

// False, with errno set, on failure.
inline bool bind_id(rdma_cm_id* id, const SocketAddress& address) {
  return in_librdmacm([&] { return rdma_bind_addr(id, raw(address)); }) == 0;
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

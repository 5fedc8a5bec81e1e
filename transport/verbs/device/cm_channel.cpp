#include "transport/verbs/device/cm_channel.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/failure.hpp"
#include "transport/verbs/host/faults.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

void set_traffic_class(rdma_cm_id* id, const Config& config) {
  if (config.traffic_class && !set_option(id, RDMA_OPTION_ID_TOS, *config.traffic_class))
    throw Failure(setup_fault("set Config::traffic_class", errno));
}

bool CmChannel::open() {
  if (!channel_.open(rdma_create_event_channel)) return false;
  if (!make_nonblocking(channel_->fd) || !thread_.poller().watch(channel_->fd, EPOLLIN, *this))
    channel_.reset();
  return is_open();
}

IdHandle CmChannel::make_id(CmHandler& handler) {
  rdma_cm_id* id = nullptr;
  if (in_librdmacm([&] { return rdma_create_id(channel_.get(), &id, &handler, RDMA_PS_TCP); }) != 0)
    throw Failure(setup_fault("create an rdma_cm id", errno));
  return IdHandle(id);
}

void CmChannel::on_ready(std::uint32_t /*epoll_events*/) {
  constexpr int kBatch = 16;
  rdma_cm_event* event = nullptr;
  const auto take_event = [&] { return rdma_get_cm_event(channel_.get(), &event) == 0; };
  for (int taken = 0; taken < kBatch && in_librdmacm(take_event); ++taken) {
    try {
      std::unique_ptr<rdma_cm_event, DestroyWith<rdma_ack_cm_event>> unacknowledged(event);
      const rdma_conn_param& offer = event->param.conn;
      std::array<std::byte, UINT8_MAX> data{};
      const std::size_t size = offer.private_data == nullptr ? 0 : offer.private_data_len;
      std::copy_n(static_cast<const std::byte*>(offer.private_data), size, data.begin());
      CmEvent copy{event->event,
                   event->status,
                   event->id,
                   std::span(data).first(size),
                   offer.responder_resources,
                   offer.initiator_depth};
      // A new id starts with its listener's context.
      auto* handler = static_cast<CmHandler*>(event->id->context);
      unacknowledged.reset();
      handler->on_cm_event(copy);
    } catch (const std::exception& error) {
      log_.report("RDMA connection event", error);
    }
  }
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

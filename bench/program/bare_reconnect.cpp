#include "bench/program/bare_reconnect.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <poll.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <system_error>

namespace bench {
namespace {

constexpr int kStepTimeoutMs = 10'000;

void require(bool succeeded, const char* call) {
  if (!succeeded)
    throw std::system_error(errno, std::generic_category(), std::string("bare reconnect: ") + call);
}

Bare<rdma_addrinfo> resolve(const std::string& host, std::uint16_t port, int flags) {
  rdma_addrinfo hints{};
  hints.ai_flags = flags | RAI_NUMERICHOST | RAI_NOROUTE;
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  require(rdma_getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) == 0,
          "rdma_getaddrinfo");
  return Bare<rdma_addrinfo>(found);
}

}  // namespace

void BareRelease::operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
void BareRelease::operator()(rdma_addrinfo* address) const { rdma_freeaddrinfo(address); }
void BareRelease::operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
void BareRelease::operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }

void BareRelease::operator()(rdma_cm_id* id) const {
  if (id->qp != nullptr) rdma_destroy_qp(id);
  rdma_destroy_id(id);
}

BareSide::BareSide() : channel_(rdma_create_event_channel()) {
  require(channel_ != nullptr, "rdma_create_event_channel");
}

Bare<rdma_cm_id> BareSide::make_id() const {
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  return Bare<rdma_cm_id>(id);
}

void BareSide::make_queue_pair(rdma_cm_id* id) {
  if (!queue_) {
    domain_.reset(ibv_alloc_pd(id->verbs));
    require(domain_ != nullptr, "ibv_alloc_pd");
    queue_.reset(ibv_create_cq(id->verbs, 16, nullptr, nullptr, 0));
    require(queue_ != nullptr, "ibv_create_cq");
  }
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = queue_.get();
  attributes.cap = {
      .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 0};
  attributes.qp_type = IBV_QPT_RC;
  require(rdma_create_qp(id, domain_.get(), &attributes) == 0, "rdma_create_qp");
}

bool BareSide::has_event(int wait_ms) const {
  pollfd watched{.fd = channel_->fd, .events = POLLIN, .revents = 0};
  return poll(&watched, 1, wait_ms) == 1;
}

BareSide::Event BareSide::take_event() const {
  rdma_cm_event* event = nullptr;
  require(rdma_get_cm_event(channel_.get(), &event) == 0, "rdma_get_cm_event");
  const Event taken{event->event, event->id};
  rdma_ack_cm_event(event);
  return taken;
}

BareListener::BareListener(const std::string& host) : listener_(side_.make_id()) {
  require(rdma_bind_addr(listener_.get(), resolve(host, 0, RAI_PASSIVE)->ai_src_addr) == 0, "rdma_bind_addr");
  require(rdma_listen(listener_.get(), 4) == 0, "rdma_listen");
  thread_ = std::jthread([this](const std::stop_token& stop) {
    try {
      accept_all(stop);
    } catch (const std::exception& error) {
      fmt::print(stderr, "verbline-bench: {}\n", error.what());
    }
  });
}

std::uint16_t BareListener::port() const { return ntohs(rdma_get_src_port(listener_.get())); }

void BareListener::accept_all(const std::stop_token& stop) {
  Bare<rdma_cm_id> connection;
  while (!stop.stop_requested()) {
    if (!side_.has_event(100)) continue;
    const auto [type, id] = side_.take_event();
    if (type == RDMA_CM_EVENT_DISCONNECTED && id == connection.get()) connection.reset();
    if (type != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    connection.reset(id);
    side_.make_queue_pair(id);
    rdma_conn_param parameters{};
    require(rdma_accept(id, &parameters) == 0, "rdma_accept");
  }
}

BareDialler::BareDialler(const std::string& host, std::uint16_t port) : address_(resolve(host, port, 0)) {
  reconnect();
}

void BareDialler::reconnect() {
  if (id_) rdma_disconnect(id_.get());
  id_ = side_.make_id();
  require(rdma_resolve_addr(id_.get(), nullptr, address_->ai_dst_addr, kStepTimeoutMs) == 0,
          "rdma_resolve_addr");
  expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  require(rdma_resolve_route(id_.get(), kStepTimeoutMs) == 0, "rdma_resolve_route");
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  side_.make_queue_pair(id_.get());
  rdma_conn_param parameters{};
  require(rdma_connect(id_.get(), &parameters) == 0, "rdma_connect");
  expect(RDMA_CM_EVENT_ESTABLISHED);
}

void BareDialler::expect(rdma_cm_event_type wanted) const {
  const char* outcome = "silence";
  if (side_.has_event(kStepTimeoutMs)) {
    const rdma_cm_event_type type = side_.take_event().type;
    if (type == wanted) return;
    outcome = rdma_event_str(type);
  }
  throw std::runtime_error(fmt::format("bare reconnect: {} in place of {}", outcome, rdma_event_str(wanted)));
}

}  // namespace bench

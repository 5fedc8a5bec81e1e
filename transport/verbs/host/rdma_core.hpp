// rdma-core is opened when RDMA is first wanted, so a program starts on a host that lacks it. Within
// namespace `verbs`, each of its functions is hidden by an object of the same name, which calls the opened
// one.
#pragma once
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstdint>

#include <string>

#include "verbline/export.hpp"

#undef ibv_query_port  // the macro would link to the library

// clang-format off
#define VERBLINE_EACH_RDMA_FUNCTION(X) \
  X(ibv_ack_async_event) X(ibv_ack_cq_events) X(ibv_alloc_pd) X(ibv_close_device) \
  X(ibv_create_comp_channel) X(ibv_create_cq) X(ibv_create_qp) X(ibv_dealloc_pd) X(ibv_dereg_mr) \
  X(ibv_destroy_comp_channel) X(ibv_destroy_cq) X(ibv_destroy_qp) X(ibv_event_type_str) \
  X(ibv_free_device_list) X(ibv_get_async_event) X(ibv_get_cq_event) X(ibv_get_device_list) \
  X(ibv_get_device_name) X(ibv_is_fork_initialized) X(ibv_modify_qp) X(ibv_open_device) \
  X(ibv_query_device) X(ibv_query_ece) X(ibv_query_port) X(ibv_reg_dmabuf_mr) X(ibv_reg_mr_iova2) \
  X(ibv_set_ece) X(ibv_wc_status_str) X(rdma_accept) X(rdma_ack_cm_event) X(rdma_bind_addr) \
  X(rdma_connect) X(rdma_create_event_channel) X(rdma_create_id) X(rdma_destroy_event_channel) \
  X(rdma_destroy_id) X(rdma_disconnect) X(rdma_establish) X(rdma_free_devices) X(rdma_get_cm_event) \
  X(rdma_get_devices) X(rdma_get_remote_ece) X(rdma_get_src_port) X(rdma_init_qp_attr) X(rdma_listen) \
  X(rdma_notify) X(rdma_reject) X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_set_local_ece) \
  X(rdma_set_option)
// clang-format on

namespace verbline::VERBLINE_ABI::detail::verbs {

struct RdmaCore {
#define VERBLINE_POINTER(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses): a name
  VERBLINE_EACH_RDMA_FUNCTION(VERBLINE_POINTER)
#undef VERBLINE_POINTER
};

// Opens it unless that has been done. Gives why it cannot be opened, or nothing. Thread-safe.
std::string open_rdma_core();
const RdmaCore& rdma_core();  // only where it can be opened
bool rdma_core_is_linked();   // by the build option

template <auto pointer, class = decltype(pointer)>
struct RdmaFunction;

template <auto pointer, class Result, class... Arguments>
struct RdmaFunction<pointer, Result (*RdmaCore::*)(Arguments...)> {
  Result operator()(Arguments... arguments) const { return (rdma_core().*pointer)(arguments...); }
};

#define VERBLINE_STAND_IN(name) \
  inline constexpr RdmaFunction<&RdmaCore::name> name{};  // NOLINT(bugprone-macro-parentheses): a name
VERBLINE_EACH_RDMA_FUNCTION(VERBLINE_STAND_IN)
#undef VERBLINE_STAND_IN

// The exported function fills in the members that the first release of the struct had.
inline int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr& attributes) {
  return ibv_query_port(context, port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes));
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

// Owners for rdma-core's objects. Destruction fails only once the device is gone, and then frees nothing
// more.
#pragma once
#include <fcntl.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "verbline/export.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

template <auto destroy>
struct DestroyWith {
  template <class Object>
  void operator()(Object* object) const {
    destroy(object);
  }
};

using EventChannelHandle = std::unique_ptr<rdma_event_channel, DestroyWith<rdma_destroy_event_channel>>;
using IdHandle = std::unique_ptr<rdma_cm_id, DestroyWith<rdma_destroy_id>>;
using ContextListHandle = std::unique_ptr<ibv_context*, DestroyWith<rdma_free_devices>>;
using PdHandle = std::unique_ptr<ibv_pd, DestroyWith<ibv_dealloc_pd>>;
using MrHandle = std::unique_ptr<ibv_mr, DestroyWith<ibv_dereg_mr>>;
using CompChannelHandle = std::unique_ptr<ibv_comp_channel, DestroyWith<ibv_destroy_comp_channel>>;
using CqHandle = std::unique_ptr<ibv_cq, DestroyWith<ibv_destroy_cq>>;

inline bool make_nonblocking(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0;
}

}  // namespace verbline::detail::verbs

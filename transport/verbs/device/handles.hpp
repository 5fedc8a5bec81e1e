// Owners for rdma-core's objects. Destruction fails only once the device is gone, and rdma-core then keeps
// the object's memory.
#pragma once
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "transport/verbs/host/rdma_core.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

template <auto destroy>
struct DestroyWith {
  template <class Object>
  void operator()(Object* object) const {
    destroy(object);
  }
};

// For a call in which librdmacm may open a device for the process, or take a lock that a child of fork()
// would find held. Keeps errno.
template <class Call>
auto in_librdmacm(Call call) {
  const Opening opening;
  return call();
}

// Owns an object with descriptors of its own, in the given fields. None is below 3, and no child keeps them.
template <class Object, auto destroy, int Object::*... fields>
class WithDescriptors : Immovable {
 public:
  ~WithDescriptors() { reset(); }

  // Takes what `call` returns. False, with errno set, on failure.
  template <class Call>
  bool open(Call call) {
    const Opening opening;
    object_ = call();
    auto next = descriptors_.begin();
    if (object_ != nullptr && !(static_cast<bool>((next++)->emplace(object_->*fields)) && ...)) reset();
    return object_ != nullptr;
  }
  void reset() noexcept {
    if (object_ == nullptr) return;
    const int error = errno;
    const ForkGuard guard;
    for (auto& descriptor : descriptors_) descriptor.reset();
    destroy(std::exchange(object_, nullptr));
    errno = error;
  }

  explicit operator bool() const { return object_ != nullptr; }
  Object* get() const { return object_; }
  Object* operator->() const { return object_; }

 private:
  Object* object_ = nullptr;
  std::array<std::optional<LibraryDescriptor>, sizeof...(fields)> descriptors_;
};

inline void destroy_id(rdma_cm_id* id) {
  const ForkGuard guard;
  rdma_destroy_id(id);
}

// rdma-core's own function is static, so each translation unit would have another type of handle.
inline void dealloc_window(ibv_mw* window) { (void)ibv_dealloc_mw(window); }

inline void free_context_list(ibv_context** contexts) {
  const ForkGuard guard;
  rdma_free_devices(contexts);
}

// A channel whose CQ could not be destroyed counts as busy for good, so only its descriptor can be saved.
inline void destroy_completion_channel(ibv_comp_channel* channel) {
  if (ibv_destroy_comp_channel(channel) != 0) ::close(channel->fd);
}

using EventChannelHandle =
    WithDescriptors<rdma_event_channel, rdma_destroy_event_channel, &rdma_event_channel::fd>;
using IdHandle = std::unique_ptr<rdma_cm_id, DestroyWith<destroy_id>>;
using ContextListHandle = std::unique_ptr<ibv_context*, DestroyWith<free_context_list>>;
using ContextHandle =
    WithDescriptors<ibv_context, ibv_close_device, &ibv_context::cmd_fd, &ibv_context::async_fd>;
using PdHandle = std::unique_ptr<ibv_pd, DestroyWith<ibv_dealloc_pd>>;
using MrHandle = std::unique_ptr<ibv_mr, DestroyWith<ibv_dereg_mr>>;
using MwHandle = std::unique_ptr<ibv_mw, DestroyWith<dealloc_window>>;
using CompChannelHandle =
    WithDescriptors<ibv_comp_channel, destroy_completion_channel, &ibv_comp_channel::fd>;
using CqHandle = std::unique_ptr<ibv_cq, DestroyWith<ibv_destroy_cq>>;
using QpHandle = std::unique_ptr<ibv_qp, DestroyWith<ibv_destroy_qp>>;

// Opens each device that librdmacm has not. Null if there is none.
inline ContextListHandle list_shared_contexts() {
  return ContextListHandle(in_librdmacm([] { return rdma_get_devices(nullptr); }));
}

inline bool make_nonblocking(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0;
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

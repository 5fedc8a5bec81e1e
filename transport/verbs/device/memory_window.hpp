#pragma once
#include <mutex>
#include <optional>

#include "transport/transport.hpp"
#include "transport/verbs/device/handles.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// A memory window of type 2. Thread-safe.
class VerbsWindow final : public MemoryWindow {
 public:
  // `tag` becomes the low byte of its key, by which the device tells it from earlier users of its slot.
  VerbsWindow(MwHandle window, ibv_mr* region, Bytes part, std::uint8_t tag)
      : window_(std::move(window)), region_(region), part_(part) {
    remote_key = (window_->rkey & ~0xffU) | tag;
  }

  void close() noexcept override {
    const std::lock_guard lock(mutex_);
    window_.reset();
  }
  // It waits for a close that has begun, since the device may already be refusing the key.
  bool is_closed() const override {
    const std::lock_guard lock(mutex_);
    return !window_;
  }

  // Posts a signalled bind, and gives 0 or an errno. Gives nothing if it has been closed.
  std::optional<int> post_bind(ibv_qp* qp, std::uint64_t work_id) {
    const std::lock_guard lock(mutex_);
    if (!window_) return std::nullopt;
    ibv_send_wr request{};
    request.wr_id = work_id;
    request.opcode = IBV_WR_BIND_MW;
    request.send_flags = IBV_SEND_SIGNALED;
    request.bind_mw = {
        window_.get(),
        remote_key,
        {region_, reinterpret_cast<std::uintptr_t>(part_.data()), part_.size(), IBV_ACCESS_REMOTE_READ}};
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(qp, &request, &refused);
  }

 private:
  mutable std::mutex mutex_;
  MwHandle window_;
  ibv_mr* const region_;
  const Bytes part_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

#pragma once
#include <infiniband/verbs.h>

#include <array>
#include <span>

#include "transport/verbs/device/work.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

// Posts them as one list. Returns 0 or an errno.
int post_receives(ibv_qp*, LinkKey, std::span<const Slice>);

// The buffers that wait for frames, oldest first, which is the order in which a queue pair fills them.
class ReceiveLedger {
 public:
  void add(std::span<const Slice> receives) {
    for (const Slice& receive : receives) buffers_[added_++ % kReceiveDepth] = receive.data;
  }
  const std::byte* take() { return buffers_[taken_++ % kReceiveDepth]; }

 private:
  static_assert((kReceiveDepth & (kReceiveDepth - 1)) == 0, "the counters wrap");

  std::array<const std::byte*, kReceiveDepth> buffers_{};
  unsigned added_ = 0;
  unsigned taken_ = 0;
};

}  // namespace verbline::detail::verbs

#pragma once
#include <optional>

#include "transport/verbs/device/completion_queue.hpp"
#include "transport/verbs/device/work.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// A reliable connection's QP. It lives on a context of our own, where librdmacm will not manage it, so it is
// taken through its states here. It belongs to the control thread, and the calls that can fail throw Failure.
class QueuePair : Immovable {
 public:
  struct Shape {
    unsigned depth = kFirstDepth;
    unsigned inline_bytes = 0;

    std::size_t pinned_bytes() const { return queue_pair_bytes(send_slots(depth), depth, inline_bytes); }
  };
  struct Terms {
    std::uint8_t reads_served = 0;
    std::uint8_t reads_issued = 0;
    std::optional<std::uint8_t> traffic_class{};
  };

  // Takes over a QP, and the room that was reserved for it in the queue.
  QueuePair(QpHandle qp, CompletionQueue& queue, Shape shape, QueueAccount& account, std::size_t pinned_bytes)
      : qp_(std::move(qp)), queue_(queue), shape_(shape), charge_(account, pinned_bytes) {}
  ~QueuePair() { (void)destroy(); }

  ibv_qp* get() const { return qp_.get(); }
  CompletionQueue& queue() const { return queue_; }
  const Shape& shape() const { return shape_; }

  // From now on it takes receives.
  void prepare(rdma_cm_id*);
  // Once the peer's request or answer is known. An iWARP dialler's kernel does this by itself.
  void start(rdma_cm_id*, const Terms&);
  void stop() noexcept;
  // Returns 0 or an errno.
  int destroy() noexcept;

 private:
  void enter(ibv_qp_state, rdma_cm_id*, const Terms&);
  void adopt_options(rdma_cm_id*);
  void offer_options(rdma_cm_id*);

  QpHandle qp_;
  CompletionQueue& queue_;
  const Shape shape_;
  const QueueCharge charge_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

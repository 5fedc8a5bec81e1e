#include "transport/verbs/device/queue_pair.hpp"

#include <cerrno>

#include "transport/verbs/host/faults.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

void QueuePair::prepare(rdma_cm_id* id) {
  enter(IBV_QPS_INIT, id, {});
  offer_options(id);
}

void QueuePair::start(rdma_cm_id* id, const Terms& terms) {
  adopt_options(id);
  // INIT once more, since only now are the access rights known.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) enter(state, id, terms);
  offer_options(id);
}

void QueuePair::stop() noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  (void)ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE);
}

int QueuePair::destroy() noexcept {
  if (!qp_) return 0;
  const int error = queue_.while_unpolled([this] { return ibv_destroy_qp(qp_.release()); });
  queue_.abandon(completions_for(shape_.depth));
  return error;
}

// The kernel's mask says which attributes count in this state.
void QueuePair::enter(ibv_qp_state state, rdma_cm_id* id, const Terms& terms) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  if (rdma_init_qp_attr(id, &attributes, &mask) != 0)
    throw Failure(setup_fault("learn a queue pair's path", errno));
  attributes.max_dest_rd_atomic = terms.reads_served;
  attributes.max_rd_atomic = terms.reads_issued;
  // On RoCE the kernel gives an acceptor the dialler's class, whatever it has asked for.
  if (terms.traffic_class) attributes.ah_attr.grh.traffic_class = *terms.traffic_class;
  if (const int error = ibv_modify_qp(qp_.get(), &attributes, mask))
    throw Failure(setup_fault("set a queue pair up", error));
}

// Two NICs of one vendor agree on options such as selective repeat ("enhanced connection establishment").
// Most devices have none.
void QueuePair::offer_options(rdma_cm_id* id) {
  ibv_ece ours{};
  if (ibv_query_ece(qp_.get(), &ours) == 0 && ours.vendor_id != 0) (void)rdma_set_local_ece(id, &ours);
}

void QueuePair::adopt_options(rdma_cm_id* id) {
  ibv_ece ours{};
  ibv_ece theirs{};
  if (ibv_query_ece(qp_.get(), &ours) != 0 || ours.vendor_id == 0) return;
  (void)rdma_get_remote_ece(id, &theirs);
  ours.options = theirs.vendor_id == ours.vendor_id ? theirs.options : 0;
  if (const int error = ibv_set_ece(qp_.get(), &ours); error != 0 && error != EOPNOTSUPP)
    throw Failure(setup_fault("agree on the NIC's options", error));
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

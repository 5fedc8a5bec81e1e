// The rules of queue pairs and their completion queues.
#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "checker.hpp"

namespace strict {
namespace {

struct Qp {
  ibv_qp_cap cap;
  bool signals_all;
  ibv_cq* send_cq;
  ibv_cq* recv_cq;
  std::deque<bool> sends{};  // signalled or not; as on mlx5, a slot is freed only by a polled completion
  std::deque<uint64_t> receives{};  // their ids
  bool failed = false;
  bool struck = false;
};

struct Cq {
  long demand = 0;  // the entries that a flush of its QPs would take
  // The threads that are inside these calls now.
  unsigned polls = 0;
  unsigned destroys = 0;
};

struct State {
  std::mutex lock;
  ibv_context_ops real{};
  std::map<std::pair<ibv_context*, uint32_t>, Qp> qps;
  std::map<ibv_cq*, Cq> cqs;
  std::mt19937 random{1};
  unsigned long break_every =
      getenv("STRICT_BREAK_EVERY") ? strtoul(getenv("STRICT_BREAK_EVERY"), nullptr, 10) : 0;
};
State& state = *new State;  // outlives every static destructor that may still call verbs

Qp* find(ibv_context* device, uint32_t number) {
  auto it = state.qps.find({device, number});
  return it == state.qps.end() ? nullptr : &it->second;
}

int post_ignoring_inline(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad) {
  for (auto* wr = first; wr; wr = wr->next) {
    ibv_send_wr copy = *wr;
    copy.next = nullptr;
    totals.ignored_inline += (copy.send_flags & IBV_SEND_INLINE) != 0 ? 1 : 0;
    copy.send_flags &= ~unsigned{IBV_SEND_INLINE};
    if (const int error = state.real.post_send(qp, &copy, bad)) return *bad = wr, error;
  }
  return 0;
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad) {
  bool strike = false;
  if (std::lock_guard guard(state.lock); Qp* q = find(qp->context, qp->qp_num)) {
    ++totals.doorbells;
    for (auto* wr = first; wr; wr = wr->next) {
      const bool signalled = q->signals_all || (wr->send_flags & IBV_SEND_SIGNALED);
      q->sends.push_back(signalled);
      require(q->failed || q->sends.size() <= q->cap.max_send_wr,
              "send queue overrun: slots free only when a completion is polled");
      unsigned long bytes = 0;
      for (int i = 0; i < wr->num_sge; ++i) {
        require(wr->sg_list[i].length > 0, "zero-length SGE");
        bytes += wr->sg_list[i].length;
      }
      require(!(wr->send_flags & IBV_SEND_INLINE) || bytes <= q->cap.max_inline_data,
              "inline data above the QP's limit");
      require(wr->opcode != IBV_WR_RDMA_READ || wr->num_sge <= 1, "READ with several SGEs");
      ++totals.requests;
      totals.signalled += signalled;
      totals.reads += wr->opcode == IBV_WR_RDMA_READ;
      strike |= state.break_every && !q->failed && state.random() % state.break_every == 0;
    }
    totals.breaks += strike;
    q->struck |= strike;
    q->failed |= strike;
  }
  const int result = (playing().ignores_inline ? post_ignoring_inline : state.real.post_send)(qp, first, bad);
  if (strike) {
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_ERR;
    ibv_modify_qp(qp, &attr, IBV_QP_STATE);
  }
  return result;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** bad) {
  if (std::lock_guard guard(state.lock); Qp* q = find(qp->context, qp->qp_num)) {
    for (auto* wr = first; wr; wr = wr->next) q->receives.push_back(wr->wr_id);
    require(q->receives.size() <= q->cap.max_recv_wr || q->failed, "receive queue overrun");
  }
  return state.real.post_recv(qp, first, bad);
}

// Counts the caller among those inside a CQ, for as long as it lives.
class Visit {
 public:
  Visit(ibv_cq* cq, unsigned Cq::*kind) : cq_(playing().destroy_races_poll ? cq : nullptr), kind_(kind) {
    if (cq_ == nullptr) return;
    const std::lock_guard guard(state.lock);
    Cq& visited = state.cqs[cq_];
    ++(visited.*kind_);
    totals.raced_polls += visited.polls != 0 && visited.destroys != 0 ? 1 : 0;
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (cq_ == nullptr) return;
    const std::lock_guard guard(state.lock);
    --(state.cqs[cq_].*kind_);
  }

 private:
  ibv_cq* cq_;
  unsigned Cq::*kind_;
};

int poll_cq(ibv_cq* cq, int most, ibv_wc* out) {
  const Visit visit(cq, &Cq::polls);
  const int polled = state.real.poll_cq(cq, most, out);
  if (polled <= 0) return polled;
  std::lock_guard guard(state.lock);
  int kept = 0;
  for (int i = 0; i < polled; ++i) {
    ibv_wc wc = out[i];
    Qp* q = find(cq->context, wc.qp_num);
    if (!q) continue;  // mlx5 purges the completions of a destroyed QP
    // A success shows that an earlier failure was of a destroyed QP with the same number.
    q->failed = q->struck || wc.status != IBV_WC_SUCCESS;
    if (wc.status != IBV_WC_SUCCESS) {
      totals.rnr += wc.status == IBV_WC_RNR_RETRY_EXC_ERR;
      wc.opcode = static_cast<ibv_wc_opcode>(0x7f);  // undefined on error
      wc.byte_len = wc.wc_flags = ~0U;
    } else if (wc.opcode & IBV_WC_RECV) {
      // It may be of a destroyed QP, whose number Soft-iWARP has given to this one.
      if (!q->receives.empty() && q->receives.front() == wc.wr_id) q->receives.pop_front();
    } else {
      for (bool done = false; !done && !q->sends.empty(); q->sends.pop_front()) done = q->sends.front();
    }
    out[kept++] = wc;
  }
  if (kept == 0 || !poll_must_fail.exchange(false)) return kept;
  ++totals.failed_polls;
  return -EIO;
}

}  // namespace

extern "C" int ibv_destroy_qp(ibv_qp* qp) {
  const Visit visit(qp->recv_cq, &Cq::destroys);
  // Long enough for a thread that polls freely to run into it.
  if (playing().destroy_races_poll) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  if (std::lock_guard guard(state.lock); Qp* q = find(qp->context, qp->qp_num)) {
    state.cqs[q->send_cq].demand -= q->cap.max_send_wr;
    state.cqs[q->recv_cq].demand -= q->cap.max_recv_wr;
    state.qps.erase({qp->context, qp->qp_num});
    --totals.leaked_qps;
  }
  unpin_rings(qp);
  return destroy_result(next<decltype(ibv_destroy_qp)>("ibv_destroy_qp")(qp));
}

// rdma_create_qp comes here too.
extern "C" ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  const ibv_qp_cap asked = attr->cap;
  const auto most = static_cast<unsigned>(playing().max_requests);
  if (asked.max_inline_data > playing().inline_limit && playing().refuses_inline_silently)
    return ++totals.silent_refusals, nullptr;
  if (asked.max_inline_data > playing().inline_limit || std::max(asked.max_send_wr, asked.max_recv_wr) > most)
    return errno = EINVAL, nullptr;
  ibv_qp* qp = next<decltype(ibv_create_qp)>("ibv_create_qp")(pd, attr);
  if (qp == nullptr) return nullptr;
  if (!pin_rings(qp, asked)) return ibv_destroy_qp(qp), errno = ENOMEM, nullptr;
  attr->cap = asked;  // no rounding up to hide an off-by-one
  std::lock_guard guard(state.lock);
  if (ibv_context_ops& ops = qp->context->ops; ops.post_recv != post_recv) {  // a test may wrap post_send
    state.real = ops;
    ops.post_send = post_send;
    ops.post_recv = post_recv;
    ops.poll_cq = poll_cq;
  }
  ++totals.qps;
  ++totals.leaked_qps;
  state.qps.insert_or_assign({qp->context, qp->qp_num},
                             Qp{asked, attr->sq_sig_all != 0, qp->send_cq, qp->recv_cq});
  state.cqs[qp->send_cq].demand += asked.max_send_wr;
  state.cqs[qp->recv_cq].demand += asked.max_recv_wr;
  for (ibv_cq* cq : {qp->send_cq, qp->recv_cq})
    require(state.cqs[cq].demand <= cq->cqe, "CQ smaller than a flush of its QPs");
  return qp;
}

}  // namespace strict

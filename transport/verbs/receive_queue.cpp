#include "transport/verbs/receive_queue.hpp"

#include <algorithm>
#include <cstdlib>

namespace verbline::inline VERBLINE_ABI::detail::verbs {

int post_receives(ibv_qp* qp, LinkKey link, std::span<const Slice> receives) {
  if (receives.empty()) return 0;
  if (receives.size() > kReceiveDepth) return ENOMEM;
  const std::uint64_t id = WorkId{link, WorkKind::receive}.pack();
  std::array<ibv_sge, kReceiveDepth> pieces;
  std::array<ibv_recv_wr, kReceiveDepth> requests;
  for (std::size_t at = 0; at < receives.size(); ++at) {
    pieces[at] = {reinterpret_cast<std::uintptr_t>(receives[at].data), receives[at].size, receives[at].key};
    requests[at] = {id, at + 1 < receives.size() ? &requests[at + 1] : nullptr, &pieces[at], 1};
  }
  ibv_recv_wr* refused = nullptr;
  return std::abs(ibv_post_recv(qp, requests.data(), &refused));  // siw negates its errors
}

}  // namespace verbline::detail::verbs

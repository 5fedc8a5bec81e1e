// Models of NICs' providers, played on top of a software device. They are read from the drivers' source, and
// none was compared with hardware. Paths begin in rdma-core (providers/, libibverbs/) or in Linux's
// drivers/infiniband (hw/, core/).
#pragma once
#include <array>
#include <climits>
#include <cstdint>
#include <optional>
#include <string_view>

namespace strict {

struct Personality {
  std::string_view name{};
  std::optional<std::uint32_t> vendor{};
  unsigned inline_limit = 48;  // the smallest among common NICs
  int max_requests = INT_MAX;  // in one queue
  std::optional<int> max_completions{};
  bool refuses_inline_silently = false;
  bool first_device_lacks_dma_buf = false;

  bool ignores_inline = false;
  bool refuses_relaxed_ordering = false;
  bool destroy_races_poll = false;
  bool poll_can_fail = false;
  bool pins_queues = false;
  bool destroy_can_fail = false;

  bool rejects_by_refusal = false;
  bool resets_without_listener = false;
  bool echoes_request = false;
  bool pads_private_data = false;
  bool request_lacks_read_depth = false;
  bool answer_lacks_read_depths = false;
  bool first_device_lacks_ipv6 = false;
};

// Played on Soft-RoCE.
inline constexpr Personality kMana{
    .name = "mana",
    // hw/mana/main.c, mana_ib_query_device: the vendor is left out.
    .vendor = 0,
    // providers/mana/qp.c and wr.c look at neither max_inline_data nor IBV_SEND_INLINE, so the device fetches
    // every payload later.
    .inline_limit = UINT_MAX,
    .ignores_inline = true,
    // hw/mana/mr.c, mana_ib_reg_user_mr: until 2024, an optional access flag gave EINVAL.
    .refuses_relaxed_ordering = true,
};

inline constexpr Personality kMlx5{
    .name = "mlx5",
    .vendor = 0x02c9,
    // providers/mlx5/verbs.c, mlx5_calc_send_wqe: what 196 bytes of headers leave of a 512-byte request.
    .inline_limit = 316,
    // hw/mlx5/main.c takes this from the firmware. Here it only has to exceed Soft-RoCE's.
    .max_completions = (1 << 22) - 1,
    // providers/mlx5/cq.c, poll_cq: an error is returned in place of the count of entries already consumed.
    .poll_can_fail = true,
    // providers/mlx5/verbs.c allocates the rings, and core/umem.c charges their pages to RLIMIT_MEMLOCK.
    .pins_queues = true,
    // libibverbs/cmd_write.h: once the device is gone a destroy gives EIO, and libibverbs/verbs.c then leaves
    // the CQ's channel marked as in use.
    .destroy_can_fail = true,
};

inline constexpr Personality kBnxtRe{
    .name = "bnxt_re",
    .vendor = 0x14e4,
    // providers/bnxt_re/verbs.c, bnxt_re_create_qp: beyond BNXT_RE_MAX_INLINE_SIZE it returns null, and
    // leaves errno as it was.
    .inline_limit = 96,
    .refuses_inline_silently = true,
    // In rdma-core 44 it has no reg_dmabuf_mr. The other devices stand for NICs of another make.
    .first_device_lacks_dma_buf = true,
};

// Played on Soft-iWARP.
inline constexpr Personality kIrdma{
    .name = "irdma",
    .vendor = 0x8086,
    .destroy_can_fail = true,  // as mlx5
    // hw/irdma/cm.c: a rejecting MPA reply becomes -ECONNREFUSED, and an aborted handshake -ECONNRESET.
    .rejects_by_refusal = true,
    .resets_without_listener = true,
    // hw/irdma/cm.c, irdma_get_cmevent_info: every reply carries the node's private data, which is still the
    // request's if the peer sent none.
    .echoes_request = true,
    // hw/irdma/cm.c: the reported length includes the 4 bytes of MPA's own.
    .pads_private_data = true,
    // hw/irdma/cm.c, irdma_send_cm_event: a request gets `ird`, which is at least 1, and no `ord`.
    .request_lacks_read_depth = true,
};

inline constexpr Personality kErdma{
    .name = "erdma",
    .vendor = 0x1ded,
    // hw/erdma/erdma_verbs.h, ERDMA_MAX_SEND_WR.
    .max_requests = 8192,
    // providers/erdma/erdma_verbs.c, erdma_destroy_qp: it frees what a poll reads, without the CQ's lock.
    .destroy_races_poll = true,
    // hw/erdma/erdma_cm.c: a rejection and a closed port both end in -ECONNRESET.
    .resets_without_listener = true,
    // hw/erdma/erdma_cm.c, erdma_cm_upcall: a request gets the device's own limits, and a reply none.
    .answer_lacks_read_depths = true,
    // hw/erdma/erdma_cm.c takes only AF_INET, and core/cma.c fails a wildcard if one device does. The other
    // devices stand for NICs of another make.
    .first_device_lacks_ipv6 = true,
};

inline constexpr Personality kCxgb4{
    .name = "cxgb4",
    .vendor = 0x1425,
    // providers/cxgb4/verbs.c, c4iw_destroy_qp: as erdma.
    .destroy_races_poll = true,
    // providers/cxgb4/cq.c, c4iw_poll_cq: as mlx5.
    .poll_can_fail = true,
    // hw/cxgb4/cm.c: as irdma.
    .rejects_by_refusal = true,
    .resets_without_listener = true,
};

inline constexpr std::array kPersonalities{Personality{}, kMana, kMlx5, kBnxtRe, kIrdma, kErdma, kCxgb4};

}  // namespace strict

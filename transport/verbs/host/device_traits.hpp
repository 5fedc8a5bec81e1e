// What a device allows, and how its driver departs from the others.
#pragma once

#include <cstdint>
#include <string>

#include "transport/verbs/host/rdma_core.hpp"
#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

struct DeviceTraits {
  std::string name;
  bool iwarp = false;
  bool soft_iwarp = false;
  bool soft_roce = false;
  bool ignores_inline = false;      // it grants inline data, and then reads the frame later all the same
  bool destroy_races_poll = false;  // a queue pair may be destroyed only while nobody polls its CQ
  bool pins_queues = false;         // they count against RLIMIT_MEMLOCK
  bool claims_windows = false;      // of type 2B. bnxt_re says so, and then makes none
  unsigned max_completions = 0;     // in one queue
  unsigned max_requests = 0;        // in one queue
  std::uint8_t reads_served = 0;    // READs that a peer may have in flight here
  std::uint8_t reads_issued = 0;
  unsigned bonded_ports = 1;
};

// Throws Failure.
DeviceTraits traits_of(ibv_context*);

}  // namespace verbline::VERBLINE_ABI::detail::verbs

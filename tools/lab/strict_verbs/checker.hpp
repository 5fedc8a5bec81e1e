// Makes a software RDMA device as unforgiving as a NIC, counts verbs work, and breaks QPs from outside.
//
//   LD_PRELOAD=strict_verbs.so [STRICT_PLAY=NAME] [STRICT_BREAK_EVERY=N] PROGRAM
//
// A broken rule prints one line and aborts. Totals are printed at exit. It sees the classic calls
// (ibv_create_qp, ibv_post_send, ibv_post_recv, ibv_poll_cq) on one kind of device per process.
#pragma once
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <cstddef>

#include "personality.hpp"

#pragma GCC visibility push(hidden)
namespace strict {

// A number in the line of totals, for which a test can also ask by name.
struct Total : std::atomic<unsigned long> {
  constexpr explicit Total(const char* its_name) : atomic(0), name(its_name) {}
  const char* name;
};

struct Totals {
  Total qps{"qps"};
  Total doorbells{"doorbells"};
  Total requests{"requests"};
  Total signalled{"signalled"};
  Total reads{"reads"};
  Total breaks{"breaks"};
  Total rnr{"rnr"};
  Total leaked_qps{"leaked_qps"};

  // What a NIC would not have survived.
  Total ignored_inline{"ignored_inline"};
  Total raced_polls{"raced_polls"};
  // How often each of the other quirks was played.
  Total relaxed_regions{"relaxed_regions"};
  Total refused_regions{"refused_regions"};
  Total failed_polls{"failed_polls"};
  Total pinned_queues{"pinned_queues"};
  Total failed_destroys{"failed_destroys"};
  Total refusals{"refusals"};
  Total resets{"resets"};
  Total echoes{"echoes"};
  Total padded_events{"padded_events"};
  Total hidden_depths{"hidden_depths"};
  Total refused_ipv6{"refused_ipv6"};
  Total silent_refusals{"silent_refusals"};
};
inline constinit Totals totals;

const Personality& playing();
void require(bool holds, const char* rule);

// What a test has asked for. Playing another personality ends both.
inline constinit std::atomic<bool> poll_must_fail{false};
inline constinit std::atomic<bool> unplugged{false};

// Pins as much as mlx5 would for a queue pair, if that is played. False, with errno set, over the limit.
bool pin_rings(ibv_qp*, const ibv_qp_cap&);
void unpin_rings(const void* queue);
// What a destroy returns, given the software device's own result.
int destroy_result(int real);

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace strict
#pragma GCC visibility pop

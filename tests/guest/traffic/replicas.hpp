// A group's servers, and the client that loads them.
#pragma once
#include "status.hpp"
#include "tests/support/replicas.hpp"

namespace traffic {

// Serves until the cue, and then drains.
inline void run_replica(verbline::Runtime& runtime, const std::string& address, const std::string& ledger,
                        verbline::test::Life life, const Cue& cue, Status& status) {
  const verbline::test::Replica replica(runtime, ledger, life, std::chrono::milliseconds(50));
  const verbline::Listener listener = runtime.listen(address);
  status.write();
  while (!cue.came()) {
  }
  if (!runtime.drain(std::chrono::minutes(2))) fail("the drain ran out of time");
}

// Calls until the cue, and then compares the outcomes with the servers' ledger.
inline void run_balancer(verbline::Runtime& runtime, const std::vector<std::string>& addresses,
                         const Cue& cue, Status& status) {
  verbline::test::Load load;
  load.start(runtime.group(addresses));
  for (bool stopping = false; !stopping || !load.stop();) {
    stopping |= cue.came();
    const auto tally = load.tally();
    status.set("answered", tally.answered);
    status.set("lives", tally.lives.size());
    status.set("failed", tally.failures.size());
    status.write();
  }
  if (const std::string fault = load.audit(std::chrono::minutes(2)); !fault.empty()) fail(fault);
}

}  // namespace traffic

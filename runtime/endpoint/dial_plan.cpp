#include "runtime/endpoint/dial_plan.hpp"

#include <algorithm>

#include "runtime/base/text.hpp"

namespace verbline::detail {

std::string Candidate::to_string() const {
  return text(scheme_name(scheme), "://", target.name.empty() ? target.socket.to_string() : target.name);
}

DialPlan::DialPlan(const std::vector<Address>& addresses) {
  for (const Address& address : addresses) {
    Entry& entry = entries.emplace_back(Entry{address});
    if (address.scheme == Scheme::shm) continue;
    const auto numeric = SocketAddress::numeric(address.host, address.port);
    entry.named = !numeric;
    if (numeric) entry.resolved.push_back(*numeric);
  }
}

std::vector<Candidate> DialPlan::candidates(std::optional<Scheme> only) const {
  std::vector<Candidate> all;
  for (const Entry& entry : entries) {
    const bool plain = entry.address.scheme == Scheme::best;
    if (entry.address.scheme == Scheme::shm) all.push_back({Scheme::shm, {{}, entry.address.host}});
    for (const Scheme scheme : {Scheme::shm, Scheme::rdma, Scheme::tcp}) {
      if (!plain && scheme != entry.address.scheme) continue;
      for (const SocketAddress& socket : entry.resolved) all.push_back({scheme, {socket}, plain});
    }
  }
  if (only) std::erase_if(all, [&](const Candidate& candidate) { return candidate.scheme != *only; });
  if (std::all_of(all.begin(), all.end(),
                  [](const Candidate& candidate) { return candidate.chosen_for_user; })) {
    std::stable_sort(all.begin(), all.end(),
                     [](const Candidate& a, const Candidate& b) { return a.scheme < b.scheme; });
  }
  return all;
}

}  // namespace verbline::detail

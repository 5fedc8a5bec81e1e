#include "runtime/connect/dial_plan.hpp"

#include "base/text.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

Transport* find_transport(const Transports& all, Scheme scheme) {
  const auto* found = find_if(all, [&](const auto& each) { return each->traits().scheme == scheme; });
  return found == nullptr ? nullptr : found->get();
}

std::string Candidate::to_string() const {
  return fmt::format("{}://{}", scheme_name(scheme),
                     target.name.empty() ? target.socket.to_string() : target.name);
}

DialPlan::DialPlan(const std::vector<Address>& addresses) {
  for (const Address& address : addresses) {
    if (address.marked && end_list(address)) continue;
    Entry& entry = entries.emplace_back(Entry{address});
    entry.address.marked = false;
    if (address.scheme == Scheme::shm) continue;
    const auto numeric = SocketAddress::numeric(address.host, address.port);
    entry.named = !numeric;
    if (numeric) entry.resolved.push_back(*numeric);
  }
}

// False unless the mark repeats an entry, with others between the two.
bool DialPlan::end_list(const Address& mark) {
  const std::string first = Address{mark.scheme, mark.host, mark.port}.to_string();
  std::vector<std::string> members;
  for (auto entry = entries.rbegin(); entry != entries.rend() && entry->list_digest == 0; ++entry)
    if (members.emplace_back(entry->address.to_string()) == first) break;
  if (members.size() < 2 || members.back() != first) return false;
  std::sort(members.begin(), members.end());  // a host may list its interfaces in another order next time
  const std::uint64_t digest = fingerprint_of(joined(members, ",", std::identity()));
  for (Entry& entry : std::span(entries).last(members.size())) entry.list_digest = digest;
  return true;
}

std::vector<Candidate> DialPlan::candidates(std::optional<Scheme> only) const {
  std::vector<Candidate> all;
  for (const Entry& entry : entries) {
    const bool plain = entry.address.scheme == Scheme::best;
    if (entry.address.scheme == Scheme::shm)
      all.push_back({Scheme::shm, {{}, entry.address.host}, false, entry.list_digest});
    for (const Scheme scheme : {Scheme::shm, Scheme::rdma, Scheme::tcp}) {
      if (!plain && scheme != entry.address.scheme) continue;
      for (const SocketAddress& socket : entry.resolved)
        all.push_back({scheme, {socket}, plain, entry.list_digest});
    }
  }
  if (only) std::erase_if(all, [&](const Candidate& candidate) { return candidate.scheme != *only; });
  if (all_of(all, &Candidate::chosen_for_user)) std::ranges::stable_sort(all, {}, &Candidate::scheme);
  return all;
}

}  // namespace verbline::detail

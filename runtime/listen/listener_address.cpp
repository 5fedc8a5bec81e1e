#include "runtime/listen/listener_address.hpp"

#include <sys/stat.h>

#include <set>

#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// Repeats the first entry that has a port, as DialPlan reads it.
void mark_as_one_list(std::vector<Address>& list) {
  list.resize(std::min(list.size(), kMaxAddresses - 1));
  if (const auto* first = find_if(list, [](const Address& each) { return each.scheme != Scheme::shm; }))
    list.push_back({first->scheme, first->host, first->port, true});
}

// Of several interfaces, one may be a bridge whose address every host has.
bool lie_on_several_interfaces(const std::vector<SocketAddress>& sockets) {
  if (sockets.size() < 2) return false;
  const std::vector<InterfaceAddress> own = interface_addresses();
  std::set<std::string> interfaces;
  for (const SocketAddress& socket : sockets) {
    const auto* found = find_if(own, [&](const InterfaceAddress& each) { return each.address == socket; });
    interfaces.insert(found == nullptr ? socket.host() : found->interface);
  }
  return interfaces.size() > 1;
}

std::uint64_t digest_of_list(const std::vector<Address>& list) {
  return list.empty() || !list.back().marked ? 0 : DialPlan(list).entries.back().list_digest;
}

std::uint64_t this_threads_network() {
  struct stat status {};
  return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

}  // namespace

ListenerAddress::ListenerAddress(std::vector<Part> parts, bool marked)
    : marked_(marked), network_(this_threads_network()), parts_(std::move(parts)) {
  const std::vector<Address> addresses = list();
  first_ = latest_ = joined(addresses, ",", &Address::to_string);
  first_digest_ = digest_of_list(addresses);
}

std::vector<Address> ListenerAddress::list() const {
  std::vector<Address> reachable;
  std::vector<SocketAddress> from_wildcards;
  for (const Part& part : parts_) {
    for (const Address& address : part.fixed) add_once(reachable, address);
    for (const Acceptor* acceptor : part.wildcards) {
      for (const SocketAddress& socket : acceptor->addresses()) {
        from_wildcards.push_back(socket.with_port(0));
        add_once(reachable, Address{part.address.scheme, socket.host(), socket.port()});
      }
    }
  }
  reachable.resize(std::min(reachable.size(), kMaxAddresses));
  if (reachable.size() > 1 && (marked_ || lie_on_several_interfaces(from_wildcards)))
    mark_as_one_list(reachable);
  return reachable;
}

std::string ListenerAddress::now() {
  const std::lock_guard lock(mutex_);
  if (all_of(parts_, [](const Part& part) { return part.wildcards.empty(); })) return latest_;
  if (this_threads_network() != network_) return latest_;  // the kernel would answer for another
  const std::vector<Address> addresses = list();
  if (const std::uint64_t digest = digest_of_list(addresses); digest != 0 && digest != first_digest_) {
    const std::lock_guard digests_lock(digests_mutex_);
    if (const auto known = std::ranges::find(later_digests_, digest); known != later_digests_.end())
      later_digests_.erase(known);
    if (later_digests_.size() == ListDigests::static_capacity) later_digests_.erase(later_digests_.begin());
    later_digests_.push_back(digest);
  }
  return latest_ = joined(addresses, ",", &Address::to_string);
}

void ListenerAddress::freeze() noexcept {
  const std::lock_guard lock(mutex_);
  parts_.clear();
}

void ListenerAddress::add_digests(ListenerFacts& facts) const {
  const std::lock_guard lock(digests_mutex_);
  facts.list_digest = first_digest_;
  facts.later_digests = later_digests_;
}

}  // namespace verbline::VERBLINE_ABI::detail

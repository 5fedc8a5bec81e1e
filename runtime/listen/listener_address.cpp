#include "runtime/listen/listener_address.hpp"

#include <set>

#include "base/process/host.hpp"
#include "base/text.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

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

// The id depends on the addresses alone, so that a listener which restarts on the same host keeps it. They
// are sorted because the host may list its interfaces in another order next time.
std::uint64_t listener_id_of(const std::vector<Address>& list) {
  std::set<std::string> sorted;
  for (const Address& address : list) sorted.insert(address.to_string());
  return fingerprint_of(joined(sorted, ",", std::identity()));
}

}  // namespace

ListenerAddress::ListenerAddress(std::vector<Part> parts, std::uint64_t given_id)
    : given_id_(given_id), network_(network_namespace()), parts_(std::move(parts)) {
  refresh();
  first_ = latest_;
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
  const bool needs_id = given_id_ == 0 && lie_on_several_interfaces(from_wildcards);
  const std::uint64_t id = needs_id ? listener_id_of(reachable) : given_id_;
  for (Address& address : reachable) address.listener_id = id;
  return reachable;
}

std::string ListenerAddress::now() {
  const std::lock_guard lock(mutex_);
  if (all_of(parts_, [](const Part& part) { return part.wildcards.empty(); })) return latest_;
  if (network_namespace() != network_) return latest_;  // the kernel would answer for another
  refresh();
  return latest_;
}

void ListenerAddress::refresh() {
  const std::vector<Address> addresses = list();
  latest_ = joined(addresses, ",", &Address::to_string);
  const std::uint64_t id = addresses.empty() ? 0 : addresses.front().listener_id;
  const std::lock_guard lock(ids_mutex_);
  if (id == 0 || (!ids_.empty() && id == ids_.front())) return;
  if (const auto known = std::ranges::find(ids_, id); known != ids_.end()) ids_.erase(known);
  if (ids_.size() == ListenerIds::static_capacity) ids_.erase(ids_.begin() + 1);
  ids_.push_back(id);
}

void ListenerAddress::freeze() noexcept {
  const std::lock_guard lock(mutex_);
  parts_.clear();
}

ListenerIds ListenerAddress::ids() const {
  const std::lock_guard lock(ids_mutex_);
  return ids_;
}

}  // namespace verbline::VERBLINE_ABI::detail

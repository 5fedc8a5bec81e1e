#include "runtime/connect/binder.hpp"

#include <algorithm>
#include <set>

#include "base/failure.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

constexpr unsigned kTriesForFreePort = 16;  // a port that one transport picks may be taken on another

// Repeats the first entry that has a port, as DialPlan reads it.
void mark_as_one_list(std::vector<Address>& list) {
  list.resize(std::min(list.size(), kMaxAddresses - 1));
  if (const auto* first = find_if(list, [](const Address& each) { return each.scheme != Scheme::shm; }))
    list.push_back({first->scheme, first->host, first->port, true});
}

}  // namespace

Binder::Binder(Context& context, EndpointTable& endpoints, const std::vector<Address>& addresses)
    : endpoints_(endpoints), plan_(addresses) {
  for (DialPlan::Entry& entry : plan_.entries) {
    try {
      if (entry.named) entry.resolved = context.platform->resolve(entry.address.host, entry.address.port);
    } catch (const Error& error) {
      throw errorf(Errc::bad_address, "cannot listen on {}: {}", entry.address.to_string(), error.what());
    }
  }
}

std::string Binder::key() const {
  return joined(plan_.entries, ",", [](const DialPlan::Entry& entry) {
    return fmt::format("{}/{}/{}/{}", scheme_name(entry.address.scheme),
                       entry.resolved.empty() ? entry.address.host : "", entry.address.port,
                       joined(entry.resolved, "/", &SocketAddress::host));
  });
}

Bound Binder::bind(OnRequest on_request) {
  on_request_ = std::move(on_request);
  Bound bound;
  std::vector<Address> reachable;
  std::vector<SocketAddress> from_wildcards;
  for (DialPlan::Entry& entry : plan_.entries) {
    Attempt attempt;
    for (unsigned tries = 1; attempt.acceptors.empty(); ++tries) {
      try {
        attempt = bind_entry(entry);
      } catch (const Error& error) {
        const bool any_port = entry.address.port == 0 && entry.address.scheme != Scheme::shm;
        if (error.errc() != Errc::address_in_use || !any_port || tries == kTriesForFreePort) throw;
      }
    }
    entry.address.port = attempt.port;
    if (entry.address.scheme == Scheme::shm) reachable.push_back(entry.address);
    const bool wildcard = any_of(entry.resolved, &SocketAddress::is_wildcard);
    for (auto& [scheme, acceptor] : attempt.acceptors) {
      bound.facts.offers |= static_cast<std::uint8_t>(1U << static_cast<unsigned>(scheme));
      for (const SocketAddress& socket : acceptor->addresses()) {
        if (wildcard) from_wildcards.push_back(socket.with_port(0));
        const Address address{entry.address.scheme, socket.host(), socket.port()};
        add_once(reachable, address);
      }
      bound.acceptors.push_back(std::move(acceptor));
    }
  }
  reachable.resize(std::min(reachable.size(), kMaxAddresses));
  if (reachable.size() > 1 && needs_mark(from_wildcards)) {
    mark_as_one_list(reachable);
    bound.facts.list_digest = DialPlan(reachable).entries.back().list_digest;
  }
  bound.address = joined(reachable, ",", &Address::to_string);
  bound.key = key();
  return bound;
}

// Of several interfaces, one may be a bridge whose address every host has.
bool Binder::needs_mark(const std::vector<SocketAddress>& from_wildcards) const {
  if (any_of(plan_.entries, &DialPlan::Entry::list_digest)) {
    return true;  // an earlier address() is being listened on again
  }
  if (from_wildcards.size() < 2) return false;
  const std::vector<InterfaceAddress> own = interface_addresses();
  std::set<std::string> interfaces;
  for (const SocketAddress& socket : from_wildcards) {
    const auto* found = find_if(own, [&](const InterfaceAddress& each) { return each.address == socket; });
    interfaces.insert(found == nullptr ? socket.host() : found->interface);
  }
  return interfaces.size() > 1;
}

// A name with several addresses is bound on those that work.
Binder::Attempt Binder::bind_entry(const DialPlan::Entry& entry) {
  const Address& address = entry.address;
  Attempt attempt{{}, address.port};
  std::optional<Error> failure;
  if (address.scheme == Scheme::shm) failure = try_bind(attempt, Scheme::shm, {{}, address.host});
  for (const SocketAddress& socket : entry.resolved) {
    try {
      if (address.scheme == Scheme::best) {
        bind_plain(attempt, socket);
      } else if (auto error = try_bind(attempt, address.scheme, {socket})) {
        failure = std::move(error);
      }
    } catch (const Error& error) {
      failure = error;
    }
    if (failure && failure->errc() == Errc::address_in_use) throw Error(*failure);
  }
  if (!attempt.acceptors.empty()) return attempt;
  throw failure.value_or(
      errorf(Errc::bad_address, "cannot listen on {}: the name has no address", address.to_string()));
}

void Binder::bind_plain(Attempt& attempt, const SocketAddress& socket) {
  const auto in_use = [](const std::optional<Error>& error) {
    return error && error->errc() == Errc::address_in_use;
  };
  std::optional<Error> tcp = try_bind(attempt, Scheme::tcp, {socket});
  if (in_use(tcp)) throw Error(*tcp);
  std::optional<Error> rdma = try_bind(attempt, Scheme::rdma, {socket});
  if (in_use(rdma) && !tcp && endpoints_.transport(Scheme::rdma)->takes_tcp_port({socket})) {
    attempt.acceptors.pop_back();
    rdma = try_bind(attempt, Scheme::rdma, {socket});
    tcp = rdma ? try_bind(attempt, Scheme::tcp, {socket})
               : Error(Errc::address_in_use,
                       "iWARP has taken the TCP port of the same number; give TCP peers a tcp:// address "
                       "with another port");
  }
  if (in_use(rdma)) throw Error(*rdma);
  if (tcp && rdma) throw Error(*tcp);
  const std::optional<Error> shm = try_bind(attempt, Scheme::shm, {socket});
  if (in_use(shm)) throw Error(*shm);

  std::vector<std::string_view> used;
  std::string passed_over;
  for (const auto& [scheme, error] :
       {std::pair(Scheme::shm, shm), std::pair(Scheme::rdma, rdma), std::pair(Scheme::tcp, tcp)}) {
    if (error) {
      passed_over += fmt::format("; not {}: {}", scheme_name(scheme), error->what());
    } else {
      used.push_back(scheme_name(scheme));
    }
  }
  choices_.push_back(fmt::format("listening on {} over {}{}", socket.with_port(attempt.port).to_string(),
                                 fmt::join(used, ", "), passed_over));
}

std::optional<Error> Binder::try_bind(Attempt& attempt, Scheme scheme, Target target) {
  Transport* transport = endpoints_.transport(scheme);
  if (transport == nullptr)
    return errorf(Errc::no_device, "cannot listen: this runtime has no {} transport", scheme_name(scheme));
  if (target.name.empty()) target.socket = target.socket.with_port(attempt.port);
  try {
    auto acceptor = transport->listen(
        target, [transport, on_request = on_request_](std::unique_ptr<ConnectRequest> request) {
          on_request(*transport, std::move(request));
        });
    if (target.name.empty()) attempt.port = acceptor->port();
    attempt.acceptors.emplace_back(scheme, std::move(acceptor));
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace verbline::detail

#include "runtime/listen/binder.hpp"

#include <algorithm>

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr unsigned kTriesForFreePort = 16;  // a port that one transport picks may be taken on another

}  // namespace

Binder::Binder(Context& context, EndpointTable& endpoints, const std::vector<Address>& addresses)
    : endpoints_(endpoints), plan_(addresses) {
  for (DialPlan::Entry& entry : plan_.entries) {
    const std::uint64_t id = std::exchange(entry.address.listener_id, 0);
    if (id != 0 && listener_id_ != 0 && id != listener_id_) {
      throw errorf(Errc::bad_address,
                   "cannot listen on {}: its listener id differs from that of an earlier address; give them "
                   "all the same one, or none",
                   entry.address.to_string());
    }
    if (id != 0) listener_id_ = id;
    try {
      if (entry.named) entry.resolved = context.platform->resolve(entry.address.host, entry.address.port);
    } catch (const Error& error) {
      throw errorf(Errc::bad_address, "cannot listen on {}: {}", entry.address.to_string(), error.what());
    }
  }
}

std::string Binder::key() const {
  return joined(plan_.entries, ",", [this](const DialPlan::Entry& entry) {
    return fmt::format("{}/{}/{}/{}/{}", listener_id_, scheme_name(entry.address.scheme),
                       entry.resolved.empty() ? entry.address.host : "", entry.address.port,
                       joined(entry.resolved, "/", &SocketAddress::host));
  });
}

Bound Binder::bind(OnRequest on_request) {
  on_request_ = std::move(on_request);
  if (meets_iwarp()) spare_rdma_port_ = 0;
  Bound bound;
  std::vector<ListenerAddress::Part> parts;
  for (DialPlan::Entry& entry : plan_.entries) {
    Attempt attempt;
    for (unsigned tries = 1; attempt.seats.empty(); ++tries) {
      try {
        attempt = bind_entry(entry);
      } catch (const Error& error) {
        const bool any_port = entry.address.port == 0 && entry.address.scheme != Scheme::shm;
        if (error.errc() != Errc::address_in_use || !any_port || tries == kTriesForFreePort) throw;
      }
    }
    entry.address.port = attempt.port;
    warn_if_only_loopback(entry);
    parts.push_back(take_seats(attempt, entry.address, bound));
  }
  bound.address = std::make_shared<ListenerAddress>(std::move(parts), listener_id_);
  bound.facts.rdma_port = spare_rdma_port_.value_or(0);
  bound.key = key();
  return bound;
}

ListenerAddress::Part Binder::take_seats(Attempt& attempt, const Address& address, Bound& bound) const {
  ListenerAddress::Part part{address, {}, {}};
  if (address.scheme == Scheme::shm) part.fixed.push_back(address);
  for (auto& [scheme, socket, acceptor] : attempt.seats) {
    bound.facts.offers |= static_cast<std::uint8_t>(1U << static_cast<unsigned>(scheme));
    if (scheme != Scheme::shm && acceptor->port() == address.port) {
      socket.is_wildcard() ? part.wildcards.push_back(acceptor.get())
                           : part.fixed.push_back({address.scheme, socket.host(), address.port});
    }
    bound.acceptors.push_back(std::move(acceptor));
  }
  return part;
}

void Binder::warn_if_only_loopback(const DialPlan::Entry& entry) {
  const std::string& name = entry.address.host;
  const bool says_so =
      name.find("localhost") != std::string::npos || name.find("loopback") != std::string::npos;
  if (!entry.named || says_so || !all_of(entry.resolved, &SocketAddress::is_loopback)) return;
  remarks_.emplace_back(
      LogLevel::warning,
      fmt::format(
          "listening on {}, but that name is {} here, a loopback address, so no other host can connect; "
          "listen on 0.0.0.0 or on an interface's address, or correct the name in /etc/hosts",
          entry.address.to_string(), entry.resolved.front().host()));
}

// A name with several addresses is bound on those that work.
Binder::Attempt Binder::bind_entry(const DialPlan::Entry& entry) {
  const Address& address = entry.address;
  Attempt attempt{{}, address.port, address.scheme == Scheme::best};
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
  if (!attempt.seats.empty()) return attempt;
  throw failure.value_or(
      errorf(Errc::bad_address, "cannot listen on {}: the name has no address", address.to_string()));
}

void Binder::bind_plain(Attempt& attempt, const SocketAddress& socket) {
  const auto in_use = [](const std::optional<Error>& error) {
    return error && error->errc() == Errc::address_in_use;
  };
  const std::optional<Error> tcp = try_bind(attempt, Scheme::tcp, {socket});
  if (in_use(tcp)) throw Error(*tcp);
  const std::optional<Error> rdma = bind_plain_rdma(attempt, {socket});
  if (in_use(rdma)) throw Error(*rdma);
  if (tcp && rdma) throw Error(*tcp);
  if (rdma) (void)bind_plain_rdma(attempt, {.socket = socket, .standby = true});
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
  remarks_.emplace_back(LogLevel::info,
                        fmt::format("listening on {} over {}{}", socket.with_port(attempt.port).to_string(),
                                    fmt::join(used, ", "), passed_over));
}

bool Binder::meets_iwarp() const {
  Transport* rdma = endpoints_.transport(Scheme::rdma);
  return rdma != nullptr && any_of(plan_.entries, [&](const DialPlan::Entry& entry) {
           return entry.address.scheme == Scheme::best &&
                  any_of(entry.resolved,
                         [&](const SocketAddress& socket) { return rdma->takes_tcp_port({socket}); });
         });
}

// TCP and iWARP never share a port, and TCP keeps the one that was asked for. Diallers learn the other there.
std::optional<Error> Binder::bind_plain_rdma(Attempt& attempt, const Target& target) {
  if (!spare_rdma_port_) return try_bind(attempt, Scheme::rdma, target);
  Attempt spare{{}, *spare_rdma_port_, true};
  std::optional<Error> error = try_bind(spare, Scheme::rdma, target);
  if (error) return error;
  spare_rdma_port_ = spare.port;
  attempt.seats.push_back(std::move(spare.seats.front()));
  return std::nullopt;
}

std::optional<Error> Binder::try_bind(Attempt& attempt, Scheme scheme, Target target) {
  Transport* transport = endpoints_.transport(scheme);
  if (transport == nullptr)
    return errorf(Errc::no_device, "cannot listen: this runtime has no {} transport", scheme_name(scheme));
  if (target.name.empty()) target.socket = target.socket.with_port(attempt.port);
  try {
    auto acceptor =
        transport->listen(target, [transport, on_request = on_request_,
                                   is_plain = attempt.is_plain](std::unique_ptr<ConnectRequest> request) {
          on_request(*transport, std::move(request), is_plain);
        });
    if (target.name.empty()) attempt.port = acceptor->port();
    attempt.seats.push_back({scheme, target.socket, std::move(acceptor)});
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace verbline::VERBLINE_ABI::detail

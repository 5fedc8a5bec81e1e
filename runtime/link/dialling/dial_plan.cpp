#include "runtime/link/dialling/dial_plan.hpp"

#include "base/failure.hpp"
#include "base/ranges.hpp"

namespace verbline::VERBLINE_ABI::detail {

Transport* find_transport(const Transports& all, Scheme scheme) {
  const auto* found = find_if(all, [&](const auto& each) { return each->traits().scheme == scheme; });
  return found == nullptr ? nullptr : found->get();
}

std::string Path::to_string() const {
  return fmt::format("{}://{}", scheme_name(scheme),
                     target.name.empty() ? target.socket.to_string() : target.name);
}

std::string Path::describe() const {
  return target.from.family() == AF_UNSPEC ? to_string()
                                           : fmt::format("{} from {}", to_string(), target.from.host());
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

void DialPlan::dial_from(const std::vector<std::string>& from, std::string_view peer) {
  if (from.size() > kMaxSources) {
    throw errorf(Errc::bad_address,
                 "cannot connect to {}: ConnectOptions::from has {} addresses, and takes at most {}", peer,
                 from.size(), kMaxSources);
  }
  for (const std::string& text : from) {
    const auto source = SocketAddress::numeric(text, 0);
    if (!source) {
      throw errorf(
          Errc::bad_address,
          "cannot connect to {}: {} in ConnectOptions::from is not a numeric IP address; give one of this "
          "host's, with no scheme or port",
          peer, quote(text));
    }
    add_once(chosen_sources_, *source);
  }
}

// shm://NAME has no host. An address that its name no longer lists stands for itself.
std::vector<std::string> DialPlan::names_at(const Path& path) const {
  if (expect_identity == "*" || (expect_identity.empty() && !path.target.name.empty())) return {};
  if (!expect_identity.empty()) return {expect_identity};
  const auto without_zone = [](const std::string& host) { return host.substr(0, host.find('%')); };
  const auto is_there = [&](const SocketAddress& each) { return each.ip() == path.target.socket.ip(); };
  std::vector<std::string> names;
  for (const Entry& entry : entries)
    if (any_of(entry.resolved, is_there)) add_once(names, without_zone(entry.address.host));
  if (names.empty()) names.push_back(without_zone(path.target.socket.host()));
  return names;
}

std::vector<Path> DialPlan::paths() const {
  std::vector<Path> all;
  for (const Entry& entry : entries) {
    const bool plain = entry.address.scheme == Scheme::best;
    if (entry.address.scheme == Scheme::shm)
      add_once(all, {Scheme::shm, {{}, entry.address.host}, false, entry.address.listener_id});
    for (const Scheme scheme : {Scheme::shm, Scheme::rdma, Scheme::tcp}) {
      if (!plain && scheme != entry.address.scheme) continue;
      for (const SocketAddress& socket : entry.resolved)
        add_from_each_source(all, {scheme, {socket}, plain, entry.address.listener_id});
    }
  }
  if (all_of(all, &Path::chosen_for_user)) std::ranges::stable_sort(all, {}, &Path::scheme);
  return all;
}

// If no chosen source has the peer's IP version, one of them is kept anyway, so that the attempt can report
// it.
void DialPlan::add_from_each_source(std::vector<Path>& all, Path path) const {
  const SocketAddress peer = path.target.socket;
  path.tcp_port = peer.port();
  if (path.scheme == Scheme::rdma && rdma_port != 0 && (path.chosen_for_user || peer.port() == knocked_port))
    path.target.socket = peer.with_port(rdma_port);
  const auto add = [&](const SocketAddress& source) {
    path.target.from = source;
    add_once(all, path);
  };
  if (chosen_sources_.empty()) {
    add({});
    for (const auto& [to, source] : other_sources)
      if (to == peer && path.scheme != Scheme::shm) add(source);
  } else if (path.scheme != Scheme::shm) {
    const auto fits = [&](const SocketAddress& source) { return source.family() == peer.family(); };
    for (const SocketAddress& source : chosen_sources_)
      if (fits(source)) add(source);
    if (none_of(chosen_sources_, fits)) add(chosen_sources_.front());
  }
}

}  // namespace verbline::VERBLINE_ABI::detail

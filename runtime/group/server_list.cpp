#include "runtime/group/server_list.hpp"

#include <set>

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

constexpr Duration kStartingTime = 250ms;
constexpr Duration kLookUpRetry = 500ms;  // while a name has no address

std::string text_of(const std::vector<Address>& addresses) {
  return joined(addresses, ",", &Address::to_string);
}

}  // namespace

void ServerList::set(const std::vector<std::string>& addresses) {
  require_within("a group's number of addresses", addresses.size(), 0, kMaxServers);
  std::map<std::string, const Entry*> known;
  for (const Entry& entry : entries_) known.emplace(text_of(entry.addresses), &entry);

  std::vector<Entry> entries;
  for (const std::string& text : addresses) {
    Entry entry{parse_addresses(text)};
    (void)EndpointTable::plan_for(entry.addresses, options_.connect);
    const Address& first = entry.addresses.front();
    entry.is_name = entry.addresses.size() == 1 && first.scheme != Scheme::shm &&
                    !SocketAddress::numeric(first.host, first.port);
    const auto earlier = known.find(text_of(entry.addresses));
    entries.push_back(earlier != known.end() ? *earlier->second : entry);
  }
  follow(entries);
  entries_ = std::move(entries);
}

// Everything that can fail comes before the first change.
void ServerList::follow(const std::vector<Entry>& entries) {
  Servers next;
  std::vector<Servers::value_type*> in_order;
  const auto add = [&](const std::vector<Address>& addresses, const std::string& found_by) {
    if (next.size() == kMaxServers) return;
    const auto [place, is_new] = next.try_emplace(text_of(addresses), Server{addresses, found_by});
    if (is_new) in_order.push_back(&*place);
  };
  for (const Entry& entry : entries) {
    const Address& first = entry.addresses.front();
    if (!entry.is_name) add(entry.addresses, {});
    for (const SocketAddress& socket : entry.found)
      add({{first.scheme, socket.host(), first.port, first.listener_id}}, first.host);
  }

  for (auto& [address, server] : servers_) {
    const auto kept = next.find(address);
    kept != next.end() ? void(kept->second = std::move(server)) : dismiss(server);
  }
  servers_ = std::move(next);
  in_order_ = std::move(in_order);
}

void ServerList::dismiss(Server& server) noexcept {
  if (!server.redialler || !server.redialler->endpoint()) return;
  EndpointCore& endpoint = *server.redialler->endpoint();
  endpoint.wind_down(
      make_error(Errc::closed, [&] { return server.redialler->address() + " has left the group"; }));
}

void ServerList::clear() noexcept {
  for (auto& [address, server] : servers_) dismiss(server);
  in_order_.clear();
  servers_.clear();
  entries_.clear();
}

// A name that fails to resolve keeps the addresses that it had. They are sorted, since name servers rotate
// them.
bool ServerList::take_look_ups() {
  for (Entry& entry : entries_) {
    if (!entry.look_up || !entry.look_up->done) continue;
    entry.error = entry.look_up->error;
    if (!entry.error) {
      std::vector<SocketAddress> found = entry.look_up->found;
      std::ranges::sort(found, {}, &SocketAddress::ip);
      is_behind_names_ |= found != entry.found;
      entry.found = std::move(found);
    }
    entry.look_up.reset();
    const Duration period = options_.resolve_every;
    entry.look_up_at = after(loop_.now(), entry.found.empty() ? std::min(period, kLookUpRetry) : period);
  }
  return is_behind_names_;
}

TimePoint ServerList::look_up(Entry& entry, Routine& watcher) {
  if (!entry.is_name || entry.look_up) return kNever;
  if (loop_.now() < entry.look_up_at) return entry.look_up_at;
  entry.look_up = NameLookUp::start(*loop_.context().platform, entry.addresses.front(), watcher.waker());
  return kNever;
}

TimePoint ServerList::review(Routine& watcher) {
  if (take_look_ups()) follow(entries_);
  is_behind_names_ = false;
  TimePoint next = kNever;
  for (Entry& entry : entries_) next = std::min(next, look_up(entry, watcher));
  for (Servers::value_type* each : in_order_) {
    Server& server = each->second;
    if (!server.redialler) {
      ConnectOptions options = options_.connect;
      if (options.expect_identity.empty() && loop_.context().config.tls)
        options.expect_identity = server.found_by;
      server.redialler.emplace(endpoints_.check(server.addresses, options));
      server.starting_until = loop_.now() + kStartingTime;
    }
    next = std::min(next, server.redialler->review(endpoints_, loop_, watcher.weak_from_this()));
    if (loop_.now() >= server.starting_until || server.redialler->has_failed())
      server.starting_until = kAtOnce;
    if (server.starting_until != kAtOnce) next = std::min(next, server.starting_until);
  }
  return next;
}

Seat ServerList::seat_of(const Servers::value_type& each) {
  using enum Seat::Health;
  const Server& server = each.second;
  const std::uint64_t key = fingerprint_of(each.first);
  if (const auto endpoint = server.redialler ? server.redialler->endpoint() : nullptr) {
    if (endpoint->takes_calls()) return {key, ready, endpoint};
    if (endpoint->fact(&EndpointCore::Facts::state) == State::recovering) return {key, recovering, endpoint};
  }
  return {key, server.starting_until != kAtOnce ? starting : absent};
}

Roster ServerList::roster() const {
  Roster seats;
  std::set<std::uint64_t> instances;
  for (const Servers::value_type* each : in_order_) {
    Seat seat = seat_of(*each);
    const bool is_ready = seat.health == Seat::Health::ready;
    if (is_ready && !instances.insert(seat.endpoint->fact(&EndpointCore::Facts::instance)).second) continue;
    if (seat.health != Seat::Health::absent) seats.push_back(std::move(seat));
  }
  return seats;
}

std::string ServerList::troubles() const {
  constexpr std::size_t kMostShown = 4;
  std::vector<std::string> all;
  for (const Entry& entry : entries_) {
    if (entry.is_name && entry.found.empty())
      all.push_back(entry.error ? entry.error->what()
                                : fmt::format("the look-up of {} has not finished",
                                              quote(entry.addresses.front().host)));
  }
  for (const Servers::value_type* each : in_order_) {
    if (seat_of(*each).health == Seat::Health::ready) continue;
    all.push_back(each->second.redialler ? each->second.redialler->trouble()
                                         : each->first + " has not been dialled yet");
  }
  if (all.empty())
    return entries_.empty() ? "its list of addresses is empty" : "its list leads to no other server";
  const std::size_t shown = std::min(all.size(), kMostShown);
  return fmt::format("{}{}", fmt::join(std::span(all).first(shown), " | "),
                     shown == all.size() ? "" : fmt::format(" | and {} more", all.size() - shown));
}

}  // namespace verbline::VERBLINE_ABI::detail

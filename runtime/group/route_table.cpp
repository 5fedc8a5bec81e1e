#include "runtime/group/route_table.hpp"

#include <map>

#include "runtime/protocol/backoff.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

// The finisher of SplitMix64.
std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace

void RouteTable::follow(const Roster& roster) {
  std::map<std::uint64_t, std::shared_ptr<Route>> old;  // by endpoint
  for (const auto* list : {&routes_, &departed_})
    for (const auto& route : *list)
      if (route->seat.endpoint) old.emplace(route->seat.endpoint->id(), route);

  std::vector<std::shared_ptr<Route>> routes;
  std::vector<std::shared_ptr<Route>> departed;
  for (const Seat& seat : roster) {
    const auto kept = old.extract(seat.endpoint ? seat.endpoint->id() : 0);
    routes.push_back(kept ? kept.mapped() : std::make_shared<Route>());
  }
  for (const auto& [endpoint, route] : old)
    if (route->in_flight() != 0) departed.push_back(route);

  for (std::size_t index = 0; index < roster.size(); ++index) routes[index]->seat = roster[index];
  routes_ = std::move(routes);
  departed_ = std::move(departed);
  find_sole();
}

void RouteTable::find_sole() noexcept {
  sole_ = routes_.size() == 1 && is_usable(*routes_[0]) ? routes_[0].get() : nullptr;
}

// Rendezvous hashing: a key moves only when its own member comes or goes.
Route* RouteTable::choose_by(std::uint64_t affinity) const {
  Route* best = nullptr;
  std::uint64_t heaviest = 0;
  for (const auto& route : routes_) {
    if (!is_usable(*route) && route->seat.health != Seat::Health::starting) continue;
    if (const std::uint64_t weight = mixed(mixed(affinity) ^ route->seat.key);
        best == nullptr || weight > heaviest) {
      best = route.get();
      heaviest = weight;
    }
  }
  return best != nullptr && is_usable(*best) ? best : nullptr;
}

Route* RouteTable::choose_by_balance() {
  constexpr std::size_t kMostCompared = 32;
  const std::size_t wanted = balance_ == Balance::least_busy ? kMostCompared : 1;
  Route* best = nullptr;
  std::size_t at = balance_ == Balance::first ? 0 : cursor_;
  for (std::size_t seen = 0, compared = 0; seen < routes_.size() && compared < wanted; ++seen, ++at) {
    if (at >= routes_.size()) at = 0;
    Route& route = *routes_[at];
    if (balance_ == Balance::first && route.seat.health == Seat::Health::starting) break;
    if (!is_usable(route)) continue;
    ++compared;
    if (best != nullptr && best->in_flight() <= route.in_flight()) continue;
    best = &route;
    cursor_ = at + 1;
    if (route.in_flight() == 0) break;
  }
  return best;
}

void RouteTable::handle_refusal(Route& route, const Error& why, TimePoint now) noexcept {
  constexpr Backoff kRests{16ms, 1s};
  route.refusal = why;
  route.rests_until = now + kRests.pause(route.refusals++);
  find_sole();
}

TimePoint RouteTable::review(TimePoint now) noexcept {
  std::erase_if(departed_, [](const auto& route) { return route->in_flight() == 0; });
  TimePoint next = kNever;
  for (const auto& route : routes_) {
    if (route->rests_until <= now) route->rests_until = kAtOnce;
    if (route->rests_until != kAtOnce) next = std::min(next, route->rests_until);
  }
  find_sole();
  return next;
}

bool RouteTable::has_recovering() const {
  return any_of(routes_, [](const auto& route) { return route->seat.health == Seat::Health::recovering; });
}

std::optional<Error> RouteTable::last_refusal() const {
  const auto* found = find_if(routes_, [](const auto& route) {
    return route->seat.health == Seat::Health::ready && route->refusals != 0;
  });
  return found != nullptr ? (*found)->refusal : std::nullopt;
}

std::optional<Error> RouteTable::final_refusal() const {
  const bool is_final = all_of(routes_, [](const auto& route) {
    return route->refusals != 0 &&
           (route->refusal->errc() == Errc::type_mismatch || route->refusal->errc() == Errc::refused);
  });
  return is_final ? last_refusal() : std::nullopt;
}

}  // namespace verbline::VERBLINE_ABI::detail

verbline::Affinity::Affinity(std::string_view key)
    : hash_(key.empty() ? 0 : detail::fingerprint_of(key) | 1) {}

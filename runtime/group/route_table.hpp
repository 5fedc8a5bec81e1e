#pragma once
#include "runtime/group/roster.hpp"
#include "verbline/group.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The way from one Caller of a group to one member.
struct Route : Immovable {
  Seat seat;
  // Calls that may run again have a channel of their own, so that they alone can be taken back once sent.
  std::array<std::shared_ptr<CallerState>, 2> channels{};

  TimePoint rests_until = kAtOnce;  // after a refusal
  unsigned refusals = 0;            // in a row
  std::optional<Error> refusal{};   // the last of those

  Route() = default;
  ~Route() { let_channels_go(); }

  std::size_t in_flight() const {
    return (channels[0] ? channels[0]->in_flight() : 0) + (channels[1] ? channels[1]->in_flight() : 0);
  }
  void let_channels_go() noexcept {  // their calls go on
    for (auto& channel : channels)
      if (channel) std::exchange(channel, {})->on_handle_destroyed();
  }
};

// The routes of one Caller, and the choice among them. Its user locks it.
class RouteTable {
 public:
  explicit RouteTable(Balance balance) : balance_(balance) {}

  void follow(const Roster&);  // if it throws, nothing has changed

  // Null if the call must wait. `affinity` is a hash, or 0 for none.
  Route* choose(std::uint64_t affinity) {
    return sole_ != nullptr ? sole_ : affinity != 0 ? choose_by(affinity) : choose_by_balance();
  }

  bool would_choose(std::uint64_t affinity) {
    const std::size_t cursor = cursor_;
    const bool found = choose(affinity) != nullptr;
    cursor_ = cursor;
    return found;
  }

  void handle_refusal(Route&, const Error&, TimePoint now) noexcept;
  // Ends the rests that are over, and forgets idle routes that have left. Returns when the next rest ends.
  TimePoint review(TimePoint now) noexcept;

  std::size_t size() const { return routes_.size(); }
  bool has_usable() const {
    return any_of(routes_, [](const auto& each) { return is_usable(*each); });
  }
  bool has_recovering() const;
  std::optional<Error> last_refusal() const;  // of a member that is ready
  // The same if every member has refused in a way that waiting does not mend.
  std::optional<Error> final_refusal() const;

  template <class Visit>
  void for_each(Visit visit) const {  // also those that have left
    for (const auto* list : {&routes_, &departed_})
      for (const auto& route : *list) visit(*route);
  }

 private:
  static bool is_usable(const Route& route) {
    return route.seat.health == Seat::Health::ready && route.rests_until == kAtOnce;
  }
  Route* choose_by(std::uint64_t affinity) const;
  Route* choose_by_balance();
  void find_sole() noexcept;

  const Balance balance_;
  std::vector<std::shared_ptr<Route>> routes_;  // in the roster's order
  std::vector<std::shared_ptr<Route>> departed_;
  Route* sole_ = nullptr;  // if there is one route, and it is usable
  std::size_t cursor_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail

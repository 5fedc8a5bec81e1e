#include "runtime/connect/way_order.hpp"

#include <algorithm>

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

void WayOrder::handle_link_up(const Candidate& way, std::uint8_t offers) {
  std::erase_if(good_, [&](const Candidate& each) { return each.same_way(way); });
  if (good_.size() == kMaxAddresses) good_.erase(good_.begin());
  good_.push_back(way);
  offers_ = way.chosen_for_user && way.scheme != Scheme::shm ? offers : 0;
  link_was_up_ = true;
}

bool WayOrder::may_move_to(Scheme scheme) const {
  return (offers_ >> static_cast<unsigned>(scheme) & 1) != 0 && scheme != good_.back().scheme;
}

bool WayOrder::leads_to_peer(const Candidate& way) const {
  return any_of(good_, [&](const Candidate& each) { return each.same_place(way); });
}

// An endpoint tries its own transport first. It moves up only when it has seen that RDMA works.
WayOrder::Round WayOrder::next_round(const DialPlan& plan) {
  if (good_.empty()) return {plan.candidates(std::nullopt)};
  Round round{ways_to_stay(plan)};
  std::vector<Candidate>& ways = round.ways;
  const std::vector<Candidate> others =
      ways_to_move(plan, good_.back().scheme == Scheme::tcp ? Scheme::rdma : Scheme::tcp);
  const bool shuns_rdma = std::exchange(shuns_rdma_, false) && may_move_to(Scheme::tcp);
  if (shuns_rdma) VERBLINE_PROBE("move.rdma_shunned");
  ways.insert(shuns_rdma ? ways.begin() : ways.end(), others.begin(), others.end());
  if (const std::optional<Candidate> first = std::exchange(first_, std::nullopt)) {
    std::erase_if(ways, [&](const Candidate& each) { return each.same_way(*first); });
    ways.insert(ways.begin(), *first);
  }
  const auto tcp = std::ranges::find(ways, Scheme::tcp, &Candidate::scheme);
  if (std::exchange(link_was_up_, false) && tcp != ways.end())
    round.ways_before_tcp = static_cast<std::size_t>(tcp - ways.begin());
  return round;
}

// From the way after the one that was used last.
std::vector<Candidate> WayOrder::ways_to_stay(const DialPlan& plan) const {
  const Candidate& last = good_.back();
  std::vector<Candidate> ways = plan.candidates(last.scheme);
  const auto last_used = std::ranges::find_if(ways, [&](auto& each) { return each.same_way(last); });
  if (last_used == ways.end()) {
    ways.push_back(last);  // a name may drop a peer that still serves those it has
  } else {
    std::rotate(ways.begin(), last_used + 1, ways.end());
  }
  return ways;
}

// The address that was used last comes first, since others may belong to other peers.
std::vector<Candidate> WayOrder::ways_to_move(const DialPlan& plan, Scheme scheme) const {
  if (!may_move_to(scheme)) return {};
  std::vector<Candidate> ways = plan.candidates(scheme);
  std::erase_if(ways, [](const Candidate& each) { return !each.chosen_for_user; });
  std::stable_partition(ways.begin(), ways.end(), [&](const Candidate& each) {
    return each.target.socket.ip() == good_.back().target.socket.ip();
  });
  return ways;
}

}  // namespace verbline::VERBLINE_ABI::detail

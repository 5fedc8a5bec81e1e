#include "runtime/connect/rail_choice.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kMaxRailWays = 256;

}  // namespace

void RailChoice::learn(const DialPlan& plan) {
  for (Candidate& candidate : plan.candidates(Scheme::rdma)) {
    const auto is_it = [&](const Way& way) { return way.candidate.same_way(candidate); };
    if (ways_.size() < kMaxRailWays && !candidate.same_way(first_rail_) && none_of(ways_, is_it))
      ways_.push_back({std::move(candidate)});
  }
}

// Rails that share no address with another are the likeliest to have NICs of their own.
unsigned RailChoice::overlap(const Candidate& candidate) const {
  const auto with = [&](const Candidate& other) {
    return (candidate.same_place(other) ? 2U : 0U) + (candidate.target.from == other.target.from ? 1U : 0U);
  };
  unsigned sum = with(first_rail_);
  for (const Way& way : ways_) sum += way.in_use ? with(way.candidate) : 0;
  return sum;
}

std::optional<RailChoice::Next> RailChoice::next(TimePoint now) {
  const auto is_taken = [&](unsigned place) {
    return any_of(ways_, [&](const Way& way) { return way.in_use && place_of(way.rail) == place; });
  };
  unsigned place = 1;
  while (place < places_ && is_taken(place)) ++place;
  if (place >= places_) return std::nullopt;
  const auto rank = [&](const Way& way) { return std::pair(way.misses, overlap(way.candidate)); };
  Way* best = nullptr;
  for (Way& way : ways_)
    if (!way.in_use && way.retry_at <= now && (best == nullptr || rank(way) < rank(*best))) best = &way;
  if (best == nullptr) return std::nullopt;
  Next next{++made_ * kMaxRails + place, best->candidate};
  best->rail = next.rail;
  best->in_use = true;
  return next;
}

// A blackholed rail holds up transfers until it is found out, so it rests the longest. The peer may say that
// of a rail before or after we have seen it go.
void RailChoice::handle_gone(RailId rail, ExtraRail::Fate fate, TimePoint now) noexcept {
  using enum ExtraRail::Fate;
  Way* way = find_if(ways_, [&](const Way& each) { return each.rail == rail; });
  if (way == nullptr) return;
  way->in_use = false;
  Duration rest{};
  switch (fate) {
    case not_reached: rest = link_timeout_ / 4 * (1 << std::min(way->misses++, 4U)); break;
    case unwanted: rest = link_timeout_ * 64; break;
    case no_place: places_ = std::min(places_, place_of(rail)); break;
    case broke: way->misses = 0; break;
    case blackholed: rest = link_timeout_ * (1 << std::min(way->blackholed++, 6U));
  }
  way->retry_at = std::max(way->retry_at, now + rest);
}

}  // namespace verbline::VERBLINE_ABI::detail

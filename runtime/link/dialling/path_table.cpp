#include "runtime/link/dialling/path_table.hpp"

#include "base/probe.hpp"
#include "runtime/protocol/backoff.hpp"
#include "runtime/protocol/recovery.hpp"

namespace verbline::VERBLINE_ABI::detail {

PathTable::PathTable(const Config& config, Platform& platform, DialPlan plan)
    : config_(config), platform_(platform), plan_(std::move(plan)) {
  follow_plan();
}

void PathTable::set_resolved(std::size_t entry_of_plan, std::vector<SocketAddress> found) {
  plan_.entries[entry_of_plan].resolved = std::move(found);
  follow_plan();
}

void PathTable::set_other_sources(DialPlan::Sources found) {
  plan_.other_sources = std::move(found);
  follow_plan();
}

// A path that has left the plan keeps its row if it is in use or lately worked, because a name may stop
// listing a peer that still serves the endpoints which it has.
void PathTable::follow_plan() {
  std::vector<Row> rows;
  for (Path& path : plan_.paths()) rows.push_back({std::move(path), true});
  for (const Row& old : rows_) {
    if (old.is_further_port) {
      rows.push_back(old);
    } else if (Row* row = find_if(rows, [&](const Row& each) { return each.path == old.path; })) {
      row->last_link = old.last_link;
      row->rail = old.rail;
      row->direct = old.direct;
    } else if (old.rail.in_use || (old.last_link != 0 && links_ - old.last_link < kMaxAddresses)) {
      rows.emplace_back(old).in_plan = false;
    }
  }
  rows_ = std::move(rows);
}

// An endpoint tries its own transport first. It moves up to RDMA only once a probe has shown that it works.
void PathTable::begin_round() {
  std::vector<Path> round = links_ == 0 ? plan_.paths() : paths_to_stay();
  if (links_ != 0) {
    const auto others = paths_to_move(link_path().scheme == Scheme::tcp ? Scheme::rdma : Scheme::tcp);
    const bool tcp_first = std::exchange(avoids_rdma_, false) && may_move_to(Scheme::tcp);
    if (tcp_first) VERBLINE_PROBE("move.rdma_shunned");
    round.insert(tcp_first ? round.begin() : round.end(), others.begin(), others.end());
  }
  if (const std::optional<Path> first = std::exchange(first_, std::nullopt)) {
    std::erase(round, *first);
    round.insert(round.begin(), *first);
  }
  const auto tcp = std::ranges::find(round, Scheme::tcp, &Path::scheme);
  const bool tcp_waits = std::exchange(link_was_up_, false) && tcp != round.end();
  before_tcp_ = tcp_waits ? static_cast<std::size_t>(tcp - round.begin()) : 0;
  round_ = std::move(round);
  tried_ = blackholed_links_ = 0;
}

const Path& PathTable::next(bool skip_to_tcp) {
  if (tried_ == 0 && skip_to_tcp) tried_ = before_tcp_;
  return round_[tried_++];
}

// The path that has just failed comes last, since it is the least likely to work.
std::vector<Path> PathTable::paths_to_stay() const {
  const Path& last = link_path();
  std::vector<Path> paths;
  for (const Row& row : rows_)
    if (row.path.scheme == last.scheme && (row.in_plan || row.path == last)) paths.push_back(row.path);
  std::rotate(paths.begin(), std::ranges::find(paths, last) + 1, paths.end());
  return paths;
}

// The address that was used last comes first, since the others may belong to other peers.
std::vector<Path> PathTable::paths_to_move(Scheme scheme) const {
  if (!may_move_to(scheme)) return {};
  std::vector<Path> paths;
  for (const Row& row : rows_)
    if (row.in_plan && row.path.scheme == scheme && row.path.chosen_for_user) paths.push_back(row.path);
  const auto ip = link_path().target.socket.ip();
  std::stable_partition(paths.begin(), paths.end(),
                        [&](const Path& each) { return each.target.socket.ip() == ip; });
  return paths;
}

bool PathTable::has_reached_peer(const Path& path) const {
  return any_of(rows_, [&](const Row& row) { return row.last_link != 0 && row.path.same_place(path); });
}

std::optional<bool> PathTable::was_direct(const Path& path) const {
  const Row* row = find_if(rows_, [&](const Row& each) { return each.last_link != 0 && each.path == path; });
  return row != nullptr ? std::optional(row->direct) : std::nullopt;
}

bool PathTable::skip_place() {
  const auto rest = round_.begin() + static_cast<std::ptrdiff_t>(tried_);
  round_.erase(
      std::remove_if(rest, round_.end(), [&](const Path& each) { return each.same_place(current()); }),
      round_.end());
  return untried() != 0;
}

bool PathTable::may_move_to(Scheme scheme) const {
  return (offers_ >> static_cast<unsigned>(scheme) & 1) != 0 && scheme != link_path().scheme;
}

void PathTable::try_first(const Path& path) {
  first_ = path;
  probed_ = 0;
}

void PathTable::stay() {
  if (!first_) first_ = link_path();
}

void PathTable::handle_link_up(std::uint8_t offers, std::uint16_t rdma_port) {
  Path path = current();
  path.step = Path::Step::dial;
  std::erase_if(rows_, [](const Row& row) { return row.is_further_port; });
  Row* used = find_if(rows_, [&](const Row& row) { return row.path == path; });
  if (used == nullptr) used = &rows_.emplace_back(Row{path});  // the plan changed during the round
  for (Row& row : rows_) row.rail = {.in_use = &row == used};
  used->last_link = ++links_;
  offers_ = path.chosen_for_user && path.scheme != Scheme::shm ? offers : 0;
  link_was_up_ = true;
  rail_places_ = config_.max_rails;
  rails_made_ = 0;
  set_rdma_port(rdma_port);
}

void PathTable::set_rdma_port(std::uint16_t port) {
  if (std::exchange(plan_.rdma_port, port) != port) follow_plan();
}

void PathTable::knock_next(Path::Step step) {
  Path knock = current();
  knock.scheme = Scheme::tcp;
  knock.target.socket = knock.target.socket.with_port(knock.tcp_port);
  knock.step = step;
  round_.insert(round_.begin() + static_cast<std::ptrdiff_t>(tried_), std::move(knock));
}

void PathTable::handle_knock_heard(std::uint16_t rdma_port) {
  Path again = current();
  again.scheme = Scheme::rdma;
  again.step = Path::Step::after_knock;
  if (rdma_port != 0) again.target.socket = again.target.socket.with_port(rdma_port);
  plan_.knocked_port = again.tcp_port;
  round_.insert(round_.begin() + static_cast<std::ptrdiff_t>(tried_), std::move(again));
}

// The next round begins at once, unless links keep dying before they have been of use.
std::optional<Duration> PathTable::handle_link_lost(bool was_useful, unsigned blackholed_links) {
  blackholed_links_ = blackholed_links;
  if (blackholed_links >= Recovery::kBlackholedByChance) avoids_rdma_ = true;
  if (blackholed_links > Recovery::kBlackholedByChance || (!was_useful && failed_rounds_ != 0))
    return handle_round_failed();
  failed_rounds_ = 1;
  return std::nullopt;
}

// An ordinary pause stays well below link_timeout, so that a healed path is soon found. Links that come up
// and carry nothing cost the peer more and seldom heal, so the pause after them grows faster and further.
Duration PathTable::handle_round_failed() {
  const Duration timeout = config_.link_timeout;
  if (hurries_) return jitter(std::max<Duration>(timeout / 128, 1ms));
  if (blackholed_links_ <= Recovery::kBlackholedByChance)
    return jitter(Backoff{2ms, std::min<Duration>(500ms, timeout / 4)}.pause(failed_rounds_++));
  VERBLINE_PROBE("dial.blackholed_pause");
  return jitter(Backoff{2ms, timeout, 4}.pause(blackholed_links_ - 1));
}

// A probe cannot tell a blackholed path from one that works, so RDMA is left alone for longer each time.
void PathTable::start_probing(TimePoint now, bool rdma_was_blackholed) {
  const Backoff backoff{config_.link_timeout * 8, config_.link_timeout * 256};
  // Links that carry nothing sometimes fail in another way, and that must not pass for a cure.
  rdma_was_blackholed |= blackholed_stays_ != 0 && now - probing_stopped_at_ < backoff.first;
  no_probe_before_ = rdma_was_blackholed ? now + backoff.pause(blackholed_stays_) : now;
  blackholed_stays_ = rdma_was_blackholed ? blackholed_stays_ + 1 : 0;
  probing_since_ = now;
}

void PathTable::stop_probing(TimePoint now) noexcept {
  if (std::exchange(probing_since_, std::nullopt)) probing_stopped_at_ = now;
  probed_ = 0;
}

std::optional<Path> PathTable::next_probe() {
  std::vector<Path> paths = paths_to_move(Scheme::rdma);
  if (probed_ < paths.size()) return std::move(paths[probed_++]);
  probed_ = 0;
  return std::nullopt;
}

// RDMA is probed less often the longer the endpoint has been on TCP: the pause is an eighth of that time.
TimePoint PathTable::end_of_probe_pause(TimePoint now) const noexcept {
  const Duration timeout = config_.link_timeout;
  const Duration on_tcp = now - probing_since_.value_or(now);
  return std::max(now, no_probe_before_) + jitter(std::clamp(on_tcp / 8, timeout / 8, timeout * 15));
}

std::optional<std::pair<RailId, Path>> PathTable::next_rail(TimePoint now) {
  std::vector<const Row*> used;
  for (const Row& row : rows_)
    if (row.rail.in_use) used.push_back(&row);
  unsigned place = 1;
  while (any_of(used, [&](const Row* row) { return place_of(row->rail.id) == place; })) ++place;
  if (place >= rail_places_) return std::nullopt;
  // A path that shares no address with a rail is the likeliest to have NICs of its own.
  const auto rank = [&](const Row& row) {
    unsigned overlap = 0;
    for (const Row* other : used)
      overlap += (row.path.same_place(other->path) ? 2U : 0U) + (row.path.same_source(other->path) ? 1U : 0U);
    return std::pair(row.rail.misses, overlap);
  };
  Row* best = nullptr;
  for (Row& row : rows_) {
    if (!(row.in_plan || row.is_further_port) || row.path.scheme != Scheme::rdma || now < row.rail.retry_at)
      continue;
    const bool taken = any_of(used, [&](const Row* other) {
      if (row.is_further_port || other->is_further_port) return other == &row;
      return row.path.same_place(other->path) && row.path.same_source(other->path);
    });
    if (!taken && (best == nullptr || rank(row) < rank(*best))) best = &row;
  }
  if (best == nullptr) return std::nullopt;
  std::pair chosen(++rails_made_ * kMaxRails + place, best->path);
  best->rail.id = chosen.first;
  best->rail.in_use = true;
  return chosen;
}

void PathTable::handle_bond(RailId id, unsigned ports) {
  const Row* row = find_if(rows_, [&](const Row& each) { return each.rail.in_use && each.rail.id == id; });
  if (row == nullptr) return;
  const Row further{.path = row->path, .is_further_port = true};
  while (std::ranges::count(rows_, further.path, &Row::path) < std::min(ports, kMaxRails))
    rows_.push_back(further);
}

// A blackholed rail holds up transfers until it is found out, so it rests the longest. The peer may report
// that about a rail before or after we have seen it go.
void PathTable::handle_rail_gone(RailId id, ExtraRail::Fate fate, TimePoint now) noexcept {
  using enum ExtraRail::Fate;
  Row* row = find_if(rows_, [&](const Row& each) { return each.rail.id == id; });
  if (row == nullptr || id == 0) return;
  RailHealth& rail = row->rail;
  const Duration timeout = config_.link_timeout;
  Duration pause{};
  switch (fate) {
    case not_reached: pause = Backoff{timeout / 4, timeout * 4}.pause(rail.misses++); break;
    case unwanted: pause = timeout * 64; break;
    case no_place: rail_places_ = std::min(rail_places_, place_of(id)); break;
    case broke: rail.misses = 0; break;
    case blackholed: pause = Backoff{timeout, timeout * 64}.pause(rail.blackholed++);
  }
  rail.in_use = false;
  rail.retry_at = std::max(rail.retry_at, now + pause);
}

Duration PathTable::jitter(Duration pause) const noexcept {
  std::byte random{};
  platform_.fill_random({&random, 1});
  return jittered(pause, random);
}

}  // namespace verbline::VERBLINE_ABI::detail

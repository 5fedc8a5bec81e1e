#include "runtime/link/rails/read_queue.hpp"

#include <cmath>

#include "base/probe.hpp"
#include "runtime/link/links.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

using RouteState = Fetch::Route::State;

// More than kMaxReads are posted only while they are short, since frames wait behind them.
constexpr double kBytesOfShortReads = 1 << 20;
// Without a device, READs are copies that this thread makes in order, so more would only make others wait.
constexpr unsigned kMaxCopies = 2;
constexpr double kBytesOfShortCopies = 512 << 10;
// A rail that is slow only because it has little in flight must be able to show that.
constexpr double kShareHeadroom = 1.25;
constexpr double kShareOfNewRail = 1.0 / 8;
// The link's own check for silence should come first.
constexpr Duration kGraceOfAbandoned = 250ms;

// What a rail's share lets it have in flight.
class Allowance {
 public:
  explicit Allowance(const Rail& rail)
      : reads_(rail.domain ? part(kMaxReads, rail.share) : kMaxCopies),
        short_reads_(part(kMaxPostedReads, rail.share)),
        bytes_of_short_reads_(part(rail.domain ? kBytesOfShortReads : kBytesOfShortCopies, rail.share)) {}

  bool exceeds(std::size_t posted, std::size_t bytes) const {
    return posted < reads_ || (posted < short_reads_ && bytes < bytes_of_short_reads_);
  }

 private:
  static std::size_t part(double whole, double share) {
    return static_cast<std::size_t>(std::ceil(whole * share));
  }

  std::size_t reads_;
  std::size_t short_reads_;
  std::size_t bytes_of_short_reads_;
};

bool has_room(const Rail& rail) {
  return rail.reading &&
         (!rail.busy() || Allowance(rail).exceeds(rail.in_flight.size(), rail.bytes_in_flight));
}

std::string host_in(std::string_view address) {
  address = address.substr(0, address.rfind(':'));
  return std::string(address.substr(address.rfind('/') + 1));
}

}  // namespace

void ReadQueue::attach(Rail& rail) {
  rails_.push_back(&rail);
  rail.domain = rail.link->domain();
  rail.isolates = !links_.link_tenant().empty();
  rail.carried = false;
  rail.rate = {};
}

void ReadQueue::start_reading(Rail& rail) {
  rail.reading = true;
  ++version_;
  share_out();
}

void ReadQueue::detach(Rail& rail, bool failed) noexcept {
  rails_.erase(std::remove(rails_.begin(), rails_.end(), &rail), rails_.end());
  rail.reading = false;
  rail.link = nullptr;
  rail.domain = nullptr;
  share_out();
  if (rail.account == nullptr) return;
  if (failed) ++rail.account->failures;
  --std::exchange(rail.account, nullptr)->links;
}

Rail* ReadQueue::rail_at(unsigned place) const {
  Rail* const* found = find_if(rails_, [&](const Rail* each) { return place_of(each->id) == place; });
  return found == nullptr ? nullptr : *found;
}

RailPlaces ReadQueue::rails_without_keys(Fetch& fetch) const {
  RailPlaces places = 0;
  for (const Rail* rail : rails_) {
    const Fetch::Route* route = fetch.route(rail->id);
    if (rail->reading && (route == nullptr || route->state == RouteState::arriving))
      places |= 1U << place_of(rail->id);
  }
  return places;
}

RouteState ReadQueue::start(const std::shared_ptr<Fetch>& fetch) {
  for (const Rail* rail : rails_) {
    Fetch::Route* route = fetch->route(rail->id);
    if (route != nullptr && route->state == RouteState::unpinned) route->state = pin(*fetch, *route, *rail);
    if (rail->id == 0 && (route == nullptr || route->state != RouteState::ready) &&
        !fetch->avoids_first_rail())
      return route == nullptr ? RouteState::arriving : route->state;
  }
  if (fetch->avoids_first_rail() && fetch->has_pieces()) {
    if (const RouteState state = state_on_other_rails(*fetch); state != RouteState::ready) return state;
  }
  if (!fetch->has_pieces()) return RouteState::ready;
  if (!fetch->hold_.is_linked()) {
    fetch->hold_.fetch = fetch;
    held_.push_back(fetch->hold_);
  }
  if (!fetch->is_linked()) waiting_.push_back(*fetch);
  may_have_waiting_ = true;
  links_.transmit_soon();
  return RouteState::ready;
}

RouteState ReadQueue::state_on_other_rails(Fetch& fetch) {
  bool is_undecided = fetch.reads_in_flight();  // on a rail that is retiring
  for (const Rail* rail : rails_) {
    const Fetch::Route* route = fetch.route(rail->id);
    if (rail->reading && route != nullptr && route->state == RouteState::ready) return RouteState::ready;
    is_undecided |= route == nullptr || route->state != RouteState::impossible;
  }
  return links_.seek_rails() || is_undecided ? RouteState::arriving : RouteState::impossible;
}

RouteState ReadQueue::pin(Fetch& fetch, Fetch::Route& route, const Rail& rail) {
  using Status = Context::Pinned::Status;
  route.is_ruled_out = !rail.sealed && rail.is_ruled_out_by(fetch.parts);
  for (std::size_t index = 0; rail.domain && !rail.sealed && index < fetch.parts.size(); ++index) {
    const Buffer& part = fetch.parts[index];
    if (part.size() == 0) continue;
    const Context::Pinned pinned = rail.expose(loop_.context(), part, Access::read_target, fetch.exact_pins,
                                               [&] { return fetch.events->waker(); });
    if (pinned.status != Status::ready)
      return pinned.status == Status::pending ? RouteState::unpinned : RouteState::impossible;
    route.parts[index].local_key = pinned.keys.local;
  }
  return RouteState::ready;
}

void ReadQueue::abandon(Fetch& fetch) noexcept {
  if (!fetch.hold_.is_linked() || fetch.abandoned_) return;
  fetch.unlink();
  fetch.abandoned_.emplace(
      [this] { links_.break_link("READs that were given up did not end within Config::link_timeout"); });
  loop_.start(*fetch.abandoned_, loop_.now() + links_.config().link_timeout + kGraceOfAbandoned);
  let_go_if_idle(fetch);
}

void ReadQueue::let_go_if_idle(Fetch& fetch) noexcept {
  if (fetch.reads_in_flight() || fetch.is_linked()) return;
  if (fetch.abandoned_) fetch.abandoned_->cancel();
  fetch.hold_.unlink();
  std::exchange(fetch.hold_.fetch, nullptr);  // which may destroy it
}

// A failed allocation may have cut on_retired short, and their owners have yet to give them up.
void ReadQueue::clear() noexcept {
  while (!held_.empty()) std::exchange(take_front(held_).fetch, nullptr)->unlink();
}

void ReadQueue::post_more() {
  const auto any_room = [&] { return any_of(rails_, [](const Rail* rail) { return has_room(*rail); }); };
  Rail* chosen = nullptr;
  const auto has_rail = [&](Fetch& fetch) { return (chosen = choose_rail(fetch)) != nullptr; };
  while (!waiting_.empty() && any_room()) {
    Fetch* const fetch = waiting_.next(has_rail);
    if (fetch == nullptr) break;
    const std::size_t bytes = fetch->has_pieces() ? fill(*chosen, *fetch, kFirstReadBytes) : 0;
    waiting_.handle_moved(*fetch, bytes, fetch->has_pieces());
  }
  may_have_waiting_ = !waiting_.empty();
  for (Rail* rail : rails_)
    if (!rail->unposted.empty()) ring(*rail);
}

// Without a device, this thread copies each READ, and other links wait meanwhile.
std::size_t ReadQueue::longest_read(const Rail& rail) const {
  return rail.domain ? path_.read_bytes() : kFirstReadBytes;
}

// The one that would be done with it first.
Rail* ReadQueue::choose_rail(Fetch& fetch) const {
  const auto time_taken = [](const Rail& rail) {
    return static_cast<double>(rail.bytes_in_flight + kFirstReadBytes) / rail.share;
  };
  Rail* best = nullptr;
  for (Rail* rail : rails_) {
    if (!has_room(*rail) || (best != nullptr && time_taken(*best) <= time_taken(*rail))) continue;
    const Fetch::Route* route = fetch.route(rail->id);
    if (route != nullptr && route->state == RouteState::ready) best = rail;
  }
  return best;
}

std::size_t ReadQueue::fill(Rail& rail, Fetch& fetch, std::size_t most_bytes) {
  rail.in_flight.reserve(kMaxPostedReads);  // so that no piece is lost to a failed allocation
  rail.unposted.reserve(kMaxPostedReads);
  if (!rail.busy()) rail.heard_at = rails_.size() == 1 ? loop_.now() : loop_.exact_now();
  const Fetch::Route& route = *fetch.route(rail.id);
  const std::size_t longest = longest_read(rail);
  const Allowance allowance(rail);
  const std::size_t posted_before = rail.in_flight.size();
  std::size_t posted = posted_before;
  std::size_t bytes = rail.bytes_in_flight;
  const std::size_t enough = bytes + most_bytes;
  do {
    const Fetch::Piece piece = fetch.take_piece(longest);
    const Fetch::Route::Part& keys = route.parts[fetch.part_of(piece)];
    rail.unposted.push_back({{fetch.target_of(piece), piece.size, keys.local_key},
                             keys.address + fetch.extents[piece.extent].remote + piece.within,
                             keys.remote_key,
                             fetch.cpu_access});
    rail.in_flight.push_back({&fetch, piece});
    bytes += piece.size;
  } while (allowance.exceeds(++posted, bytes) && bytes < enough && fetch.has_pieces());
  fetch.in_flight_ += static_cast<unsigned>(posted - posted_before);
  return bytes - std::exchange(rail.bytes_in_flight, bytes);
}

void ReadQueue::ring(Rail& rail) {
  asked_ = true;
  rail.sealed ? rail.sealed->read(rail.unposted) : rail.link->read(rail.unposted);
  rail.unposted.clear();
  if (!rail.domain) return;
  if (rail.account == nullptr) {
    rail.account = &loop_.context().rails.account(rail.domain->device_name(), host_in(rail.peer));
    ++rail.account->links;
  }
  links_.on_reads_posted();
}

void ReadQueue::share_out() {
  double fastest = 0;
  for (const Rail* rail : rails_) fastest = std::max(fastest, rail->rate.bytes_per_nanosecond());
  for (Rail* rail : rails_) {
    const double rate = rail->rate.bytes_per_nanosecond();
    const double if_unknown = rail->id == 0 ? 1 : kShareOfNewRail;
    rail->share = rate == 0 ? if_unknown : std::min(1.0, kShareHeadroom * rate / fastest);
  }
}

ReadQueue::Landings ReadQueue::take_in_flight(Rail& rail, std::size_t count) {
  Landings landings;
  const auto taken = std::span(rail.in_flight).first(count);
  for (auto next = taken.begin(); next != taken.end();) {
    Fetch* const fetch = next->fetch;
    const auto first = next;
    std::size_t bytes = 0;
    for (; next != taken.end() && next->fetch == fetch; ++next) bytes += next->piece.size;
    fetch->in_flight_ -= static_cast<unsigned>(next - first);
    landings.push_back({fetch->hold_.fetch, bytes});
  }
  rail.in_flight.erase(rail.in_flight.begin(), rail.in_flight.begin() + static_cast<std::ptrdiff_t>(count));
  for (const Landed& landed : landings) {
    rail.bytes_in_flight -= landed.bytes;
    let_go_if_idle(*landed.fetch);
  }
  return landings;
}

std::size_t ReadQueue::on_read(Rail& rail, unsigned count) {
  const std::size_t before = rail.bytes_in_flight;
  const Landings landings = take_in_flight(rail, count);
  const std::size_t bytes = before - rail.bytes_in_flight;
  note_arrived();
  rail.carried = true;
  if (rail.account != nullptr) rail.account->bytes_read.fetch_add(bytes, std::memory_order_relaxed);
  if (rails_.size() > 1) {
    rail.rate.handle_landed(bytes, loop_.exact_now() - rail.heard_at);
    share_out();
  }
  rail.heard_at = loop_.now();
  if (rail.in_flight.size() <= kMaxReads / 2) post();  // before any handler runs, to keep the wire busy
  for (const Landed& landed : landings)
    if (landed.fetch->events != nullptr) landed.fetch->events->on_read(*landed.fetch, landed.bytes);
  return bytes;
}

void ReadQueue::on_retired(Rail& rail) {
  rail.unposted.clear();
  for (auto lost = rail.in_flight.rbegin(); lost != rail.in_flight.rend(); ++lost) {
    const auto& [fetch, piece] = *lost;
    if (fetch->abandoned_) continue;
    if (rail.id != 0) VERBLINE_PROBE("rail.work_moved");
    fetch->put_back(piece);
    if (!fetch->is_linked()) waiting_.push_front(*fetch);
    may_have_waiting_ = true;
  }
  for (const Landed& lost : take_in_flight(rail, rail.in_flight.size()))
    if (lost.fetch->events != nullptr) lost.fetch->events->on_read(*lost.fetch, 0);
}

void ReadQueue::on_link_retired() {
  while (Fetch* fetch = waiting_.next([](const Fetch& /*any*/) { return true; })) {
    fetch->unlink();
    let_go_if_idle(*fetch);
  }
  if (std::exchange(asked_, false) && !arrived_ && blackholed_links_++ == 0) blackholed_since_ = loop_.now();
  arrived_ = false;
}

}  // namespace verbline::VERBLINE_ABI::detail

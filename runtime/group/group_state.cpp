#include "runtime/group/group_state.hpp"

#include "base/failure.hpp"
#include "runtime/stream/stream_state.hpp"
#include "verbline/detail/untyped.hpp"

namespace verbline::VERBLINE_ABI::detail {

GroupState::GroupState(Loop& loop, EndpointTable& endpoints, const GroupOptions& options)
    : Routine(loop), balance_(options.balance), servers_(loop, endpoints, options) {
  require_within("GroupOptions::balance", static_cast<int>(options.balance), 0,
                 static_cast<int>(Balance::first));
  require_within("GroupOptions::resolve_every", options.resolve_every, 1ms, forever);
  (void)with_timeouts(context_.config, options.connect.timeouts);
}

void GroupState::refuse_if_shut_down(std::string_view operation) const {
  if (context_.shutting_down) throw errorf(Errc::closed, "{}: the group's runtime has shut down", operation);
}

// Those that leave get no call once this has returned.
void GroupState::set(const std::vector<std::string>& addresses) {
  refuse_if_shut_down("group");
  const std::lock_guard lock(mutex_);
  servers_.set(addresses);
  wake();
  if_memory_allows([&] { publish(); });
}

void GroupState::publish() {
  Roster roster = servers_.roster();
  routers_are_behind_ |= roster != roster_;
  roster_ = std::move(roster);
  std::erase_if(routers_, [](const auto& each) { return each.expired(); });
  for (const auto& weak : routers_) {
    const std::shared_ptr<Router> router = weak.lock();
    if (router && routers_are_behind_) router->follow(roster_);
    if (router) router->wake();  // also a member that has left may need its calls taken back
  }
  routers_are_behind_ = false;
}

std::optional<TimePoint> GroupState::run() {
  std::optional<TimePoint> next;
  {
    const std::lock_guard lock(mutex_);
    if (!has_handle_) servers_.clear();
    if (has_handle_ && !context_.shutting_down) next = servers_.review(*this);
    publish();
  }
  changed_.notify();
  if (std::vector<Endpoint> now = members(); now != told_) {
    told_ = std::move(now);
    if (has_handle_) observers_.tell(context_, {}, {});
  }
  return next;
}

std::vector<Endpoint> GroupState::members() const {
  std::vector<Endpoint> ready;
  const std::lock_guard lock(mutex_);
  for (const Seat& seat : roster_)
    if (seat.health == Seat::Health::ready && seat.endpoint->takes_calls()) ready.emplace_back(seat.endpoint);
  return ready;
}

std::string GroupState::troubles() const {
  const std::lock_guard lock(mutex_);
  return servers_.troubles();
}

bool GroupState::is_ready(std::size_t members) const {
  refuse_if_shut_down("wait_ready");
  if (!has_handle_) throw Error(Errc::closed, "wait_ready: the group was destroyed");
  return this->members().size() >= members;
}

void GroupState::wait_ready(std::size_t members, Duration timeout) {
  if (changed_.wait("wait_ready", timeout, [&] { return is_ready(members); })) return;
  throw errorf(Errc::timed_out, "wait_ready: after {} the group has {} of {} members: {}",
               duration_text(timeout), this->members().size(), members, troubles());
}

std::shared_ptr<RegistrationCore> GroupState::on_change(PlainFunction<> callback) {
  if (!callback) throw Error(Errc::bad_config, "on_change: the callback is empty");
  return observers_.add(
      [callback = std::move(callback)](const Endpoint& /*none*/, State /*none*/) { callback(); });
}

std::shared_ptr<CallerCore> GroupState::open_caller(Handle handle, std::string_view service,
                                                    ChannelType type) {
  check_mailbox_name(service);
  auto router = std::make_shared<Router>(*loop_, std::shared_ptr<RosterKeeper>(handle, this),
                                         std::string(service), std::move(type), balance_);
  const std::lock_guard lock(mutex_);
  router->follow(roster_);
  if (routers_.size() == routers_.capacity())
    std::erase_if(routers_, [](const auto& each) { return each.expired(); });
  routers_.push_back(router);
  return router;
}

std::shared_ptr<StreamCore> GroupState::open_stream(std::string_view name, ChannelType type,
                                                    StreamOptions options) {
  check_mailbox_name(name);
  Condition::Patience patience{context_.config.connect_timeout};
  std::vector<Endpoint> ready;
  const auto has_member = [&] {
    refuse_if_shut_down("stream");
    return !(ready = members()).empty();
  };
  while (changed_.wait("a stream of a group without members", patience, has_member)) {
    const Endpoint& member = ready[balance_ == Balance::first ? 0 : streams_opened_++ % ready.size()];
    const auto stream = std::static_pointer_cast<StreamState>(Untyped::stream(member, name, type, options));
    if (!stream->was_turned_down) return stream;  // else the member has just begun to leave
  }
  throw errorf(Errc::unreachable, "stream {}: the group had no member within Config::connect_timeout, {}: {}",
               quote(name), duration_text(patience.timeout), troubles());
}

void GroupState::on_handle_destroyed() noexcept {
  has_handle_ = false;
  wake();
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "runtime/endpoint/roster.hpp"

#include <algorithm>

#include "runtime/base/failure.hpp"
#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"
#include "runtime/endpoint/accepted_connection.hpp"
#include "runtime/endpoint/dialled_connection.hpp"

namespace verbline::detail {

Roster::Roster(const std::shared_ptr<Context>& context, Transports transports)
    : context_(*context),
      transports_(std::move(transports)),
      emptied_(*context),
      loads_(std::max(context->config.threads, 1U)) {
  while (stations_.size() < loads_.size()) stations_.push_back(std::make_unique<Station>(context));
}

Transport* Roster::transport(Scheme scheme) const {
  const auto found = std::find_if(transports_.begin(), transports_.end(),
                                  [&](const auto& each) { return each->traits().scheme == scheme; });
  return found == transports_.end() ? nullptr : found->get();
}

// The task is posted first, since the entry can be taken back if a later step fails, and the task cannot.
template <class Make>
Roster::Entry& Roster::enrol(std::string address, Make make) {
  const auto index =
      static_cast<std::size_t>(std::min_element(loads_.begin(), loads_.end()) - loads_.begin());
  Station& station = *stations_[index];
  auto core = std::make_shared<EndpointCore>(station.loop(), ++last_id_, std::move(address));
  station.loop().post([this, &station, core, make = std::move(make)] { start(station, core, make); });
  Entry& entry = entries_.emplace(last_id_, Entry{std::move(core), index}).first->second;
  ++loads_[index];
  return entry;
}

template <class Make>
void Roster::start(Station& station, const std::shared_ptr<EndpointCore>& core, const Make& make) {
  std::unique_lock lock(mutex_);
  const auto entry = entries_.find(core->id());
  if (entry == entries_.end()) return;
  const bool dialled = !entry->second.accepted_id;
  lock.unlock();
  try {
    Connection& connection = station.add(core->id(), make(station, core));
    connection.guard([&] { connection.start(); });
  } catch (const std::bad_alloc&) {
    core->set_ended(State::failed, bare_error(Errc::out_of_memory));
    if (dialled) observers.tell(context_, Endpoint(core), State::failed);
    strike_off(core->id());
  }
}

Endpoint Roster::connect(std::string_view address) {
  std::vector<Address> addresses = parse_addresses(address);
  std::string shown;
  for (const Address& each : addresses) {
    if (each.scheme != Scheme::shm && each.port == 0) {
      throw Error(Errc::bad_address, text("cannot connect to ", each.to_string(),
                                          ": port 0 is only for listen(); "
                                          "Listener::address() gives the real one"));
    }
    shown += text(shown.empty() ? "" : ",", each.to_string());
  }
  const std::lock_guard lock(mutex_);
  if (closed_) throw Error(Errc::closed, text("cannot connect to ", shown, ": the runtime has shut down"));
  if (entries_.size() >= context_.config.max_endpoints) {
    throw Error(Errc::out_of_memory,
                text("cannot connect to ", shown, ": the runtime already has ", entries_.size(),
                     " endpoints; close some, or raise Config::max_endpoints"));
  }
  const auto make = [this, addresses = std::move(addresses)](Station& station, const auto& core) {
    return std::make_unique<DialledConnection>(*this, station, core, addresses);
  };
  return Endpoint(enrol(shown, make).core);
}

void Roster::route(Transport& transport, std::unique_ptr<ConnectRequest> request, const Hello& hello,
                   ListenerFacts listener, Function<Task()> admit_new) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<EndpointCore> core;
  if (const auto rejection = find_or_admit(transport, *request, hello, admit_new, core)) {
    lock.unlock();
    if (rejection->reason == Rejection::Reason::no_room) {
      context_.log.write(LogLevel::warning, text("refused ", request->peer_text(), ": ", rejection->detail),
                         "max_endpoints");
    }
    return request->reject(rejection->encode());
  }
  core->loop().post([core, &transport, request = std::move(request), hello, listener]() mutable {
    if (core->connection == nullptr)
      return request->reject(forgotten(hello, core->loop().context()).encode());
    auto& connection = static_cast<AcceptedConnection&>(*core->connection);
    connection.guard([&] { connection.on_request({&transport, std::move(request), hello, listener}); });
  });
}

std::optional<Rejection> Roster::find_or_admit(Transport& transport, const ConnectRequest& request,
                                               const Hello& hello, Function<Task()>& admit_new,
                                               std::shared_ptr<EndpointCore>& core) {
  if (const auto known = accepted_.find(hello.id); known != accepted_.end()) {
    core = entries_.at(known->second).core;
    return std::nullopt;
  }
  if (hello.resume) return forgotten(hello, context_);
  if (entries_.size() >= context_.config.max_endpoints) {
    VERBLINE_PROBE("accept.max_endpoints");
    return Rejection{
        Rejection::Reason::no_room, context_.instance,
        text("the listener already has ", entries_.size(), " endpoints; raise its Config::max_endpoints")};
  }
  if (closed_) return Rejection{Rejection::Reason::not_listening, context_.instance};
  Entry& entry = enrol(request.peer_text(), [this, &transport](Station& station, const auto& its_core) {
    return std::make_unique<AcceptedConnection>(*this, station, its_core, transport);
  });
  core = entry.core;
  entry.accepted_id = hello.id;
  try {
    accepted_.emplace(hello.id, core->id());
  } catch (const std::bad_alloc&) {
    erase(core->id());
    throw;
  }
  entry.on_end = admit_new();
  if (entry.on_end) return std::nullopt;
  VERBLINE_PROBE("accept.listener_closed");
  erase(core->id());
  return Rejection{Rejection::Reason::not_listening, context_.instance};
}

Task Roster::erase(std::uint64_t id) {
  Entry entry = std::move(entries_.extract(id).mapped());
  if (entry.accepted_id) accepted_.erase(*entry.accepted_id);
  --loads_[entry.station];
  return std::move(entry.on_end);
}

void Roster::strike_off(std::uint64_t id) {
  std::unique_lock lock(mutex_);
  Task on_end = erase(id);
  lock.unlock();
  if (on_end) on_end();
  emptied_.notify();
}

void Roster::close_all(Duration linger) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (const auto& [id, entry] : entries_) entry.core->close(linger);
  }
  // Each endpoint's own timer enforces the linger, and its link then retires promptly.
  emptied_.wait("shutdown", forever, [this] { return size() == 0; });
}

std::size_t Roster::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

void Roster::dismantle() {
  for (const auto& station : stations_) {
    station->loop().dismantle();
    station->dismantle();
  }
  transports_.clear();
}

}  // namespace verbline::detail

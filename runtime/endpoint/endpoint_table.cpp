#include "runtime/endpoint/endpoint_table.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/link/accepted_links.hpp"
#include "runtime/link/dialling/dialled_links.hpp"

namespace verbline::VERBLINE_ABI::detail {

EndpointTable::EndpointTable(const std::shared_ptr<Context>& context, Transports transports)
    : shares(std::make_shared<ShareTable>(*context->platform)),
      context_(*context),
      transports_(std::move(transports)),
      emptied_(*context),
      loads_(std::max(context->config.threads, 1U)) {
  const auto on_removed = [this](std::uint64_t id) { remove(id); };
  while (workers_.size() < loads_.size())
    workers_.push_back(std::make_unique<Worker>(context, static_cast<unsigned>(workers_.size()), directory,
                                                *shares, on_removed));
}

// The task is posted first, since the entry can be taken back if a later step fails, and the task cannot.
template <class Make>
EndpointTable::Entry& EndpointTable::add(EndpointCore::Setup setup, std::optional<unsigned> thread,
                                         Make make) {
  const std::size_t index = thread.value_or(std::ranges::min_element(loads_) - loads_.begin());
  Worker& worker = *workers_[index];
  auto core = std::make_shared<EndpointCore>(worker.loop(), observers, ++last_id_, std::move(setup));
  worker.loop().remote().post([this, &worker, core, make = std::move(make)] { start(worker, core, make); });
  Entry& entry = entries_.emplace(last_id_, Entry{std::move(core), index}).first->second;
  ++loads_[index];
  return entry;
}

template <class Make>
void EndpointTable::start(Worker& worker, const std::shared_ptr<EndpointCore>& core, const Make& make) {
  std::unique_lock lock(mutex_);
  if (!entries_.contains(core->id())) return;

  lock.unlock();
  try {
    Session& session = worker.add(
        core->id(), std::make_unique<Session>(
                        worker, core, [&](Links::Parts parts) { return make(worker, std::move(parts)); }));
    session.check_key();
    if (!session.ended()) session.links().guard([&] { session.links().start(); });
  } catch (const std::bad_alloc&) {
    core->set_ended(State::failed, bare_error(Errc::out_of_memory));
    if (core->is_dialled()) core->report(State::failed);
    remove(core->id());
  }
}

Loop& EndpointTable::loop_of(unsigned thread, std::string_view what) const {
  if (thread < workers_.size()) return workers_[thread]->loop();
  throw errorf(Errc::bad_config, "{} is {}; it must be from 0 to {}, or Config::threads must be raised", what,
               thread, workers_.size() - 1);
}

void EndpointTable::check_keys() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, entry] : entries_) entry.core->check_key();
}

Loop& EndpointTable::loop_for(const ConnectOptions& options) const {
  if (options.thread) return loop_of(*options.thread, "ConnectOptions::thread");
  const std::lock_guard lock(mutex_);
  return workers_[static_cast<std::size_t>(std::ranges::min_element(loads_) - loads_.begin())]->loop();
}

std::vector<std::shared_ptr<EndpointCore>> EndpointTable::all() const {
  std::vector<std::shared_ptr<EndpointCore>> cores;
  const std::lock_guard lock(mutex_);
  cores.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) cores.push_back(entry.core);
  return cores;
}

DialPlan EndpointTable::plan_for(const std::vector<Address>& addresses, const ConnectOptions& options) {
  const std::string shown = joined(addresses, ",", &Address::to_string);
  for (const Address& each : addresses) {
    if (each.scheme != Scheme::shm && each.port == 0) {
      throw errorf(
          Errc::bad_address,
          "cannot connect to {}: port 0 is only for listen(); Listener::address() gives the real one",
          each.to_string());
    }
  }
  DialPlan plan(addresses);
  plan.dial_from(options.from, shown);
  plan.expect_identity = options.expect_identity;
  return plan;
}

EndpointTable::Dial EndpointTable::check(const std::vector<Address>& addresses,
                                         const ConnectOptions& options) const {
  loop_of(options.thread.value_or(0), "ConnectOptions::thread");
  if (!options.expect_identity.empty() && !context_.config.tls)
    throw Error(Errc::bad_config,
                "ConnectOptions::expect_identity is a name in a certificate, and needs Config::tls");
  return {joined(addresses, ",", &Address::to_string), plan_for(addresses, options), options.thread,
          with_timeouts(context_.config, options.timeouts)};
}

std::shared_ptr<EndpointCore> EndpointTable::connect(const Dial& dial, std::weak_ptr<Routine> watcher) {
  const std::string& shown = dial.address;
  const std::lock_guard lock(mutex_);
  if (closed_) throw errorf(Errc::closed, "cannot connect to {}: the runtime has shut down", shown);
  if (entries_.size() >= context_.config.max_endpoints) {
    throw errorf(Errc::out_of_memory,
                 "cannot connect to {}: the runtime already has {} endpoints; close some, or raise "
                 "Config::max_endpoints",
                 shown, entries_.size());
  }
  const auto make = [this, plan = dial.plan](Worker& worker, Links::Parts parts) {
    return std::make_unique<DialledLinks>(std::move(parts), worker.dial_queues(), transports_, plan);
  };
  const std::vector<SharedKey> keys = context_.keys.all();
  const SharedKey key = keys.empty() ? std::make_shared<const Key>() : keys.front();
  return add({shown, key, dial.config, true, std::move(watcher)}, dial.thread, make).core;
}

void EndpointTable::route(Transport& transport, std::unique_ptr<ConnectRequest> request,
                          const Admission& admission, Function<Task()> admit_new) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<EndpointCore> core;
  if (auto rejection = find_or_admit(*request, admission, admit_new, core)) {
    lock.unlock();
    rejection->host = context_.host;
    if (rejection->reason == Rejection::Reason::no_room)
      context_.log.warn("max_endpoints", "refused {}: {}", request->peer_text, rejection->detail);
    return request->reject(rejection->encode());
  }
  core->loop().remote().post([core, &transport, request = std::move(request), hello = admission.hello,
                              listener = admission.listener]() mutable {
    if (core->session == nullptr)
      return request->reject(forgotten(hello, core->loop().context().instance).encode());
    auto& links = static_cast<AcceptedLinks&>(core->session->links());
    links.guard([&] { links.on_hello({&transport, std::move(request), hello, listener}); });
  });
}

std::optional<Rejection> EndpointTable::find_or_admit(const ConnectRequest& request,
                                                      const Admission& admission, Function<Task()>& admit_new,
                                                      std::shared_ptr<EndpointCore>& core) {
  const Hello& hello = admission.hello;
  const auto known = accepted_.find(hello.id);
  if (known != accepted_.end()) {
    core = entries_.at(known->second).core;
    if (core->key() == admission.key) return std::nullopt;
    return Rejection{Rejection::Reason::secret, context_.instance, "the endpoint was made with another key"};
  }
  if (hello.purpose != Purpose::new_endpoint) return forgotten(hello, context_.instance);
  if (admission.must_knock) return Rejection{Rejection::Reason::knock_first, context_.instance};
  if (entries_.size() >= context_.config.max_endpoints) {
    VERBLINE_PROBE("accept.max_endpoints");
    return Rejection{Rejection::Reason::no_room, context_.instance,
                     fmt::format("the listener already has {} endpoints; raise its Config::max_endpoints",
                                 entries_.size())};
  }
  if (closed_) return Rejection{Rejection::Reason::not_listening, context_.instance};
  Entry& entry = add({request.peer_text, admission.key, admission.config}, admission.thread,
                     [](Worker& /*worker*/, Links::Parts parts) {
                       return std::make_unique<AcceptedLinks>(std::move(parts));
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

Task EndpointTable::erase(std::uint64_t id) {
  Entry entry = std::move(entries_.extract(id).mapped());
  if (entry.accepted_id) accepted_.erase(*entry.accepted_id);
  --loads_[entry.worker];
  return std::move(entry.on_end);
}

void EndpointTable::remove(std::uint64_t id) {
  std::unique_lock lock(mutex_);
  Task on_end = erase(id);
  lock.unlock();
  if (on_end) on_end();
  emptied_.notify();
}

void EndpointTable::close_all(Linger linger) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  for (const auto& [id, entry] : entries_) entry.core->close(linger);
  lock.unlock();
  // Each endpoint's own timer enforces the linger, and its link then retires promptly.
  emptied_.wait("shutdown", forever, [this] { return size() == 0; });
}

std::size_t EndpointTable::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::vector<std::shared_ptr<ProtectionDomain>> EndpointTable::domains() {
  const std::lock_guard lock(dismantling_);
  Transport* rdma = transport(Scheme::rdma);
  return rdma != nullptr ? rdma->domains() : std::vector<std::shared_ptr<ProtectionDomain>>();
}

void EndpointTable::dismantle() {
  for (const auto& worker : workers_) {
    worker->loop().dismantle();
    worker->frames().clear();
  }
  const std::lock_guard lock(dismantling_);
  transports_.clear();
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {
namespace {

constexpr std::size_t kMostSenders = 10;
constexpr std::size_t kMostRoutes = 6;

}  // namespace

unsigned Swarm::some_workers(const Process& home) {
  return home.config().threads != 0 && random_.one_in(6) ? random_.pick({1U, 3U}) : 0;
}

Sink& Swarm::sink_at(Process& home) {
  for (Sink& sink : cluster_.sinks) {
    if (&sink.home() == &home && sink.takes_more_streams() && random_.one_in(2)) return sink;
  }
  SinkPlan plan = settings_.sink_plan();
  if (random_.one_in(6)) {
    plan.options.allocate = [this, &home](std::size_t size) {
      return random_.one_in(4) ? Buffer() : home.make_buffer({}, size + random_.below(2));
    };
  }
  if (plan.handler) plan.options.workers = some_workers(home);
  Sink& sink = cluster_.add_sink(home, plan);
  if (!random_.one_in(8)) {
    sink.open();
  } else if (!random_.one_in(6)) {
    home.act(random_.spread(1us, settings_.longest_storm), [&sink] { sink.open(); });
  }
  return sink;
}

Stream* Swarm::open_stream(const Route& route, Sink& sink, StreamPlan plan) {
  if (random_.one_in(60)) plan.wrong_kind = sink.plan().kind == Kind::text ? Kind::buffer : Kind::text;
  if (sink.plan().kind == Kind::tick) plan.wrong_kind.reset();
  return &cluster_.add_stream(*route.home, route.peer->endpoint, sink, plan);
}

void Swarm::add_stream() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.streams.size() >= kMostSenders) return;
  open_stream(*route, sink_at(*route->remote), settings_.stream_plan());
}

// A handler that sends on, always to a sink that already exists, so that no cycle forms.
void Swarm::add_chain() {
  const Route* first = any_route();
  const Route* second = any_route();
  if (first == nullptr || second == nullptr || first->remote != second->home) return;
  if (cluster_.streams.size() >= kMostSenders) return;
  StreamPlan onward = settings_.stream_plan();
  onward.relay = true;
  Stream* relay = open_stream(*second, sink_at(*second->remote), onward);
  SinkPlan plan = settings_.sink_plan();
  plan.handler = true;
  Sink& middle = cluster_.add_sink(*first->remote, plan);
  middle.relay = relay;
  middle.open();
  open_stream(*first, middle, settings_.stream_plan());
}

void Swarm::hand_memory_over() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.handovers.size() >= 2 * kMostSenders) return;
  cluster_.add_handover(*route->home, route->peer->endpoint, *route->remote, settings_.handover_plan())
      .patience = stalls_;
}

void Swarm::start_talks() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.talks.size() >= 2 * kMostSenders) return;
  for (std::size_t count = random_.spread(1, 4); count > 0; --count)
    cluster_.add_talk(*route->home, route->peer->endpoint, *route->remote, settings_.talk_plan());
}

void Swarm::subscribe() {
  const Route* route = any_route();
  if (route == nullptr) return;
  Broadcast* broadcast =
      find_if(cluster_.broadcasts, [&](const Broadcast& each) { return &each.home() == route->remote; });
  if (broadcast == nullptr || (cluster_.broadcasts.size() < 3 && random_.one_in(4)))
    broadcast = &cluster_.add_broadcast(*route->remote, settings_.topic_options());
  if (broadcast->followers() >= kMostSenders) return;
  const std::size_t follower = broadcast->add_follower(*route->home, route->peer->endpoint);
  if (!random_.one_in(4))
    broadcast->wait_subscribed(follower, random_.spread(1us, 4 * settings_.longest_storm));
}

void Swarm::publish() {
  if (cluster_.broadcasts.empty()) return;
  Broadcast& broadcast = random_.pick_from(cluster_.broadcasts);
  for (std::size_t sizes = random_.spread(1, 4); sizes > 0; --sizes) {
    const std::size_t size = settings_.message_size();
    broadcast.offer(size, settings_.burst_length(size));
  }
}

void Swarm::disturb_topic() {
  if (cluster_.broadcasts.empty()) return;
  Broadcast& broadcast = random_.pick_from(cluster_.broadcasts);
  if (broadcast.followers() == 0 || random_.one_in(10)) return broadcast.close();
  const std::size_t follower = random_.below(broadcast.followers());
  if (random_.one_in(8)) return broadcast.unsubscribe(follower);
  broadcast.pause(follower, random_.spread(10us, 4 * settings_.longest_storm));
  if (random_.one_in(3)) broadcast.offer(1000, random_.between(100, 400));  // more than a window holds
}

void Swarm::set_timer() {
  if (!cluster_.reminders.empty() && random_.one_in(3)) return random_.pick_from(cluster_.reminders).cancel();
  Process& home = *any_site().process;
  if (!home.running() || cluster_.reminders.size() >= kMostSenders) return;
  const std::size_t times = random_.one_in(2) ? 1 : random_.between(2, 20);
  cluster_.reminders.emplace_back(home, random_.spread(10us, settings_.longest_storm / 4), times).patience =
      20ms + stalls_;
}

// By turns, everyone takes a new key and then dials with it, or removes the old one.
void Swarm::change_keys() {
  std::vector<Key>& keys = settings_.common.keys;
  const auto tell_everyone = [&] {
    for (const Site& site : sites_) {
      if (site.process->running()) site.process->runtime().set_keys(keys);
      if (random_.one_in(2)) world_.run_for(random_.spread(1us, 20 * settings_.fabric.latency));
    }
  };
  if (keys.size() == 1) {
    keys.push_back({keys[0].name + "+", keys[0].secret + "+"});
    tell_everyone();
    std::swap(keys[0], keys[1]);
    tell_everyone();
    add_connection();
  } else if (keys.size() == 2 && random_.one_in(2)) {
    undisturbed_ = false;
    expect_lost_calls();
    removed_keys_.insert(keys.back().name);
    keys.pop_back();
    tell_everyone();
  }
}

void Swarm::add_client() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.clients.size() >= kMostSenders / 2) return;
  const auto known = std::find_if(cluster_.services.begin(), cluster_.services.end(),
                                  [&](const Service& service) { return &service.home() == route->remote; });
  MailboxOptions options = settings_.mailbox_options();
  options.workers = some_workers(*route->remote);
  Service& service = known != cluster_.services.end() && random_.one_in(2)
                         ? *known
                         : cluster_.add_service(*route->remote, options);
  cluster_.add_client(*route->home, route->peer->endpoint, service).patience = 20ms + stalls_;
}

void Swarm::add_connection() {
  Site& from = any_site();
  Site* to = &any_site();
  while (to == &from && !random_.one_in(10)) to = &any_site();
  if (from.process->running() && routes_.size() < kMostRoutes) connect(*from.process, *to, address_of(*to));
}

// More dials at once than a thread runs together.
void Swarm::add_crowd() {
  Site& from = sites_.front();
  if (!from.process->running() || settings_.cramped || routes_.size() > kMostRoutes) return;
  scarcity_ = true;  // their frames may not fit a pin limit
  const std::string address = address_of(sites_.back());
  for (int count = 0; count < 18; ++count) connect(*from.process, sites_.back(), address);
}

Stream* Swarm::any_stream() {
  if (cluster_.streams.empty()) add_stream();
  if (cluster_.streams.empty()) return nullptr;
  Stream& stream = random_.pick_from(cluster_.streams);
  return stream.is_relay() ? nullptr : &stream;
}

// With threads = 0 a blocked application does nothing else, so it must not wait for its own consumers.
Stream* Swarm::any_blockable_stream() {
  Stream* stream = any_stream();
  if (stream == nullptr || stream->sink().relay != nullptr || &stream->sink().home() == &stream->home())
    return nullptr;
  return stream;
}

Client* Swarm::any_client() {
  return cluster_.clients.empty() ? nullptr : &random_.pick_from(cluster_.clients);
}

void Swarm::send_burst() {
  Stream* stream = any_stream();
  if (stream == nullptr || !stream->home().running()) return;
  for (std::size_t sizes = random_.spread(1, 4); sizes > 0; --sizes) {
    const std::size_t size =
        stream->sink().plan().kind == Kind::tick ? sizeof(Tick) : settings_.message_size();
    stream->offer(size, settings_.burst_length(size));
  }
}

void Swarm::send_blocking() {
  Stream* stream = any_blockable_stream();
  for (std::size_t count = random_.spread(1, 8); stream != nullptr && stream->home().running() && count > 0;
       --count) {
    stream->send_blocking(settings_.message_size());
  }
}

void Swarm::flush() {
  if (Stream* stream = any_blockable_stream()) {
    stream->flush(random_.one_in(2) ? forever : random_.spread(1us, settings_.longest_storm));
  }
}

void Swarm::receive_blocking() {
  if (cluster_.sinks.empty()) return;
  Sink& sink = random_.pick_from(cluster_.sinks);
  if (sink.home().running()) sink.receive_blocking(random_.spread(1us, settings_.longest_storm / 4));
}

void Swarm::start_calls() {
  Client* client = any_client();
  if (client == nullptr || !client->home().running()) return;
  for (std::size_t count = random_.spread(1, 12); count > 0; --count) client->offer(settings_.call_plan());
}

void Swarm::call_blocking() {
  Client* client = any_client();
  if (client == nullptr || !client->home().running() || &client->service().home() == &client->home()) return;
  client->call_blocking(settings_.call_plan());
}

void Swarm::wait_connected() {
  const Route* route = any_route();
  if (route == nullptr) return;
  const Endpoint endpoint = route->peer->endpoint;
  const Duration timeout = random_.spread(1us, settings_.longest_storm);
  route->home->block_in([&] {
    const TimePoint deadline = world_.now() + timeout;
    try {
      endpoint.wait_connected(timeout);
      require(endpoint.state() != State::connecting, "wait_connected returned too early");
    } catch (const Error& error) {
      const bool ending = endpoint.state() == State::closing || is_final(endpoint.state());
      require(ending || (error.errc() == Errc::timed_out && world_.now() >= deadline),
              "wait_connected threw: ", error.what());
    }
  });
}

void Swarm::pause_consumer() {
  const Duration time =
      random_.spread(10us, random_.one_in(20) ? 2 * settings_.loss_bound() : settings_.longest_storm);
  if (const Client* client = any_client(); client != nullptr && random_.one_in(3))
    return client->service().pause_for(time);
  if (!cluster_.sinks.empty()) random_.pick_from(cluster_.sinks).pause_for(time);
}

void Swarm::close_consumer() {
  if (const Client* client = any_client(); client != nullptr && random_.one_in(3))
    return client->service().close();
  if (cluster_.sinks.empty()) return;
  Sink& sink = random_.pick_from(cluster_.sinks);
  // Now and then in the middle of a READ.
  const std::uint64_t reads = network_.traffic.reads;
  if (random_.one_in(2))
    world_.run_until([&] { return network_.traffic.reads > reads; },
                     world_.now() + 20 * settings_.fabric.latency);
  sink.close();
}

void Swarm::drop_sender() {
  if (Client* client = any_client(); client != nullptr && random_.one_in(3)) return client->drop_caller();
  if (Stream* stream = any_stream()) random_.one_in(3) ? stream->cancel() : stream->drop_outbox();
}

void Swarm::close_endpoint() {
  if (const Route* route = any_route())
    close(*route, random_.one_in(2) ? forever : random_.spread(1us, 1s) - 1us);
}

void Swarm::close(const Route& route, Duration linger) {
  excuse(*route.home, *route.remote, {Errc::closed});
  if (!route.peer->was_connected) excuse(*route.home, *route.remote, {Errc::peer_lost});
  if (linger != forever)
    excuse(*route.home, *route.remote, {Errc::timed_out, Errc::peer_lost, Errc::peer_closed});
  route.peer->endpoint.close(linger);
}

// Its endpoints must go on resuming meanwhile.
void Swarm::reopen_listener() {
  Site& site = any_site();
  if (!site.process->running()) return;
  site.listener = {};
  for (const Route& route : routes_) {
    if (route.remote == site.process && !route.peer->was_connected)
      excuse(*route.home, *route.remote, {Errc::unreachable});
  }
  site.process->act(random_.spread(1us, settings_.loss_bound()), [this, &site] { listen(site); });
}

void Swarm::check_memory() {
  Process& process = *any_site().process;
  if (!process.running()) return;
  const std::uint64_t mapped = process.metric("verbline_pool_bytes");
  require(mapped <= (process.config().max_pool_bytes != 0 ? process.config().max_pool_bytes : 1 << 30),
          "the pool has grown to ", mapped, " bytes, past max_pool_bytes");
}

}  // namespace verbline::sim

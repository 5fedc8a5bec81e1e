#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {
namespace {

constexpr std::size_t kRowBytes = 1000;
constexpr std::size_t kRowCost = kRowBytes + 20;  // with its length and what every message costs
constexpr std::size_t kMostStreams = 40;

class Unread : Immovable {
 public:
  explicit Unread(Sink& sink) : sink_(sink) { sink_.pause(); }
  ~Unread() { sink_.resume(); }

 private:
  Sink& sink_;
};

}  // namespace

// False if one of the streams has lost its health instead.
template <class Done>
bool Swarm::must_come(std::string_view what, std::span<Stream* const> streams, Done done) {
  const auto healthy = [&] {
    return std::all_of(streams.begin(), streams.end(), std::mem_fn(&Stream::healthy));
  };
  const TimePoint start = world_.now();
  const TimePoint deadline = std::max(start, storm_ends_) + 4 * settings_.loss_bound();
  while (healthy() && !done()) {
    require(world_.now() < deadline, what);
    world_.run_for(settings_.fabric.latency + (world_.now() - start) / 4);
  }
  return healthy();
}

Sink& Swarm::open_shared_sink(Process& home, SinkPlan plan) {
  plan.shared = true;
  Sink& sink = cluster_.add_sink(home, plan);
  sink.open();
  return sink;
}

// Perhaps after other senders were busy there, and have stayed.
void Swarm::fill_unread_mailbox() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.streams.size() > kMostStreams) return;
  const std::size_t window = random_.spread(2 * kRowCost, 96 << 10);
  const MailboxOptions options{.window_bytes = window, .max_bytes = random_.between(window, 2 * window)};
  Sink& sink = open_shared_sink(*route->remote, {.handler = random_.one_in(2), .options = options});
  std::vector<Stream*> streams;
  const auto send_rows = [&](std::size_t count) -> Stream& {
    streams.push_back(&cluster_.add_stream(*route->home, route->peer->endpoint, sink));
    streams.back()->offer(kRowBytes, count);
    return *streams.back();
  };
  for (std::size_t idle = random_.below(4); idle > 0; --idle) {
    const std::size_t count = window / kRowCost + 16;
    const Stream& busy = send_rows(count);
    if (!must_come("a sender to a mailbox that is read got stuck", streams,
                   [&] { return busy.delivered() == count; }))
      return;
  }
  const Unread unread(sink);
  Stream& lone = send_rows(window / kRowCost);
  must_come("the only busy sender did not get its whole window in an unread mailbox", streams,
            [&] { return lone.confirmed() == window / kRowCost; });
}

// Each message is sent once the one before has come back, so that a handler's answer travels alone.
void Swarm::send_one_by_one() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.streams.size() > kMostStreams) return;
  const auto back = std::find_if(routes_.begin(), routes_.end(),
                                 [&](const Route& each) { return each.home == route->remote; });
  if (back == routes_.end() || !back->home->running() || !back->remote->running()) return;
  Stream& answers = cluster_.add_stream(*back->home, back->peer->endpoint,
                                        open_shared_sink(*back->remote, {}), {.relay = true});
  Sink& middle = open_shared_sink(*route->remote, {});
  middle.relay = &answers;
  const std::array streams{&cluster_.add_stream(*route->home, route->peer->endpoint, middle), &answers};
  const std::size_t size = random_.spread(200, kRowBytes);
  for (std::uint64_t count = 1; count <= 8; ++count) {
    streams[0]->offer(size, 1);
    if (!must_come("a lone message got stuck", streams, [&] { return answers.delivered() == count; })) return;
  }
}

void Swarm::come_and_go() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.streams.size() > kMostStreams) return;
  const auto site = std::find_if(sites_.begin(), sites_.end(),
                                 [&](const Site& each) { return each.process == route->remote; });
  const bool own_endpoints = random_.one_in(2) && routes_.size() < kMostStreams;
  const MailboxOptions options{.max_bytes = random_.spread(1, 32 << 10)};
  Sink& sink = open_shared_sink(*route->remote, {.handler = random_.one_in(2), .options = options});
  const Unread unread(sink);
  for (int visits = 0; visits < 10; ++visits) {
    const Route* way = route;
    if (own_endpoints) {
      const std::size_t known = routes_.size();
      connect(*route->home, *site, address_of(*site));
      if (routes_.size() == known) return;
      way = &routes_.back();
    }
    Stream& stream = cluster_.add_stream(*way->home, way->peer->endpoint, sink);
    stream.offer(kRowBytes, 12);
    const auto confirmed = [&] { return stream.confirmed() == 12; };
    const bool was_let_in = world_.run_until(confirmed, world_.now() + settings_.longest_storm);
    sink.check_bound(2);  // the one before may not have left yet
    if (!was_let_in) return;
    stream.drop_outbox();
    if (!own_endpoints) continue;
    close(*way, forever);
    const auto closed = [&] { return way->peer->state == State::closed; };
    if (!world_.run_until(closed, world_.now() + settings_.longest_storm)) return;
  }
}

// Calls end while their Buffers wait, are being read, or are half sent, and their caller overwrites those.
void Swarm::abandon_large_calls() {
  if (cluster_.clients.empty()) add_client();
  Client* client = any_client();
  if (client == nullptr || !client->home().running()) return;
  const Duration longest = 200 * settings_.fabric.latency;
  for (std::size_t count = random_.between(1, 4); count > 0; --count) {
    CallPlan plan{.request_bytes = random_.spread(33 << 10, 400 << 10)};
    if (!random_.one_in(4))
      (random_.one_in(2) ? plan.timeout : plan.cancel_after) = random_.spread(1us, longest);
    client->offer(plan);
  }
  world_.run_for(random_.spread(1us, longest));
  if (random_.one_in(2)) break_link();
}

void Swarm::batch_calls() {
  const Route* route = any_route();
  if (route == nullptr || cluster_.clients.size() > kMostStreams) return;
  const std::size_t count = random_.between(2, 48);
  const std::size_t window = count * (kRowCost + 64);
  Service& service = cluster_.add_service(*route->remote, {.window_bytes = window, .max_bytes = window});
  Client& client = cluster_.add_client(*route->home, route->peer->endpoint, service);
  client.patience = 20ms + stalls_;
  service.batch(count);
  for (std::size_t call = 0; call < count; ++call) client.offer({.request_bytes = kRowBytes});
  const auto any_ended = [&] {
    const auto& calls = client.calls();
    return client.settled() || std::any_of(calls.begin(), calls.end(), std::mem_fn(&Client::Call::ended));
  };
  must_come("a service that waits for a batch within its window never got it", {}, any_ended);
  service.batch(0);
}

void Swarm::share_slow_mailbox() {
  constexpr std::size_t kSenders = 3;
  constexpr std::size_t kTaken = 24;
  constexpr std::size_t kBlockBytes = kMaxEagerBytes + 100;
  const Route* route = any_route();
  if (route == nullptr || cluster_.streams.size() > kMostStreams || world_.now() < storm_ends_) return;
  const MailboxOptions options{.max_bytes = random_.spread(1, 3 * kBlockBytes)};
  Sink& sink = open_shared_sink(*route->remote, {.kind = Kind::buffer, .handler = false, .options = options});
  const Unread unread(sink);
  std::vector<Stream*> streams;
  while (streams.size() < kSenders)
    streams.push_back(&cluster_.add_stream(*route->home, route->peer->endpoint, sink));
  for (Stream* stream : streams) stream->offer(kBlockBytes, kTaken);
  if (!std::all_of(streams.begin(), streams.end(), std::mem_fn(&Stream::sent))) return;  // over a limit
  for (std::size_t taken = 0; taken < kTaken; ++taken) {
    world_.run_for(settings_.fabric.long_delay);
    if (!must_come("large messages stopped coming", streams, [&] { return sink.take_one(); })) return;
  }
  for (const Stream* stream : streams) {
    require(stream->delivered() >= kTaken / kSenders / 2, "one of ", kSenders, " senders got ",
            stream->delivered(), " of ", kTaken, " large messages through");
  }
}

// The first call may still meet the news that the service was gone.
void Swarm::register_again() {
  Client* client = any_client();
  if (client == nullptr || !client->has_caller() || !client->home().running()) return;
  Service& service = client->service();
  if (!service.home().running()) return;
  service.close();
  if (random_.one_in(2)) client->offer(settings_.call_plan());
  if (random_.one_in(2)) world_.run_for(random_.spread(1us, 2 * settings_.common.connect_timeout));
  service.open();
  settle();
  std::size_t known = 0;
  for (int calls = 0; calls < 2; ++calls) {
    known = client->calls().size();
    client->offer({});
    settle();
  }
  if (client->endpoint().state() != State::connected || AllocationFaults::have_struck() ||
      service.home().config().max_channels < Config().max_channels ||
      client->home().config().max_channels < Config().max_channels)
    return;
  require(client->calls().size() > known && !client->calls().back().error,
          "a Caller stays dead although its service is back");
}

// Before any storm, so that the first connect ends at one of them. Every later link must find the same.
void Swarm::connect_to_replicas() {
  Site& one = sites_[0];
  Site& other = sites_[1];
  if (settings_.cramped || one.listener.address().empty() || other.listener.address().empty()) return;
  if (settings_.has_groups) return;
  const std::string address = one.port != other.port || random_.one_in(2)
                                  ? fmt::format("{},{}", address_of(one), address_of(other))
                                  : fmt::format("{}.{}:7000", one.host->name, other.host->name);
  connect(*sites_.back().process, one, address);
  const Peer& peer = *routes_.back().peer;
  require(world_.run_until([&] { return peer.was_connected; }, world_.now() + 1s), "no replica answered");
}

}  // namespace verbline::sim

#include "transport/socket/greeter.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/text.hpp"
#include "transport/socket/greeting.hpp"
#include "transport/socket/socket_link.hpp"

namespace verbline::detail {
namespace {

constexpr int kAcceptBatch = 64;
constexpr Duration kAcceptPause = 100ms;

// Connections that have yet to say hello may take an eighth of the host's descriptors.
std::size_t visitor_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<std::size_t>(files.rlim_cur / 8, 8, 256);
}

// Notes that a socket can be read, for as long as it is watched.
class Readiness final : public Poller::Watcher {
 public:
  explicit Readiness(Poller& poller) : poller_(poller) {}
  ~Readiness() override { stop(); }

  bool start(int socket) {
    if (socket_ < 0 && poller_.watch(socket, EPOLLIN, *this)) socket_ = socket;
    return socket_ >= 0;
  }
  void stop() {
    if (socket_ >= 0) poller_.unwatch(std::exchange(socket_, -1), *this);
  }
  bool take() { return std::exchange(ready_, false); }
  void on_ready(std::uint32_t /*events*/) override { ready_ = true; }

 private:
  Poller& poller_;
  int socket_ = -1;
  bool ready_ = false;
};

std::vector<SocketAddress> reachable_addresses(const SocketAddress& bound) {
  if (!bound.is_wildcard()) return {bound};
  std::vector<SocketAddress> outside;
  std::vector<SocketAddress> loopback;
  for (const InterfaceAddress& entry : interface_addresses()) {
    const bool served = bound.family() == AF_INET6 || entry.address.family() == AF_INET;
    if (!entry.up || !served || entry.address.is_link_local()) continue;
    (entry.address.is_loopback() ? loopback : outside).push_back(entry.address.with_port(bound.port()));
  }
  return outside.empty() ? loopback : outside;
}

}  // namespace

void SocketRequest::reject(Bytes rejection) {
  (void)send_greeting(socket_.get(), GreetingKind::rejection, rejection);
  socket_.reset();
}

Descriptor SocketRequest::socket_of(std::unique_ptr<ConnectRequest> request) {
  return std::move(static_cast<SocketRequest&>(*request).socket_);
}

void throw_listen_error(const std::string& name, int error) {
  const auto failure = [&](Errc errc, std::string_view advice) {
    return Error(errc, text("cannot listen on ", name, ": ", errno_text(error), "; ", advice));
  };
  if (is_exhaustion(error)) throw failure(Errc::out_of_memory, "check ulimit -n and free memory");
  if (error == EADDRINUSE) throw failure(Errc::address_in_use, "ss -lp shows which process has it");
  if (error == EACCES) throw failure(Errc::bad_address, "a port below 1024 needs CAP_NET_BIND_SERVICE");
  throw failure(Errc::bad_address, "ip address lists the addresses of this host");
}

class Greeter::Door {
 public:
  Door(Entrance opened, Poller& poller) : entrance(std::move(opened)), readiness(poller) {}

  Entrance entrance;
  Readiness readiness;
  TimePoint paused_until = kAtOnce;
  bool* removed = nullptr;  // set, under the mutex, by whoever waits for it to go
};

class Greeter::Visitor {
 public:
  Visitor(Door& entered, Descriptor accepted, const SocketAddress& from, TimePoint until, Poller& poller)
      : door(entered), socket(std::move(accepted)), peer(from), deadline(until), readiness(poller) {}

  Door& door;
  Descriptor socket;
  SocketAddress peer;
  TimePoint deadline;
  Readiness readiness;
  GreetingReader reader{GreetingReader::Side::acceptor};
};

class Greeter::DoorHandle final : public Acceptor {
 public:
  DoorHandle(Greeter& greeter, Door& door) : greeter_(greeter), door_(door) {}
  ~DoorHandle() override { greeter_.close(door_); }

  std::uint16_t port() const override { return door_.entrance.address.port(); }
  std::vector<SocketAddress> addresses() const override {
    if (!door_.entrance.on_network) return {};
    return reachable_addresses(door_.entrance.address);
  }

 private:
  Greeter& greeter_;
  Door& door_;
};

Greeter::Greeter(const TransportContext& context, std::string thread_name)
    : context_(context),
      thread_name_(std::move(thread_name)),
      patience_(std::clamp<Duration>(context.config.link_timeout, 1s, 10s)),
      max_visitors_(visitor_limit()) {}

Greeter::~Greeter() {
  if (!thread_) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  poller_->wake();
  thread_.reset();
}

std::unique_ptr<Acceptor> Greeter::open(Entrance entrance) {
  const std::lock_guard lock(mutex_);
  if (!thread_) {
    poller_ = context_.platform.make_poller();
    thread_ = context_.platform.spawn(thread_name_, -1, *poller_, [this] { return step(); });
  }
  std::list<Door> fresh;  // joins the others only once it has a handle to close it
  auto handle = std::make_unique<DoorHandle>(*this, fresh.emplace_back(std::move(entrance), *poller_));
  doors_.splice(doors_.end(), fresh);
  poller_->wake();
  return handle;
}

void Greeter::close(Door& door) {
  bool removed = false;
  std::unique_lock lock(mutex_);
  door.removed = &removed;
  poller_->wake();
  door_removed_.wait(lock, [&] { return removed; });
}

std::optional<TimePoint> Greeter::step() try {
  // Closing comes first and allocates nothing, since a destructor waits for it.
  while (Door* door = closing_door()) remove(*door);
  std::vector<Door*> open_doors;
  {
    const std::lock_guard lock(mutex_);
    if (stopping_) return std::nullopt;
    for (Door& door : doors_) open_doors.push_back(&door);
  }

  const TimePoint now = context_.platform.now();
  visitors_.remove_if([this](Visitor& visitor) { return visitor.readiness.take() && hear(visitor); });
  while (!visitors_.empty() && visitors_.front().deadline <= now) {
    dismiss_oldest(text("it sent no hello within ", patience_));
  }
  TimePoint next = kNever;
  for (Door* door : open_doors) next = std::min(next, serve(*door, now));
  return visitors_.empty() ? next : std::min(next, visitors_.front().deadline);
} catch (const std::exception& error) {
  visitors_.clear();  // one may be half handed over; real peers dial again
  context_.log.write(LogLevel::error, error.what(), "accepting failed");
  // A peer that waits keeps its door readable, which would end the pause at once.
  const std::lock_guard lock(mutex_);
  for (Door& door : doors_) door.readiness.stop();
  return after(context_.platform.now(), kAcceptPause);
}

Greeter::Door* Greeter::closing_door() {
  const std::lock_guard lock(mutex_);
  for (Door& door : doors_) {
    if (door.removed != nullptr) return &door;
  }
  return nullptr;
}

void Greeter::remove(Door& door) {
  visitors_.remove_if([&](const Visitor& visitor) { return &visitor.door == &door; });
  door.entrance.on_hello = {};  // its captures are not ours to destroy under the mutex
  const std::lock_guard lock(mutex_);
  *door.removed = true;
  doors_.remove_if([&](const Door& other) { return &other == &door; });
  door_removed_.notify_all();
}

// Returns when the door next needs attention, if no peer comes.
TimePoint Greeter::serve(Door& door, TimePoint now) {
  if (now >= door.paused_until) {
    if (!door.readiness.start(door.entrance.socket.get())) pause(door, now, errno);
    if (door.readiness.take()) accept_batch(door, now);
  }
  return now < door.paused_until ? door.paused_until : kNever;
}

void Greeter::accept_batch(Door& door, TimePoint now) {
  for (int count = 0; count < kAcceptBatch; ++count) {
    sockaddr_storage storage{};
    auto* from = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    Descriptor socket(accept4(door.entrance.socket.get(), from, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      const int error = errno;
      // A full table fails even with nobody waiting, so only the first failure of a batch tells anything.
      if (error == EAGAIN || error == ECONNABORTED || count > 0) return;
      if (!is_exhaustion(error) || visitors_.empty()) return pause(door, now, error);
      return dismiss_oldest("it had sent no hello, and descriptors ran out");
    }
    Visitor& visitor =
        visitors_.emplace_back(door, std::move(socket), SocketAddress(from), after(now, patience_), *poller_);
    if (hear(visitor) || !visitor.readiness.start(visitor.socket.get())) visitors_.pop_back();
    if (visitors_.size() > max_visitors_) {
      dismiss_oldest(text("it had sent no hello, and ", max_visitors_, " newer connections wait"));
    }
  }
}

// The socket stays readable while accept() fails, so watching it would spin.
void Greeter::pause(Door& door, TimePoint now, int error) {
  door.readiness.stop();
  door.paused_until = after(now, kAcceptPause);
  context_.log.write(LogLevel::warning, text(door.entrance.name, " cannot accept: ", errno_text(error),
                                             "; peers wait until it can (check ulimit -n)"));
}

// True once the visitor is dealt with.
bool Greeter::hear(Visitor& visitor) {
  using Status = GreetingReader::Status;
  const Status status = visitor.reader.read(visitor.socket.get());
  if (status == Status::incomplete) return false;
  visitor.readiness.stop();
  if (status == Status::complete) {
    visitor.door.entrance.on_hello(std::move(visitor.socket), visitor.reader.body(), visitor.peer);
  } else if (!visitor.reader.received()
                  .empty()) {  // a health check connects and leaves, which is not worth a line
    report(visitor, text("it is not verbline: it sent ", visitor.reader.quoted()));
  }
  return true;
}

void Greeter::dismiss_oldest(std::string_view why) {
  if (!hear(visitors_.front())) report(visitors_.front(), why);
  visitors_.pop_front();
}

void Greeter::report(const Visitor& visitor, std::string_view why) {
  const Entrance& entrance = visitor.door.entrance;
  const std::string from = entrance.on_network ? visitor.peer.to_string() : "this host";
  context_.log.write(LogLevel::warning, text(entrance.name, " dropped a connection from ", from, ": ", why),
                     text("foreign traffic on ", entrance.name));
}

}  // namespace verbline::detail

#include "transport/socket/accept_thread.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "base/failure.hpp"
#include "transport/socket/socket_link.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr int kAcceptBatch = 64;
constexpr Duration kAcceptPause = 100ms;

// Connections that have yet to say hello may take an eighth of the host's descriptors.
std::size_t newcomer_limit() {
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
  (void)send_preamble(socket_.get(), PreambleKind::rejection, rejection);
  socket_.reset();
}

void throw_listen_error(const std::string& name, int error) {
  const auto failure = [&](Errc errc, std::string_view advice) {
    return errorf(errc, "cannot listen on {}: {}; {}", name, errno_text(error), advice);
  };
  if (is_exhaustion(error)) throw failure(Errc::out_of_memory, "check ulimit -n and free memory");
  if (error == EADDRINUSE) throw failure(Errc::address_in_use, "ss -lp shows which process has it");
  if (error == EACCES) throw failure(Errc::bad_address, "a port below 1024 needs CAP_NET_BIND_SERVICE");
  throw failure(Errc::bad_address, "ip address lists the addresses of this host");
}

class AcceptThread::OpenSocket {
 public:
  OpenSocket(ListeningSocket opened, Poller& poller) : spec(std::move(opened)), readiness(poller) {}

  ListeningSocket spec;
  Readiness readiness;
  TimePoint paused_until = kAtOnce;
  bool* removed = nullptr;  // set, under the mutex, by whoever waits for it to go
};

class AcceptThread::Newcomer {
 public:
  Newcomer(OpenSocket& entered, Descriptor accepted, const SocketAddress& from, TimePoint until,
           Poller& poller)
      : listening(entered), socket(std::move(accepted)), peer(from), deadline(until), readiness(poller) {}

  OpenSocket& listening;
  Descriptor socket;
  SocketAddress peer;
  TimePoint deadline;
  Readiness readiness;
  PreambleReader reader{PreambleReader::Side::acceptor};
};

class AcceptThread::SocketAcceptor final : public Acceptor {
 public:
  SocketAcceptor(AcceptThread& accept_thread, OpenSocket& listening)
      : accept_thread_(accept_thread), listening_(listening) {}
  ~SocketAcceptor() override { accept_thread_.close(listening_); }

  std::uint16_t port() const override { return listening_.spec.address.port(); }
  std::vector<SocketAddress> addresses() const override {
    return listening_.spec.on_network ? reachable_addresses(listening_.spec.address)
                                      : std::vector<SocketAddress>();
  }

 private:
  AcceptThread& accept_thread_;
  OpenSocket& listening_;
};

AcceptThread::AcceptThread(const TransportContext& context, std::string thread_name)
    : context_(context),
      thread_name_(std::move(thread_name)),
      patience_(std::clamp<Duration>(context.config.link_timeout, 1s, 10s)),
      max_newcomers_(newcomer_limit()) {}

AcceptThread::~AcceptThread() {
  const std::unique_ptr<Thread> ending = std::move(thread_);  // joined once the lock is free
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  if (ending) poller_->wake();
}

std::unique_ptr<Acceptor> AcceptThread::open(ListeningSocket spec) {
  if (spec.on_network && reachable_addresses(spec.address).empty()) {
    context_.log.warn(
        {},
        "the listener on {} has no address to give to peers: no interface is up, or this process may list "
        "them neither by netlink nor by ioctl; allow AF_NETLINK, or listen on an interface's address",
        spec.address.to_string());
  }
  const std::lock_guard lock(mutex_);
  if (!thread_) {
    poller_ = context_.platform.make_poller();
    thread_ = context_.platform.spawn(thread_name_, -1, *poller_, [this] { return step(); });
  }
  std::list<OpenSocket> fresh;  // joins the others only once it has a handle to close it
  auto handle = std::make_unique<SocketAcceptor>(*this, fresh.emplace_back(std::move(spec), *poller_));
  listening_.splice(listening_.end(), fresh);
  poller_->wake();
  return handle;
}

void AcceptThread::close(OpenSocket& listening) {
  bool removed = false;
  std::unique_lock lock(mutex_);
  listening.removed = &removed;
  poller_->wake();
  socket_removed_.wait(lock, [&] { return removed; });
}

std::optional<TimePoint> AcceptThread::step() try {
  // Closing comes first and allocates nothing, since a destructor waits for it.
  while (OpenSocket* listening = closing_socket()) remove(*listening);
  std::vector<OpenSocket*> open_sockets;
  {
    const std::lock_guard lock(mutex_);
    if (stopping_) return std::nullopt;
    for (OpenSocket& listening : listening_) open_sockets.push_back(&listening);
  }

  const TimePoint now = context_.platform.now();
  newcomers_.remove_if([this](Newcomer& newcomer) { return newcomer.readiness.take() && hear(newcomer); });
  while (!newcomers_.empty() && newcomers_.front().deadline <= now)
    dismiss_oldest(fmt::format("it sent no hello within {}", duration_text(patience_)));
  TimePoint next = kNever;
  for (OpenSocket* listening : open_sockets) next = std::min(next, serve(*listening, now));
  return newcomers_.empty() ? next : std::min(next, newcomers_.front().deadline);
} catch (const std::exception& error) {
  newcomers_.clear();  // one may be half handed over; real peers dial again
  context_.log.write(LogLevel::error, error.what(), "accepting failed");
  // A peer that waits keeps its socket readable, which would end the pause at once.
  const std::lock_guard lock(mutex_);
  for (OpenSocket& listening : listening_) listening.readiness.stop();
  return after(context_.platform.now(), kAcceptPause);
}

AcceptThread::OpenSocket* AcceptThread::closing_socket() {
  const std::lock_guard lock(mutex_);
  return find_if(listening_, [](const OpenSocket& each) { return each.removed != nullptr; });
}

void AcceptThread::remove(OpenSocket& listening) {
  newcomers_.remove_if([&](const Newcomer& newcomer) { return &newcomer.listening == &listening; });
  listening.spec.on_hello = {};  // its captures are not ours to destroy under the mutex
  const std::lock_guard lock(mutex_);
  *listening.removed = true;
  listening_.remove_if([&](const OpenSocket& other) { return &other == &listening; });
  socket_removed_.notify_all();
}

// Returns when the socket next needs attention, if no peer comes.
TimePoint AcceptThread::serve(OpenSocket& listening, TimePoint now) {
  if (now >= listening.paused_until) {
    if (!listening.readiness.start(listening.spec.socket.get())) pause(listening, now, errno);
    if (listening.readiness.take()) accept_batch(listening, now);
  }
  return now < listening.paused_until ? listening.paused_until : kNever;
}

void AcceptThread::accept_batch(OpenSocket& listening, TimePoint now) {
  for (int count = 0; count < kAcceptBatch; ++count) {
    sockaddr_storage storage{};
    auto* from = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    auto socket = Descriptor::open(
        [&] { return accept4(listening.spec.socket.get(), from, &size, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket) {
      const int error = errno;
      // A full table fails even with nobody waiting, so only the first failure of a batch tells anything.
      if (error == EAGAIN || error == ECONNABORTED || count > 0) return;
      if (!is_exhaustion(error) || newcomers_.empty()) return pause(listening, now, error);
      return dismiss_oldest("it had sent no hello, and descriptors ran out");
    }
    Newcomer& newcomer = newcomers_.emplace_back(listening, std::move(socket), SocketAddress(from),
                                                 after(now, patience_), *poller_);
    if (hear(newcomer) || !newcomer.readiness.start(newcomer.socket.get())) newcomers_.pop_back();
    if (newcomers_.size() > max_newcomers_)
      dismiss_oldest(fmt::format("it had sent no hello, and {} newer connections wait", max_newcomers_));
  }
}

// The socket stays readable while accept() fails, so watching it would spin.
void AcceptThread::pause(OpenSocket& listening, TimePoint now, int error) {
  listening.readiness.stop();
  listening.paused_until = after(now, kAcceptPause);
  context_.log.warn({}, "{} cannot accept: {}; peers wait until it can (check ulimit -n)",
                    listening.spec.name, errno_text(error));
}

// A health check sends nothing, and an iWARP dialler tries this port before it learns the right one.
bool AcceptThread::is_worth_a_line(std::string_view received) {
  return !received.empty() && !received.starts_with("MPA ID Req");
}

// True once the newcomer is dealt with.
bool AcceptThread::hear(Newcomer& newcomer) {
  using Status = PreambleReader::Status;
  const Status status = newcomer.reader.read(newcomer.socket.get());
  if (status == Status::incomplete) return false;
  newcomer.readiness.stop();
  if (status == Status::complete) {
    newcomer.listening.spec.on_hello(std::move(newcomer.socket), newcomer.reader.body(), newcomer.peer);
  } else if (is_worth_a_line(chars_of(newcomer.reader.received()))) {
    report(newcomer, fmt::format("it is not verbline: it sent {}", newcomer.reader.quoted()));
  }
  return true;
}

void AcceptThread::dismiss_oldest(std::string_view why) {
  if (!hear(newcomers_.front())) report(newcomers_.front(), why);
  newcomers_.pop_front();
}

void AcceptThread::report(const Newcomer& newcomer, std::string_view why) {
  const ListeningSocket& spec = newcomer.listening.spec;
  const std::string from = spec.on_network ? newcomer.peer.to_string() : "this host";
  context_.log.warn(fmt::format("foreign traffic on {}", spec.name), "{} dropped a connection from {}: {}",
                    spec.name, from, why);
}

}  // namespace verbline::VERBLINE_ABI::detail

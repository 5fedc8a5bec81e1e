#include "transport/verbs/listener.hpp"

#include <net/if.h>

#include <cerrno>

#include "base/descriptor.hpp"
#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

constexpr int kBacklog = 1024;  // the kernel's default cap
// While the host looks right and listening still fails. The pause doubles.
constexpr Duration kFirstRelistenPause = 100ms;
constexpr unsigned kMostDoublings = 7;
constexpr unsigned kFailuresBeforeWarning = 6;
// On iWARP, the port that rdma_cm picks may be taken in TCP.
constexpr int kPortPicks = 8;
constexpr std::string_view kNoMemory = "it is out of memory";

// rdma_cm ties an id on one address to the interface and the device that held it at the time.
struct Seat {
  unsigned interface = 0;
  std::string device{};

  bool operator==(const Seat&) const = default;
};

Seat seat_of(const HostReport& host, const SocketAddress& address) {
  const Placement at = address.is_wildcard() ? Placement{} : place(host, address);
  if (at.holder == nullptr) return {};
  const std::string interface(interface_of(*at.holder));
  const Opening opening;  // libc asks through a socket
  return {if_nametoindex(interface.c_str()),
          at.device != nullptr && at.device->opens() ? at.device->name : ""};
}

// The listening ids of one address, kept in step with the host. It belongs to the control thread.
class Listening final : public CmHandler,
                        public HostWatch::Observer,
                        public std::enable_shared_from_this<Listening> {
 public:
  Listening(Fabric& fabric, HostWatch& watch, const SocketAddress& address, Transport::OnRequest on_request)
      : fabric_(fabric), watch_(watch), address_(address), on_request_(std::move(on_request)) {
    watch_.add(*this);
  }
  ~Listening() override { watch_.remove(*this); }

  // Throws Failure.
  void start(bool standby) {
    fabric_.fresh_host();
    try {
      listen_now(standby);
    } catch (const Failure& failure) {
      if (!standby || !can_wait_out(failure.fault())) throw;
      bindings_.clear();
      if (can_listen()) try_again_later();
    }
    publish();
  }

  // These two are for any thread.
  std::uint16_t port() const { return port_.load(std::memory_order_acquire); }
  std::vector<SocketAddress> addresses() const {
    const std::lock_guard lock(mutex_);
    return published_;
  }

 private:
  struct Binding {
    SocketAddress address;  // with port 0
    Seat seat;
    IdHandle id;
  };

  void listen_now(bool standby) {
    fabric_.open();
    // The kernel treats loopback as a wildcard, which would admit the whole fabric.
    if (address_.is_loopback() || address_.is_wildcard())
      if (const auto problem = listen_problem(fabric_.host(), address_)) throw Failure(problem->fault());
    int error = bind_missing();
    for (int pick = 1; error == EADDRINUSE && address_.port() == 0 && pick < kPortPicks; ++pick) {
      bindings_.clear();
      port_ = 0;
      error = bind_missing();
    }
    if (error != 0) throw Failure(listen_fault(error));
    if (!standby && address_.is_wildcard() && reachable().empty())
      throw Failure(
          {Cause::unusable, Errc::no_device, "no RDMA interface has an IPv4 address; listen on [::]"});
  }

  // No device that arrives frees a port, or grants a privileged one.
  bool can_wait_out(const Fault& fault) {
    return fault.errc == Errc::no_device ||
           (fault.errc == Errc::bad_address && listen_problem(fabric_.host(), address_));
  }

  // [::] takes IPv4 too, through an id of its own: iWARP turns away IPv4 peers of an IPv6 id.
  // Returns 0 or an errno.
  int bind_missing() {
    const SocketAddress own = address_.with_port(0);
    if (own.family() == AF_INET || !own.is_wildcard()) return bind(own);
    if (const int error = bind(*SocketAddress::numeric("0.0.0.0", 0))) return error;
    // One device without IPv6, such as erdma, fails the wildcard for all.
    if (const int error = ipv6_singly_ ? EAFNOSUPPORT : bind(own); error != EAFNOSUPPORT) return error;
    ipv6_singly_ = true;
    const std::vector<SocketAddress> present = fabric_.host().rdma_addresses(false);
    std::erase_if(bindings_, [&](const Binding& each) {
      return !each.address.is_wildcard() && std::ranges::find(present, each.address) == present.end();
    });
    int worst = 0;
    for (const SocketAddress& address : present) {
      const int error = address.family() == AF_INET6 ? bind(address) : 0;
      if (error != 0 && error != EAFNOSUPPORT && error != EADDRNOTAVAIL && error != ENODEV) worst = error;
    }
    return worst;
  }

  // An id whose address has left the host stays, and keeps the port for its return.
  int bind(const SocketAddress& address) {
    Seat seat = seat_of(fabric_.host(), address);
    if (const Binding* old = binding_of(address)) {
      if (old->seat == seat || seat.interface == 0) return 0;
      std::erase_if(bindings_, [&](const Binding& each) { return each.address == address; });
    }
    IdHandle id = fabric_.channel.make_id(*this);
    (void)set_option(id.get(), RDMA_OPTION_ID_REUSEADDR, 1);
    (void)set_option(id.get(), RDMA_OPTION_ID_AFONLY, 1);
    // iWARP NICs take an accepted connection's class from its listener.
    set_traffic_class(id.get(), fabric_.context.config);
    if (!bind_id(id.get(), address.with_port(port()))) return errno;
    // Binding has opened the device, whose removal must not be held up even after this id has gone.
    if (id->verbs != nullptr) fabric_.devices.of(id.get());
    if (rdma_listen(id.get(), kBacklog) != 0) return errno;
    port_.store(ntohs(rdma_get_src_port(id.get())), std::memory_order_release);
    bindings_.push_back({address, std::move(seat), std::move(id)});
    return 0;
  }

  const Binding* binding_of(const SocketAddress& address) const {
    return find_if(bindings_, [&](const Binding& each) { return each.address == address; });
  }

  Fault listen_fault(int error) {
    const auto problem = listen_problem(fabric_.fresh_host(), address_);
    if (problem && error != EADDRINUSE) return problem->fault();
    // A clash with a wildcard is reported as an address that is not available.
    if (error == EADDRINUSE || error == EADDRNOTAVAIL) {
      return {
          Cause::unusable, Errc::address_in_use,
          fmt::format(
              "RDMA port {} is in use; `rdma resource show cm_id`, or for iWARP `ss -ltnp`, shows by whom",
              port())};
    }
    if (error == EACCES && port() != 0 && port() < IPPORT_RESERVED) {
      return {Cause::unusable, Errc::bad_address,
              fmt::format("port {} needs CAP_NET_BIND_SERVICE; choose one from 1024 up", port())};
    }
    if (error == EAFNOSUPPORT) return ipv4_only(address_).fault();
    Fault fault = setup_fault("listen for RDMA", error);
    if (fault.errc == Errc::unreachable) fault.errc = Errc::no_device;
    return fault;
  }

  bool serves(const HostReport& host, const SocketAddress& address) const {
    return any_of(bindings_, [&](const Binding& each) {
      return each.address.is_wildcard() ? each.address.family() == address.family()
                                        : each.address == address && each.seat == seat_of(host, address);
    });
  }

  // For a wildcard, ports that are down count only when there is no other.
  std::vector<SocketAddress> reachable() {
    std::vector<SocketAddress> found;
    if (bindings_.empty()) return found;
    const HostReport& host = fabric_.host();
    for (const bool active_only : {true, false}) {
      for (const SocketAddress& address :
           address_.is_wildcard() ? host.rdma_addresses(active_only) : std::vector{address_.with_port(0)}) {
        if (serves(host, address)) found.push_back(address.with_port(port()));
      }
      if (!found.empty()) break;
    }
    return found;
  }

  // True if there was no address before, and now there is one.
  bool publish() {
    std::vector<SocketAddress> addresses = reachable();
    const std::lock_guard lock(mutex_);
    published_.swap(addresses);
    return addresses.empty() && !published_.empty();
  }

  void on_host_changed() override { shared_from_this()->follow_host(); }

  void follow_host() {
    std::optional<Fault> fault;
    try {
      if (can_listen()) {
        fabric_.open();
        if (const int error = bind_missing()) fault = listen_fault(error);
      }
    } catch (const Failure& failure) {
      fault = failure.fault();
    }
    relisten_.unlink();
    fault ? try_again_later() : void(failures_ = 0);
    const std::string name = address_.with_port(port()).to_string();
    if (publish()) fabric_.context.log.write(LogLevel::info, fmt::format("now listening at rdma://{}", name));
    if (fault && failures_ == kFailuresBeforeWarning)
      fabric_.context.log.warn({}, "cannot listen on rdma://{}, and will keep trying: {}", name, fault->text);
  }

  // A port that is down can be listened on, and will be heard once it is up.
  bool can_listen() {
    const auto problem = listen_problem(fabric_.host(), address_);
    return !problem || problem->cause == Cause::no_route;
  }

  void try_again_later() {
    fabric_.thread.start_timer(relisten_, kFirstRelistenPause * (1 << std::min(failures_++, kMostDoublings)));
  }

  void try_again() try { follow_host(); } catch (const std::bad_alloc&) {
    try_again_later();
  }

  void on_cm_event(CmEvent& event) override {
    const auto alive = shared_from_this();
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return on_request(event);
    // The kernel itself moves a wildcard from device to device.
    if (event.type != RDMA_CM_EVENT_DEVICE_REMOVAL && event.type != RDMA_CM_EVENT_ADDR_CHANGE) return;
    const ibv_context* device = event.id->verbs;
    std::erase_if(bindings_, [&](const Binding& each) { return each.id.get() == event.id; });
    try_again_later();
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) fabric_.devices.remove(device);
    publish();
    fabric_.context.log.warn({}, "the listener at rdma://{} lost its device, and waits for it to return",
                             address_.with_port(port()).to_string());
  }

  void on_request(CmEvent& event) {
    std::shared_ptr<Connection> connection;
    std::unique_ptr<VerbsRequest> request;
    try {
      connection = std::make_shared<Connection>(fabric_, SocketAddress(rdma_get_peer_addr(event.id)));
      auto domain = connection->take_request(event);
      if (!domain) return;
      request = std::make_unique<VerbsRequest>(connection, std::move(domain), event.private_data);
    } catch (const std::bad_alloc&) {
      if (connection) return connection->turn_away(kNoMemory);
      const IdHandle id(event.id);
      return turn_away_request(id.get(), kNoMemory);
    }
    on_request_(std::move(request));
  }

  Fabric& fabric_;
  HostWatch& watch_;
  const SocketAddress address_;
  Transport::OnRequest on_request_;
  std::vector<Binding> bindings_;
  bool ipv6_singly_ = false;
  unsigned failures_ = 0;  // in a row
  ControlThread::Timer relisten_{[this] { shared_from_this()->try_again(); }};

  std::atomic<std::uint16_t> port_{address_.port()};
  mutable std::mutex mutex_;  // never held in the kernel
  std::vector<SocketAddress> published_;
};

// No device will ever serve loopback.
bool stands_by(const Target& target) { return target.standby && !target.socket.is_loopback(); }

class VerbsAcceptor final : public Acceptor {
 public:
  VerbsAcceptor(Fabric& fabric, HostWatch& watch, const Target& target, Transport::OnRequest on_request)
      : fabric_(fabric) {
    fabric.thread.run([&] {
      auto listening = std::make_shared<Listening>(fabric, watch, target.socket, std::move(on_request));
      listening->start(stands_by(target));
      listening_ = std::move(listening);
    });
  }
  ~VerbsAcceptor() override {
    fabric_.thread.run([this] { listening_.reset(); }, std::move(for_closing_));
  }

  std::uint16_t port() const override { return listening_->port(); }
  std::vector<SocketAddress> addresses() const override { return listening_->addresses(); }

 private:
  Fabric& fabric_;
  Spare<Task> for_closing_;
  std::shared_ptr<Listening> listening_;
};

}  // namespace

VerbsRequest::~VerbsRequest() {
  if (connection)
    connection->post_ending([ending = connection] { ending->turn_away("it is busy or shutting down"); });
}

void VerbsRequest::reject(Bytes rejection) try {
  if (!connection) return;
  ByteVector copy(rejection.begin(), rejection.end());
  connection->post_ending([ending = connection, bytes = std::move(copy)] { ending->reject(bytes); });
  connection.reset();
} catch (const std::bad_alloc&) {  // then the destructor turns it away
}

std::unique_ptr<Acceptor> start_listening(Fabric& fabric, HostWatch& watch, const Target& target,
                                          Transport::OnRequest on_request) try {
  stands_by(target) ? fabric.start_thread() : fabric.wake();
  return std::make_unique<VerbsAcceptor>(fabric, watch, target, std::move(on_request));
} catch (const Failure& failure) {
  throw errorf(failure.fault().errc, "cannot listen on rdma://{}: {}", target.socket.to_string(),
               failure.what());
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

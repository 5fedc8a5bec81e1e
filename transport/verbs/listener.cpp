#include "transport/verbs/listener.hpp"

#include <cerrno>

#include "base/failure.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {
namespace {

constexpr int kBacklog = 1024;  // the kernel's default cap
constexpr Duration kRelistenPeriod = 200ms;
// On iWARP, the port that rdma_cm picks may be taken in TCP.
constexpr int kPortPicks = 8;
constexpr std::string_view kNoMemory = "it is out of memory";

// The listening ids of one address. It belongs to the control thread.
class Listening final : public CmHandler, public std::enable_shared_from_this<Listening> {
 public:
  Listening(Fabric& fabric, const SocketAddress& address, Transport::OnRequest on_request)
      : fabric_(fabric), address_(address), on_request_(std::move(on_request)) {}

  // Returns where peers can reach it. Throws Failure.
  std::vector<SocketAddress> start() {
    fabric_.open();
    // The kernel treats loopback as a wildcard, which would admit the whole fabric.
    if (address_.is_loopback() || address_.is_wildcard())
      if (const auto problem = listen_problem(fabric_.host(), address_)) throw Failure(problem->fault());
    int error = try_listen();
    for (int pick = 1; error == EADDRINUSE && port() == 0 && pick < kPortPicks; ++pick) error = try_listen();
    if (error != 0) throw Failure(listen_fault(error));
    return address_.is_wildcard() ? wildcard_addresses() : std::vector{address_};
  }

  std::uint16_t port() const { return address_.port(); }

 private:
  // [::] takes IPv4 too, through an id of its own: iWARP turns away IPv4 peers of an IPv6 id.
  std::vector<SocketAddress> bound_addresses() const {
    if (address_.family() == AF_INET || !address_.is_wildcard()) return {address_};
    return {address_, *SocketAddress::numeric("0.0.0.0", port())};
  }

  int try_listen() {
    std::vector<IdHandle> ids;
    std::uint16_t number = port();
    for (const SocketAddress& address : bound_addresses()) {
      rdma_cm_id* id = ids.emplace_back(fabric_.channel.make_id(*this)).get();
      (void)set_option(id, RDMA_OPTION_ID_REUSEADDR, 1);
      (void)set_option(id, RDMA_OPTION_ID_AFONLY, 1);
      if (rdma_bind_addr(id, raw(address.with_port(number))) != 0 || rdma_listen(id, kBacklog) != 0)
        return errno;
      number = ntohs(rdma_get_src_port(id));
    }
    address_ = address_.with_port(number);
    ids_ = std::move(ids);
    return 0;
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
              address_.port())};
    }
    if (error == EACCES) {
      return {Cause::unusable, Errc::bad_address,
              fmt::format("port {} needs CAP_NET_BIND_SERVICE; choose one from 1024 up", address_.port())};
    }
    Fault fault = setup_fault("listen for RDMA", error);
    if (fault.errc == Errc::unreachable) fault.errc = Errc::no_device;
    return fault;
  }

  std::vector<SocketAddress> wildcard_addresses() {
    std::vector<SocketAddress> found;
    for (const bool active_only : {true, false}) {
      for (const SocketAddress& address : fabric_.host().rdma_addresses(active_only)) {
        if (address_.family() == AF_INET6 || address.family() == AF_INET)
          found.push_back(address.with_port(port()));
      }
      if (!found.empty()) return found;
    }
    throw Failure(
        {Cause::unusable, Errc::no_device, "no RDMA interface has an IPv4 address; listen on [::]"});
  }

  void on_cm_event(CmEvent& event) override {
    const auto alive = shared_from_this();
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return on_request(event);
    // The kernel itself moves a wildcard from device to device.
    if (event.type != RDMA_CM_EVENT_DEVICE_REMOVAL && event.type != RDMA_CM_EVENT_ADDR_CHANGE) return;
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) fabric_.devices.remove(event.id->verbs);
    ids_.clear();
    listen_again_soon();
    fabric_.context.log.warn({}, "the listener at rdma://{} lost its device, and waits for it to return",
                             address_.to_string());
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

  void listen_again_soon() { fabric_.thread.start_timer(relisten_, kRelistenPeriod); }

  void listen_again() try {
    if (ids_.empty() && try_listen() != 0) return listen_again_soon();
    fabric_.context.log.write(LogLevel::info,
                              fmt::format("listening at rdma://{} again", address_.to_string()));
  } catch (const std::exception&) {
    listen_again_soon();
  }

  Fabric& fabric_;
  SocketAddress address_;
  Transport::OnRequest on_request_;
  std::vector<IdHandle> ids_;
  ControlThread::Timer relisten_{[this] { shared_from_this()->listen_again(); }};
};

class VerbsAcceptor final : public Acceptor {
 public:
  VerbsAcceptor(Fabric& fabric, const SocketAddress& address, Transport::OnRequest on_request)
      : fabric_(fabric) {
    fabric.thread.run([&] {
      auto listening = std::make_shared<Listening>(fabric, address, std::move(on_request));
      addresses_ = listening->start();
      port_ = listening->port();
      listening_ = std::move(listening);
    });
  }
  ~VerbsAcceptor() override {
    fabric_.thread.run([this] { listening_.reset(); }, std::move(for_closing_));
  }

  std::uint16_t port() const override { return port_; }
  std::vector<SocketAddress> addresses() const override { return addresses_; }

 private:
  Fabric& fabric_;
  Spare<Task> for_closing_;
  std::shared_ptr<Listening> listening_;
  std::vector<SocketAddress> addresses_;
  std::uint16_t port_ = 0;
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

std::unique_ptr<Acceptor> start_listening(Fabric& fabric, const SocketAddress& address,
                                          Transport::OnRequest on_request) try {
  fabric.wake();
  return std::make_unique<VerbsAcceptor>(fabric, address, std::move(on_request));
} catch (const Failure& failure) {
  throw errorf(failure.fault().errc, "cannot listen on rdma://{}: {}", address.to_string(), failure.what());
}

}  // namespace verbline::detail::verbs

#include <fcntl.h>
#include <sys/epoll.h>

#include <cerrno>

#include "base/text.hpp"
#include "transport/socket/accept_thread.hpp"
#include "transport/socket/active_set.hpp"
#include "transport/socket/socket_link.hpp"
#include "transport/tcp/tcp_socket.hpp"
#include "transport/tcp/tcp_stream.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// Reading a busy link directly saves the epoll call before each read. Time is counted in passes.
constexpr std::size_t kMaxDirectLinks = 2;
constexpr std::uint64_t kBusyPasses = 8192;  // two reads this close make a link direct; heartbeats never are
constexpr std::uint64_t kEmptyPasses = 512;  // and this many empty ones end that
constexpr unsigned kMaxCheckInterval = 32;   // between epoll calls, which find the other links

// With its length, a frame fits one segment of 64 KiB. A few bytes over would cost as much as another.
constexpr std::uint32_t kTcpWireFrameBytes = 60 << 10;

class TcpLink;

class TcpWorker final : public SocketWorker {
 public:
  TcpWorker(Poller& poller, const Config& config) : SocketWorker(poller), config_(config) {}

  std::unique_ptr<Link> dial(const Target&, Bytes hello, LinkEvents&) override;
  std::unique_ptr<Link> accept(std::unique_ptr<ConnectRequest>, Bytes answer, std::span<const Slice>,
                               LinkEvents&) override;
  std::size_t poll() override;
  bool arm() override;

 private:
  friend TcpLink;

  void note_traffic(TcpLink&);

  ReceiveSpace space_;
  ActiveSet<TcpLink> direct_;
  std::uint64_t pass_ = kBusyPasses;
  unsigned check_interval_ = 1;
  unsigned since_check_ = 0;
  const Config& config_;
};

class TcpLink final : public SocketLink {
 public:
  TcpLink(TcpWorker& worker, LinkEvents& events)
      : SocketLink(worker, events), worker_(worker), reader_(worker.space_) {}
  ~TcpLink() override { worker_.direct_.remove(*this); }

  void post(std::span<const OutFrame> frames) override try {
    if (!is_open() || send_error_ != 0) return;
    if (backlog_.write_or_keep(frames, [this](auto offered) { return write(offered); })) watch_backlog();
  } catch (const std::bad_alloc&) {
    fail(out_of_memory_fault());  // part of a frame may have been written
  }

  Duration silent_for() const override { return time_without_progress(socket()); }
  std::uint64_t path_digest() const override { return digest_of_ends(socket()); }

  std::unique_ptr<Interface> keep_open() override {
    struct Kept final : Interface {
      Descriptor socket;
    };
    if (!is_open()) return nullptr;
    auto kept = std::make_unique<Kept>();
    kept->socket = Descriptor::open([this] { return fcntl(socket(), F_DUPFD_CLOEXEC, 0); });
    return kept;
  }

  std::size_t receive() try {
    const ssize_t got = reader_.fill(socket());
    if (got <= 0) {
      const int error = got < 0 ? errno : send_error_;
      if ((error != EAGAIN && error != EINTR) || send_error_ != 0)
        fail(socket_fault(send_error_ != 0 ? send_error_ : error));
      return 0;
    }
    worker_.note_traffic(*this);
    std::size_t count = 0;
    for (Bytes frame = reader_.next(); !frame.empty(); frame = reader_.next()) {
      events().on_frame(frame);
      ++count;
      if (!is_open()) return count;
    }
    if (const auto length = reader_.bad_length()) {
      fail({Cause::transfer_error, Errc::malformed,
            fmt::format("the peer announced a frame of {} bytes; the limit is {}", *length,
                        kSocketWireFrameBytes)});
    } else if (reader_.filled_up() && !active) {
      on_ready(EPOLLIN);
    }
    return count;
  } catch (const std::bad_alloc&) {
    fail(out_of_memory_fault());
    return 0;
  }

  bool active = false;
  std::uint64_t last_traffic = 0;  // a pass

 private:
  std::size_t on_socket_ready(std::uint32_t ready) override {
    std::size_t count = 0;
    if ((ready & EPOLLOUT) != 0 && !backlog_.empty()) {
      const std::size_t written = write(backlog_.waiting());
      backlog_.pop(written);
      watch_backlog();
      if (written > 0 && is_open()) {
        events().on_completed();
        ++count;
      }
    }
    // A direct link is read later in the same pass.
    return (ready & ~EPOLLOUT) != 0 && is_open() && !active ? count + receive() : count;
  }

  void on_closing() override {
    worker_.direct_.remove(*this);
    // Closing with unread bytes would reset the connection, and drop what we wrote last.
    std::array<std::byte, kSocketFrameBytes> unread;
    for (std::size_t bytes = 0; bytes < ReceiveSpace::kSharedBytes; bytes += unread.size())
      if (recv(socket(), unread.data(), unread.size(), MSG_DONTWAIT | MSG_TRUNC) < std::ssize(unread)) return;
  }

  // A failed send ends the link only once the frames that had arrived are delivered.
  std::size_t write(std::span<const OutFrame> frames) {
    const StreamWriter::Result result = writer_.write(socket(), frames);
    if (result.error != 0) {
      send_error_ = result.error;
      on_ready(EPOLLIN);
    }
    set_completed(completed() + result.frames);
    return result.frames;
  }

  void watch_backlog() { watch(backlog_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT); }

  TcpWorker& worker_;
  StreamReader reader_;
  StreamWriter writer_;
  FrameQueue backlog_;
  int send_error_ = 0;
};

std::unique_ptr<Link> TcpWorker::dial(const Target& target, Bytes hello, LinkEvents& events) {
  auto link = std::make_unique<TcpLink>(*this, events);
  auto dialled = dial_tcp(target, config_);
  if (auto* socket = std::get_if<Descriptor>(&dialled)) {
    link->send_hello(std::move(*socket), hello);
  } else {
    link->fail(std::get<Fault>(std::move(dialled)));
  }
  return link;
}

std::unique_ptr<Link> TcpWorker::accept(std::unique_ptr<ConnectRequest> request, Bytes answer,
                                        std::span<const Slice> /*receives*/, LinkEvents& events) {
  auto link = std::make_unique<TcpLink>(*this, events);
  Descriptor socket = SocketRequest::socket_of(*request);
  set_traffic_class(socket.get(), config_);  // with net.ipv4.tcp_reflect_tos it has the dialler's
  link->send_answer(std::move(socket), answer);
  return link;
}

std::size_t TcpWorker::poll() {
  ++pass_;
  if (link_count() > 0 && ++since_check_ >= check_interval_) {
    since_check_ = 0;
    check_interval_ = std::min(2 * check_interval_, kMaxCheckInterval);
    if (!armed() || !any_due()) check_sockets();  // else the sleep has just done it
  }
  std::size_t events = serve_due();
  direct_.sweep([&](TcpLink& link) {
    if (link.last_traffic != pass_) events += link.receive();
    return pass_ - link.last_traffic < kEmptyPasses;
  });
  since_check_ += static_cast<unsigned>(events);  // a pass that delivers is a long one
  return events;
}

bool TcpWorker::arm() {
  direct_.sweep([](TcpLink& /*link*/) { return false; });
  return arm_unless_due();
}

void TcpWorker::note_traffic(TcpLink& link) {
  const bool busy = pass_ - std::exchange(link.last_traffic, pass_) < kBusyPasses;
  if (!busy || link.active) return;
  if (direct_.size() < kMaxDirectLinks) return direct_.add(link);
  check_interval_ = 1;  // more links are busy than can be read directly
}

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(const TransportContext& context)
      : config_(context.config), accept_thread_(context, "verbline-tcp") {}

  Traits traits() const override { return {Scheme::tcp, kSocketFrameBytes, kTcpWireFrameBytes, false}; }

  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    Descriptor socket = listen_on_tcp(target.socket, config_);
    const SocketAddress bound = SocketAddress::of_socket(socket.get());
    auto on_hello = [on_request = std::move(on_request)](Descriptor accepted, Bytes hello,
                                                         const SocketAddress& peer) mutable {
      on_request(std::make_unique<SocketRequest>(std::move(accepted), hello, peer,
                                                 fmt::format("tcp://{}", peer.to_string())));
    };
    return accept_thread_.open(
        {std::move(socket), fmt::format("tcp://{}", bound.to_string()), bound, true, std::move(on_hello)});
  }

  std::unique_ptr<TransportWorker> make_worker(Poller& poller) override {
    return std::make_unique<TcpWorker>(poller, config_);
  }

 private:
  const Config& config_;
  AcceptThread accept_thread_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(const TransportContext& context) {
  return std::make_unique<TcpTransport>(context);
}

}  // namespace verbline::VERBLINE_ABI::detail

#include "transport/socket/socket_link.hpp"

#include <sys/epoll.h>

#include <cerrno>

#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

Fault unanswered_fault(int error) {
  if (error != 0 && error != ECONNRESET) return socket_fault(error);
  return {Cause::disconnected, Errc::unreachable,
          "the peer closed the connection without answering; check that it is verbline, and its log"};
}

}  // namespace

bool is_exhaustion(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS || error == ENOSPC ||
         error == ETOOMANYREFS;
}

Fault socket_fault(int error) noexcept try {
  if (error == 0)
    return {Cause::disconnected, Errc::unreachable, "the peer closed the connection", Fault::Ending::closed};
  const auto fault = [&](Cause cause, Errc errc, std::string_view advice) {
    return Fault{cause, errc, fmt::format("{}{}", errno_text(error), advice)};
  };
  if (is_exhaustion(error))
    return fault(Cause::no_resources, Errc::out_of_memory, "; check ulimit -n and free memory");
  switch (error) {
    case ECONNREFUSED:
      return {Cause::nobody_listening, Errc::unreachable,
              "nobody is listening there; check the address, and that the peer has started"};
    case ECONNRESET:
    case EPIPE: return {Cause::disconnected, Errc::unreachable, errno_text(error), Fault::Ending::reset};
    case ETIMEDOUT: return fault(Cause::silence, Errc::unreachable, "; check the network and firewalls");
    case ENETUNREACH:
    case ENETDOWN:
    case EHOSTUNREACH:
    case EHOSTDOWN: return fault(Cause::no_route, Errc::unreachable, "; check the path with ip route get");
    case EACCES:
    case EPERM: return fault(Cause::no_route, Errc::unreachable, "; a firewall or policy here forbids it");
    case EADDRNOTAVAIL:
      return fault(Cause::no_route, Errc::unreachable,
                   "; this host has no address or free port to dial from");
    case EAFNOSUPPORT: return fault(Cause::unusable, Errc::bad_address, "");
    case EINVAL:
      return fault(Cause::unusable, Errc::bad_address, "; a link-local address needs its %interface");
    default: return fault(Cause::transfer_error, Errc::unreachable, "");
  }
} catch (const std::bad_alloc&) {
  return out_of_memory_fault();
}

SocketLink::SocketLink(SocketWorker& worker, LinkEvents& events) : worker_(worker), events_(events) {
  ++worker_.link_count_;
}

SocketLink::~SocketLink() {
  if (watched_ != 0) worker_.poller_.unwatch(socket(), *this);
  --worker_.link_count_;
}

void SocketLink::send_hello(Descriptor socket, Bytes hello) {
  socket_ = std::move(socket);
  dial_ = std::make_unique<Dial>();
  dial_->hello.assign(hello.begin(), hello.end());
  try_hello();
}

void SocketLink::send_answer(Descriptor socket, Bytes answer, int attached) {
  socket_ = std::move(socket);
  phase_ = Phase::open;
  watch(EPOLLIN);
  if (!is_open()) return;
  if (const int error = send_preamble(socket_.get(), PreambleKind::answer, answer, attached))
    fail(socket_fault(error));
}

void SocketLink::fail(Fault fault) {
  if (phase_ > Phase::open) return;
  fault_ = std::move(fault);
  end(Phase::failing);
}

void SocketLink::retire() {
  if (phase_ < Phase::retiring) end(Phase::retiring);
}

void SocketLink::end(Phase next) {
  if (std::exchange(phase_, next) == Phase::open) on_closing();
  if (std::exchange(watched_, 0) != 0) worker_.poller_.unwatch(socket(), *this);
  socket_.reset();
  worker_.make_due(*this);
  if (worker_.armed_) worker_.poller_.wake();
}

void SocketLink::watch(std::uint32_t epoll_events) {
  if (epoll_events == watched_ || !socket_) return;
  if (epoll_events == 0) {
    worker_.poller_.unwatch(socket(), *this);
  } else if (!worker_.poller_.watch(socket(), epoll_events, *this)) {
    return fail(socket_fault(errno));
  }
  watched_ = epoll_events;
}

void SocketLink::on_ready(std::uint32_t epoll_events) {
  ready_ |= epoll_events;
  worker_.make_due(*this);
}

std::size_t SocketLink::serve() try {
  const std::uint32_t ready = std::exchange(ready_, 0);
  switch (phase_) {
    case Phase::connecting: try_hello(); return 0;
    case Phase::awaiting_answer: return read_answer();
    case Phase::open: return on_socket_ready(ready);
    case Phase::failing:
      phase_ = Phase::ended;
      if (fault_) events_.on_broken(std::move(*fault_));
      return 1;
    case Phase::retiring:
      phase_ = Phase::retired;
      events_.on_retired();
      return 1;
    default: return 0;
  }
} catch (const std::bad_alloc&) {
  fail(out_of_memory_fault());
  return 0;
}

void SocketLink::try_hello() {
  const int error = send_preamble(socket(), PreambleKind::hello, dial_->hello);
  if (error == EAGAIN) return watch(EPOLLOUT);
  if (error != 0) return fail(unanswered_fault(error));
  phase_ = Phase::awaiting_answer;
  watch(EPOLLIN);
}

std::size_t SocketLink::read_answer() {
  PreambleReader& reader = dial_->reader;
  switch (reader.read(socket())) {
    case PreambleReader::Status::incomplete: break;
    case PreambleReader::Status::ended: fail(unanswered_fault(reader.error())); break;
    case PreambleReader::Status::foreign:
      fail({Cause::foreign_peer, Errc::version_mismatch,
            fmt::format("the peer is not verbline: it answered {}; check the port", reader.quoted())});
      break;
    case PreambleReader::Status::complete: {
      const std::unique_ptr<Dial> dial = std::move(dial_);
      return take_answer(dial->reader);
    }
  }
  return 0;
}

std::size_t SocketLink::take_answer(PreambleReader& reader) {
  if (reader.kind() == PreambleKind::other_user) {
    fail({Cause::unusable, Errc::refused,
          "the listener admits only its own user to shared memory; set Config::shm_any_user on both sides"});
    return 0;
  }
  if (reader.kind() == PreambleKind::rejection) {
    end(Phase::ended);
    events_.on_rejected(reader.body());
    return 1;
  }
  on_answer(reader);
  if (phase_ != Phase::awaiting_answer) return 0;
  phase_ = Phase::open;
  events_.on_connected(reader.body());
  return 1;
}

void SocketWorker::make_due(SocketLink& link) {
  if (!link.is_linked()) due_.push_back(link);
}

std::size_t SocketWorker::serve_each_due() {
  List<SocketLink> batch;
  batch.swap(due_);
  std::size_t events = 0;
  while (!batch.empty()) events += take_front(batch).serve();
  return events;
}

}  // namespace verbline::VERBLINE_ABI::detail

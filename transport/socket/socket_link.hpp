// The life of a link that rests on a stream socket: preambles, readiness, failure and retirement.
#pragma once
#include <optional>

#include "base/list.hpp"
#include "transport/socket/preamble.hpp"

namespace verbline::VERBLINE_ABI::detail {

bool is_exhaustion(int error);           // of descriptors or kernel memory
Fault socket_fault(int error) noexcept;  // for an errno; 0 stands for a plain close by the peer

class SocketWorker;

class SocketLink : public Link, public ListHook<>, private Poller::Watcher {
 public:
  SocketLink(SocketWorker&, LinkEvents&);
  ~SocketLink() override;

  std::shared_ptr<ProtectionDomain> domain() const final { return nullptr; }
  void post_receives(std::span<const Slice> /*receives*/) final {}
  void retire() final;

  // One of these three starts the link. A dialled socket may still be connecting.
  void send_hello(Descriptor socket, Bytes hello);
  void send_answer(Descriptor socket, Bytes answer, int attached = -1);
  void fail(Fault);  // the next poll reports it, unless the link has already ended

  // Acts on whatever made the link due, which may destroy it. Returns the number of events.
  std::size_t serve();

 protected:
  bool is_open() const { return phase_ == Phase::open; }
  int socket() const { return socket_.get(); }
  LinkEvents& events() const { return events_; }
  void watch(std::uint32_t epoll_events);  // 0: none
  void on_ready(std::uint32_t epoll_events) final;

 private:
  enum class Phase : std::uint8_t { connecting, awaiting_answer, open, failing, ended, retiring, retired };
  struct Dial {
    ByteVector hello;
    PreambleReader reader{PreambleReader::Side::dialler};
  };

  // Takes what came with the answer. It may fail the link.
  virtual void on_answer(PreambleReader& /*answer*/) {}
  virtual std::size_t on_socket_ready(std::uint32_t epoll_events) = 0;  // while open
  // Once, just before an open link's socket is closed. An on_frame may be under way.
  virtual void on_closing() = 0;

  void try_hello();
  std::size_t read_answer();
  std::size_t take_answer(PreambleReader&);
  void end(Phase);

  Phase phase_ = Phase::connecting;
  std::uint32_t watched_ = 0;
  std::uint32_t ready_ = 0;
  Descriptor socket_;
  SocketWorker& worker_;
  LinkEvents& events_;
  std::unique_ptr<Dial> dial_;
  std::optional<Fault> fault_;
};

class SocketWorker : public TransportWorker {
 protected:
  explicit SocketWorker(Poller& poller) : poller_(poller) {}

  std::size_t link_count() const { return link_count_; }
  bool armed() const { return armed_; }
  bool any_due() const { return !due_.empty(); }
  void check_sockets() { poller_.wait(kAtOnce); }
  // Ends the armed state, and serves the links that were due.
  std::size_t serve_due() {
    armed_ = false;
    return due_.empty() ? 0 : serve_each_due();
  }
  bool arm_unless_due() { return armed_ = due_.empty(); }

 private:
  friend SocketLink;

  void make_due(SocketLink&);
  std::size_t serve_each_due();

  Poller& poller_;
  List<SocketLink> due_;
  std::size_t link_count_ = 0;
  bool armed_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail

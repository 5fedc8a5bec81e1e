// Accepts connections on listening sockets and reads their hellos, on a thread of its own.
#pragma once
#include <condition_variable>
#include <list>
#include <mutex>

#include "base/descriptor.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A connection whose hello has arrived.
class SocketRequest final : public ConnectRequest {
 public:
  SocketRequest(Descriptor socket, Bytes said, const SocketAddress& from, std::string from_text)
      : ConnectRequest(said, from, std::move(from_text)), socket_(std::move(socket)) {}

  void reject(Bytes rejection) override;

  // The socket of a request that an AcceptThread made.
  static Descriptor socket_of(ConnectRequest& it) {
    return std::move(static_cast<SocketRequest&>(it).socket_);
  }

 private:
  Descriptor socket_;
};

// A socket that listens, and what to do with its peers.
struct ListeningSocket {
  Descriptor socket;
  std::string name;       // for the log, with the scheme
  SocketAddress address;  // with the real port; empty for shm://NAME
  bool on_network = false;
  Function<void(Descriptor, Bytes hello, const SocketAddress& peer)> on_hello;
};

// Throws the Error for a failed socket(), bind() or listen().
[[noreturn]] void throw_listen_error(const std::string& name, int error);

// Safe from any thread. It outlives the Acceptors it makes.
class AcceptThread : Immovable {
 public:
  AcceptThread(const TransportContext&, std::string thread_name);
  ~AcceptThread();

  std::unique_ptr<Acceptor> open(ListeningSocket);  // starts the thread on first use; throws Error

 private:
  class OpenSocket;
  class Newcomer;
  class SocketAcceptor;

  void close(OpenSocket&);
  // The rest runs on the thread.
  std::optional<TimePoint> step();
  OpenSocket* closing_socket();
  void remove(OpenSocket&);
  TimePoint serve(OpenSocket&, TimePoint now);
  void accept_batch(OpenSocket&, TimePoint now);
  void pause(OpenSocket&, TimePoint now, int error);
  static bool is_worth_a_line(std::string_view received);
  bool hear(Newcomer&);
  void dismiss_oldest(std::string_view why);
  void report(const Newcomer&, std::string_view why);

  TransportContext context_;
  std::string thread_name_;
  Duration patience_;
  std::size_t max_newcomers_;
  std::unique_ptr<Poller> poller_;
  std::list<Newcomer> newcomers_;  // oldest first

  std::mutex mutex_;  // guards what follows
  std::condition_variable socket_removed_;
  std::list<OpenSocket> listening_;
  bool stopping_ = false;
  std::unique_ptr<Thread> thread_;
};

}  // namespace verbline::VERBLINE_ABI::detail

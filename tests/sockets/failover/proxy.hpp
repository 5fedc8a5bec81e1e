#pragma once
#include <list>
#include <thread>

#include "tests/support/raw_socket.hpp"

namespace verbline::test {

// A TCP proxy for light traffic, which gives each connection to the next of its servers that takes it.
// Destroying it closes every connection.
class Proxy {
 public:
  Proxy(const std::string& address, std::vector<std::string> servers)
      : door_(RawSocket::listen(address)), servers_(std::move(servers)) {}

 private:
  using Relay = std::pair<RawSocket, RawSocket>;

  void run(const std::stop_token& stop) {
    std::list<Relay> relays;
    while (!stop.stop_requested()) {
      if (becomes_readable(door_.fd(), std::chrono::milliseconds(1))) take(door_.accept(), relays);
      relays.remove_if(
          [](const Relay& ends) { return !pass(ends.first, ends.second) || !pass(ends.second, ends.first); });
    }
  }

  void take(RawSocket client, std::list<Relay>& relays) {
    for (std::size_t tried = 0; tried < servers_.size(); ++tried) try {
        RawSocket server = RawSocket::dial(servers_[turn_++ % servers_.size()]);
        return void(relays.emplace_back(std::move(client), std::move(server)));
      } catch (const std::system_error&) {  // that server is down
      }
  }

  // False once `from` has closed.
  static bool pass(const RawSocket& from, const RawSocket& to) {
    if (!becomes_readable(from.fd(), {})) return true;
    const std::string bytes = from.receive();
    to.send(bytes);
    return !bytes.empty();
  }

  RawSocket door_;
  std::vector<std::string> servers_;
  std::size_t turn_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace verbline::test

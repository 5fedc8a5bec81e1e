// Receives the numbered messages of one verbline-send, and checks that each comes once and in order.
#include <iostream>
#include <verbline/verbline.hpp>

#include "tick.hpp"

using namespace std::chrono_literals;

int main(int argc, char** argv) try {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: verbline-recv ADDRESS\n"
                 "ADDRESS is HOST:PORT, rdma://HOST:PORT, tcp://HOST:PORT or shm://NAME\n";
    return 2;
  }
  verbline::Runtime runtime;
  auto mailbox = runtime.mailbox<Tick>("ticks");
  const auto listener = runtime.listen(argv[1]);
  std::cout << "listening on " << listener.address() << std::endl;

  auto tick = mailbox.receive();
  const verbline::Endpoint sender = tick.sender();
  for (std::uint64_t expected = 1;; ++expected) {
    if (tick->number != expected) throw std::runtime_error("expected message " + std::to_string(expected));
    if (tick->number == tick->total) break;
    // A mailbox has many senders, so it stays open when one is lost: ask the endpoint.
    while (!(tick = mailbox.receive(1s))) {
      if (const auto error = sender.error()) throw verbline::Error(*error);
    }
  }
  std::cout << "received " << tick->total << " messages from " << sender.peer_address()
            << ", once and in order, through " << sender.stats().recoveries << " broken links\n";
} catch (const std::exception& error) {
  std::cerr << "verbline-recv: " << error.what() << '\n';
  return 1;
}

#include <iostream>
#include <verbline/verbline.hpp>

int main(int argc, char** argv) try {
  const std::string role = argc == 3 ? argv[1] : "";
  verbline::Runtime runtime;
  if (role == "listen") {
    auto mailbox = runtime.mailbox<std::string>("greetings");
    auto listener = runtime.listen(argv[2]);
    auto message = mailbox.receive();
    std::cout << *message << " from " << message.sender().peer_address() << '\n';
  } else if (role == "send") {
    auto outbox = runtime.connect(argv[2]).outbox<std::string>("greetings");
    outbox.send("hello");
    outbox.flush();  // returns once the mailbox has it
  } else {
    throw std::invalid_argument("usage: verbline-hello listen|send HOST:PORT");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

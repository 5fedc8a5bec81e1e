// Prints the metrics of a runtime that has carried traffic to mailboxes and handlers with hostile names.
#include <iostream>

#include "verbline/verbline.hpp"

int main() {
  using namespace std::literals;
  const std::vector<std::string> names{"plain",        "quote\"} 1\nforged_total 1",
                                       "back\\",       "two\nlines",
                                       "nul\0nul"s,    "invalid \xff",
                                       "invalid \xfe", "invalid \\xff",
                                       "größe",        std::string(255, '"')};
  verbline::Runtime server;
  verbline::Runtime client;
  const auto listener = server.listen("tcp://127.0.0.1:0");
  const auto endpoint = client.connect(listener.address());

  std::vector<verbline::Mailbox<std::string>> mailboxes;
  std::vector<verbline::Registration> handlers;
  const auto send_to = [&](const std::string& name) {
    auto outbox = endpoint.outbox<std::string>(name);
    outbox.send(std::string(100'000, 'x'));
    outbox.flush(60s);
  };
  for (const std::string& name : names) {
    mailboxes.push_back(server.mailbox<std::string>(name));
    send_to(name);
    const std::string handler_name = "\n" + name.substr(1);
    handlers.push_back(server.on<std::string>(handler_name, [](const auto&) {}));
    send_to(handler_name);
  }
  endpoint.replace_link();
  send_to("plain");
  std::cout << server.metrics();
}

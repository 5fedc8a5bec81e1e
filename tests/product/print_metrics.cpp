// Prints the metrics of a runtime that has carried traffic to mailboxes, handlers and services with hostile
// names. The argument, if there is one, is the runtime's own name.
#include <iostream>

#include "verbline/verbline.hpp"

int main(int argc, char** argv) {
  using namespace std::literals;
  const std::vector<std::string> names{"plain",        "quote\"} 1\nforged_total 1",
                                       "back\\",       "two\nlines",
                                       "nul\0nul"s,    "invalid \xff",
                                       "invalid \xfe", "invalid \\xff",
                                       "größe",        std::string(255, '"')};
  verbline::Runtime server({.name = argc > 1 ? argv[1] : ""});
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
  const auto itself = server.connect(listener.address());
  const auto call = [&](const std::string& name) {
    handlers.push_back(server.serve<bool, void>(name, [](auto& succeed) {
      if (!*succeed) succeed.fail("as asked");
    }));
    const auto caller = itself.caller<bool, void>(name);
    try {
      for (const bool succeed : {true, true, false}) caller.call(succeed, 60s);
    } catch (const verbline::Error& error) {
      if (error.errc() != verbline::Errc::remote_error) throw;
    }
  };
  for (const std::string& name : names) {
    call("+" + name.substr(1));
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

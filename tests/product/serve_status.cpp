// A process for verbline-top to watch: serve_status open|guarded|silent, or serve_status forged FILE.
// Its own name, its peer's and its mailbox's all hold terminal escapes.
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "verbline/verbline.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const std::string escapes = "\033[31m\302\233\177\r\n";
  const char* secret = std::getenv("SECRET");
  verbline::Runtime runtime({.name = "watched" + escapes,
                             .secret = secret != nullptr ? secret : "",
                             .log = [](verbline::LogLevel level, std::string_view line) {
                               if (level >= verbline::LogLevel::warning) std::cout << line << std::endl;
                             }});
  verbline::Registration status;
  if (words.at(1) == "open") status = runtime.serve_status();
  if (words.at(1) == "guarded")
    status = runtime.serve_status([](const verbline::Endpoint&) { return false; });
  if (words.at(1) == "forged") {
    status = runtime.serve<bool, std::string>("verbline.status", [&](auto& /*request*/) {
      std::ifstream file(words.at(2));
      return std::string(std::istreambuf_iterator<char>(file), {});
    });
  }
  const auto unread = runtime.mailbox<int>("unread" + escapes);
  const auto listener = runtime.listen("tcp://127.0.0.1:0");

  verbline::Runtime client({.name = "größe" + escapes, .secret = secret != nullptr ? secret : ""});
  auto outbox = client.connect(listener.address()).outbox<int>("unread" + escapes);
  for (int number = 0; number < 7; ++number) outbox.send(number);
  outbox.flush();
  std::cout << "listening on " << listener.address() << std::endl;
  sleep(300);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

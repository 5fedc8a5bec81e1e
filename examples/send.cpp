// Sends numbered messages to verbline-recv and, as a drill, can break the link on the way.
#include <charconv>
#include <iostream>
#include <verbline/verbline.hpp>

#include "tick.hpp"

static bool parse(std::string_view text, std::uint64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end();
}

int main(int argc, char** argv) try {
  std::uint64_t count = 1'000'000;
  std::uint64_t breaks = 0;
  if (argc < 2 || argc > 4 || argv[1][0] == '-' || (argc > 2 && !parse(argv[2], count)) ||
      (argc > 3 && !parse(argv[3], breaks)) || breaks >= count) {
    std::cerr << "usage: verbline-send ADDRESS [COUNT [BREAKS]]\n"
                 "sends COUNT messages (1000000) and breaks the link BREAKS times (0, and below COUNT)\n";
    return 2;
  }
  verbline::Runtime runtime;
  const auto endpoint = runtime.connect(argv[1]);
  auto outbox = endpoint.outbox<Tick>("ticks");
  endpoint.wait_connected();

  const std::uint64_t between_breaks = count / (breaks + 1);
  for (std::uint64_t number = 1; number <= count; ++number) {
    outbox.send({number, count});  // waits while the receiver is behind, or the link is being replaced
    if (number % between_breaks == 0 && number / between_breaks <= breaks) endpoint.replace_link();
  }
  outbox.flush();
  std::cout << "sent " << outbox.confirmed() << " messages to " << endpoint.peer_address()
            << ", all confirmed; " << endpoint.stats().frames_replayed << " frames were replayed\n";
} catch (const std::exception& error) {
  std::cerr << "verbline-send: " << error.what() << '\n';
  return 1;
}

// verbline-training RANK ADDRESS_0 ADDRESS_1 BREAK_MS: 200 steps of gradient descent, averaged between two
// ranks. It prints a digest of the weights, and the recoveries. With BREAK_MS, rank 1 breaks the link that
// often.
#include <iostream>
#include <random>
#include <verbline/collectives.hpp>

int main(int argc, char** argv) try {
  using namespace std::chrono_literals;
  if (argc != 5) throw std::invalid_argument("it takes four arguments");
  const int rank = std::stoi(argv[1]);
  const std::vector<std::string> addresses{argv[2], argv[3]};
  const std::chrono::milliseconds period(std::stoi(argv[4]));
  verbline::Runtime runtime({.spin = 0s, .connect_timeout = 60s, .link_timeout = 15s});
  const verbline::Listener listener = runtime.listen(addresses.at(rank));
  verbline::Communicator ranks(runtime, "training", rank, addresses);
  ranks.barrier().wait(120s);
  const verbline::Endpoint peer = runtime.endpoints().at(0);
  verbline::Registration drill;
  if (rank == 1 && period != 0ms) {
    drill = runtime.every(period, [&] {
      if (peer.state() == verbline::State::connected) peer.replace_link();
    });
  }

  std::minstd_rand random(rank + 1);
  std::vector<float> weights(10'000);
  std::vector<float> gradients(weights.size());
  for (int step = 0; step < 200; ++step) {
    for (std::size_t at = 0; at < weights.size(); ++at)
      gradients[at] = weights[at] - static_cast<float>(random() % 1000) / 7;
    ranks.all_reduce(gradients, verbline::Reduction::average).wait(120s);
    for (std::size_t at = 0; at < weights.size(); ++at) weights[at] -= 0.01F * gradients[at];
  }
  const std::string_view bytes(reinterpret_cast<const char*>(weights.data()), weights.size() * sizeof(float));
  std::cout << std::hash<std::string_view>()(bytes) << ' ' << peer.stats().recoveries << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

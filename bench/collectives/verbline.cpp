// collective-times RANK ADDRESS...: one rank, with the default Config.
#include <verbline/collectives.hpp>

#include "bench/collectives/timing.hpp"

namespace {

struct Verbline {
  void barrier() { ranks.barrier().wait(); }
  void broadcast(std::span<float> all) { ranks.broadcast(all, 0).wait(); }
  void all_reduce(std::span<float> all) { ranks.all_reduce(all).wait(); }
  void all_gather(std::span<float> ours, std::span<float> all) {
    std::vector<verbline::Elements> parts;
    for (; !all.empty(); all = all.subspan(ours.size())) parts.emplace_back(all.first(ours.size()));
    ranks.all_gather(ours, parts).wait();
  }

  verbline::Communicator ranks;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: collective-times RANK ADDRESS...");
  const int rank = std::stoi(argv[1]);
  const std::vector<std::string> addresses(argv + 2, argv + argc);
  verbline::Runtime runtime;
  const verbline::Listener listener = runtime.listen(addresses.at(rank));
  Verbline library{{runtime, "bench", rank, addresses}};
  bench::time_collectives(library, rank, library.ranks.size());
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

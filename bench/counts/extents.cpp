// One transfer of scattered 8-byte extents between two runtimes that one thread drives in turn.
#include <fmt/core.h>
#include <sys/resource.h>
#include <valgrind/callgrind.h>

#include <cstdio>
#include <stdexcept>

#include "bench/counts/patience.hpp"
#include "bench/program/pages.hpp"

namespace {

long peak_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

void measure(const std::string& address, std::size_t count, bool writes) {
  verbline::Runtime owner(bench::patient_config());
  verbline::Runtime mover(bench::patient_config());
  const auto poll_until = [&](auto done) {
    while (!done()) {
      mover.poll();
      owner.poll();
    }
  };
  verbline::Endpoint accepted;
  const auto watch =
      owner.on_state_change([&](const verbline::Endpoint& peer, verbline::State) { accepted = peer; });
  const verbline::Listener listener = owner.listen(address);
  const verbline::Endpoint endpoint = mover.connect(listener.address());
  poll_until([&] { return accepted.id() != 0 || endpoint.error(); });

  const bench::Layout layout{count, 8, 1};
  const std::vector<verbline::Extent> extents = layout.extents();
  const verbline::Buffer theirs = bench::noisy_pages(owner, layout);
  const verbline::Buffer ours = bench::noisy_pages(mover, layout);
  const verbline::Share share = accepted.share(theirs, verbline::Permit::read_write);
  const auto move = [&](std::span<const verbline::Extent> some) {
    const verbline::Transfer transfer =
        writes ? endpoint.write(ours, share.remote(), some) : endpoint.read(ours, share.remote(), some);
    poll_until([&] { return transfer.done(); });
    transfer.wait();
  };
  move(std::span(extents).first(1));
  const long before = peak_bytes();
  CALLGRIND_ZERO_STATS;
  move(extents);
  CALLGRIND_DUMP_STATS;
  fmt::print("{{\"peak_bytes\":{}}}\n", peak_bytes() - before);
  if (bench::inspect(mover, writes ? theirs : ours, layout, writes).wrong_pages != 0)
    throw std::runtime_error("an extent is wrong");
  endpoint.close();
  poll_until([&] {
    return accepted.state() >= verbline::State::closed && endpoint.state() >= verbline::State::closed;
  });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: extent-pump LISTEN_ADDRESS COUNT read|write");
  measure(argv[1], std::stoull(argv[2]), argv[3] == std::string_view("write"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "extent-pump: %s\n", error.what());
  return 1;
}

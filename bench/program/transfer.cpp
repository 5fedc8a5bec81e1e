// Scattered pages, read or written one transfer at a time.
#include <fmt/core.h>

#include "bench/program/client.hpp"
#include "bench/program/pages.hpp"

namespace bench {
namespace {

struct Pace {
  std::uint64_t rounds = 0;
  Seconds elapsed{};
  Histogram each_round;

  double per_second(std::size_t each) const { return static_cast<double>(rounds * each) / elapsed.count(); }
};

// At least once.
template <class Work>
Pace repeat_for(double seconds, Work work) {
  Progress progress("transfers");
  Pace pace;
  const auto start = Clock::now();
  do {
    work();
    const Seconds before = std::exchange(pace.elapsed, Clock::now() - start);
    pace.each_round.add(from_seconds((pace.elapsed - before).count()));
    ++pace.rounds;
    progress.show(pace.elapsed.count() / seconds, pace.rounds);
  } while (pace.elapsed.count() < seconds);
  return pace;
}

// What one core does with the same pages, which no transfer on one host can beat by much.
Pace copy_locally(verbline::Runtime& runtime, const verbline::Buffer& from, const Layout& layout,
                  double seconds) {
  const verbline::Buffer into = noisy_pages(runtime, layout);
  const std::vector<verbline::Extent> extents = layout.extents();
  return repeat_for(seconds, [&] {
    for (const auto& [local, remote, size] : extents)
      std::memcpy(into.data() + local, from.data() + remote, size);
  });
}

}  // namespace

Report measure_transfer(const Options& options) {
  constexpr std::size_t kWarmUpBytes = 4 << 20;  // a whole transfer takes seconds on a software device
  Client client(options);
  client.open(Work::count);
  const verbline::Endpoint& server = client.endpoint();
  const Layout layout{options.pages, options.size, 1, options.registered};
  const auto remote = server.caller<Layout, verbline::RemoteMemory>(kShareService).call(layout, kPatience);
  const verbline::Buffer local = noisy_pages(client.runtime(), layout);
  const auto inspect_destination = [&] {
    return options.write ? server.caller<Layout, Inspection>(kInspectService).call(layout, kPatience)
                         : inspect(client.runtime(), local, layout, false);
  };
  const auto move = [&](std::span<const verbline::Extent> extents) {
    (options.write ? server.write(local, remote, extents) : server.read(local, remote, extents))
        .wait(kPatience);
  };

  // Other pairs of pages, so that only the measured transfers can leave the right bytes.
  std::vector<verbline::Extent> extents = Layout{layout.pages, layout.page_bytes, 2}.extents();
  const std::size_t slice = std::clamp<std::size_t>(kWarmUpBytes / layout.page_bytes, 1, extents.size());
  std::size_t next = 0;
  repeat_for(options.warmup_seconds, [&] {
    move(std::span(extents).subspan(next, std::min(slice, extents.size() - next)));
    next = next + slice < extents.size() ? next + slice : 0;
  });
  const Inspection before = inspect_destination();
  extents = layout.extents();
  const Pace pace = repeat_for(options.seconds, [&] { move(extents); });
  const Inspection after = inspect_destination();
  if (after.wrong_pages != 0) throw std::runtime_error(fmt::format("{} pages are wrong", after.wrong_pages));

  Report report = client.report("transfer");
  report.add_text("direction", "direction", options.write ? "write" : "read");
  report.add_count("pages", "pages", layout.pages);
  report.add_count("size", "page bytes", layout.page_bytes);
  report.add_count("transfers", "transfers", pace.rounds);
  report.add_count("copied_bytes", "bytes copied through frames", after.copied_bytes - before.copied_bytes);
  report.add_rate("pages_per_second", "page rate", pace.per_second(layout.pages), "");
  report.add_rate("bytes_per_second", "bandwidth", pace.per_second(layout.bytes()), "B");
  report.add_quantiles("round_trip", "one transfer", pace.each_round);
  if (server.peer_address().starts_with("shm://")) {
    const Pace copies = copy_locally(client.runtime(), local, layout, std::min(options.seconds, 1.0));
    report.add_rate("memcpy_bytes_per_second", "memcpy of the same pages", copies.per_second(layout.bytes()),
                    "B");
  }
  return report;
}

}  // namespace bench

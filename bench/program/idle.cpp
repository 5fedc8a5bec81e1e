// The CPU time that connected but silent endpoints cost on each side.
#include "bench/program/client.hpp"

namespace bench {

Report measure_idle(const Options& options) {
  Client client(options);
  client.open(Work::count);
  const auto endpoints = [&] { return options.endpoints; };
  client.work_for(options.warmup_seconds, "idle endpoints", endpoints);

  const Tally before = client.tally(0);
  const Nanoseconds cpu_before = cpu_time();
  client.work_for(options.seconds, "idle endpoints", endpoints);
  const Seconds client_cpu = cpu_time() - cpu_before;
  const Tally after = client.tally(0);
  const Seconds server_cpu = Nanoseconds(after.cpu_ns - before.cpu_ns);
  const Seconds elapsed = Nanoseconds(after.clock_ns - before.clock_ns);
  for (std::size_t index = 0; index < options.endpoints; ++index) {
    if (const auto error = client.endpoint(index).error()) throw verbline::Error(*error);
  }

  Report report = client.report("idle");
  report.add_number("seconds", "time", elapsed.count(), " s");
  report.add_number("client_cpu_percent", "client CPU", 100 * client_cpu / elapsed, "% of a core");
  report.add_number("server_cpu_percent", "server CPU", 100 * server_cpu / elapsed, "% of a core");
  return report;
}

}  // namespace bench

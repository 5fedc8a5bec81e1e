#include "bench/pipes/harness.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

namespace bench::pipes {

void say_listening() { fmt::print(stderr, "listening\n"); }

void print_rate(const char* name, double amount, Seconds elapsed) {
  fmt::print("{{\"{}_per_second\":{}}}\n", name, amount / elapsed.count());
}

void print_round_trips(const Histogram& groups) {
  fmt::print("{{\"messages_per_second\":{},\"round_trip_p50_us\":{}}}\n", 1 / groups.mean().count(),
             groups.quantile(0.5).count() * 1e6);
}

int run_program(int argc, char** argv, const char* description, const Ways& ways) noexcept try {
  Options options;
  std::string role;
  std::string way = ways.begin()->first;
  CLI::App app(description);
  app.add_option("ROLE", role)->required()->check(CLI::IsMember({"serve", "run"}));
  app.add_option("ADDRESS", options.address, "tcp://IPV4:PORT or shm://NAME")->required();
  app.add_option("--way", way)->check(CLI::IsMember(ways))->capture_default_str();
  app.add_option("--size", options.size, "Of a message, a multiple of 8")->check(CLI::Range(16, 64 << 20));
  app.add_flag("--one-way", options.one_way, "Time a stream of messages instead of round trips");
  app.add_flag("--read-all", options.reads_all, "A receiver that copies nothing reads every cache line");
  app.add_option("--in-flight", options.in_flight, "Round trips at once")->check(CLI::Range(1, 1024));
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  app.add_option("--warmup", options.warmup_seconds)->check(CLI::NonNegativeNumber);
  CLI11_PARSE(app, argc, argv);
  if (options.size % sizeof(Stamp) != 0) throw std::invalid_argument("--size must be a multiple of 8");
  options.serves = role == "serve";
  ways.at(way)(options);
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 1;
}

}  // namespace bench::pipes

// verbline-sim: runs seeds, and reports the runtime's probes that none of them reached.
#include <malloc.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <iostream>

#include "tests/sim/machine/probes.hpp"
#include "tests/sim/swarm/heap.hpp"
#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {
namespace {

constexpr std::string_view kUsage =
    "usage: verbline-sim run COUNT [FIRST]    run COUNT seeds, from FIRST (default 1)\n"
    "       verbline-sim cover COUNT [FIRST]  the same, and fail unless every probe was reached\n"
    "       verbline-sim trace SEED           replay one seed, printing every step\n";

constexpr std::uint64_t kReplayEvery = 20;
constexpr unsigned kSecondsForOneSeed = 120;

std::array<char, 128> last_words{};  // ready for a signal handler

void name_the_seed(int signal) {
  (void)!write(STDERR_FILENO, last_words.data(), std::strlen(last_words.data()));
  _exit(128 + signal);
}

RunSummary run_once(std::uint64_t seed, bool tracing) {
  (void)std::snprintf(
      last_words.data(), last_words.size(), "%s",
      fmt::format("seed {} failed; replay it with: verbline-sim trace {}\n", seed, seed).c_str());
  alarm(kSecondsForOneSeed);
  const RunSummary summary = Swarm(seed, tracing).run();
  forget_nonces();
  return summary;
}

// A first run may leave blocks behind in lazily made statics, so only a second one proves a leak.
RunSummary run_seed(std::uint64_t seed) {
  const std::size_t before = live_heap_blocks();
  const RunSummary summary = run_once(seed, false);
  const std::size_t between = live_heap_blocks();
  if (between == before && seed % kReplayEvery != 0) return summary;
  require(run_once(seed, false).trace_hash == summary.trace_hash, "the seed did not replay the same run");
  require(live_heap_blocks() == between, live_heap_blocks() - between, " heap blocks leaked");
  return summary;
}

// Returns whether every probe was reached.
bool run_seeds(std::uint64_t count, std::uint64_t first) {
  RunSummary total;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const RunSummary run = run_seed(seed);
    total.events += run.events;
    total.messages += run.messages;
    total.calls += run.calls;
    total.group_calls += run.group_calls;
    total.published += run.published;
    total.recoveries += run.recoveries;
    total.reads += run.reads;
  }
  std::cout << count << " seeds passed: " << total.messages << " messages, " << total.calls << " calls, "
            << total.group_calls << " calls through groups, " << total.published << " messages of topics, "
            << total.recoveries << " recoveries, " << total.reads << " READs, " << total.events
            << " events\n";
  std::size_t reached = 0;
  const auto probes = probe_counts();
  for (const auto& [name, hits] : probes) {
    reached += hits > 0 ? 1 : 0;
    std::cout << "  " << (hits > 0 ? std::to_string(hits) : "NEVER") << '\t' << name << '\n';
  }
  std::cout << reached << " of " << probes.size() << " probes reached\n";
  return reached == probes.size();
}

std::optional<std::uint64_t> number(std::string_view word) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  return error == std::errc() && end == word.end() ? std::optional(value) : std::nullopt;
}

int run_command(const std::vector<std::string_view>& words) {
  const auto amount = words.size() == 2 || words.size() == 3 ? number(words[1]) : std::nullopt;
  const auto first = words.size() == 3 ? number(words[2]) : 1;
  if (amount && words.size() == 2 && words[0] == "trace") {
    (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::cout << "trace hash " << run_once(*amount, true).trace_hash << '\n';
    return 0;
  }
  if (amount && first && (words[0] == "run" || words[0] == "cover")) {
    return run_seeds(*amount, *first) || words[0] == "run" ? 0 : 1;
  }
  std::cerr << kUsage;
  return 2;
}

}  // namespace
}  // namespace verbline::sim

int main(int argc, char** argv) {
  // Keeps freed memory in the process: fresh pages would cost more than the simulation.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  for (const int signal : {SIGABRT, SIGALRM}) (void)std::signal(signal, verbline::sim::name_the_seed);
#ifndef VERBLINE_SIM_SANITIZED
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE}) (void)std::signal(signal, verbline::sim::name_the_seed);
#endif
  return verbline::sim::run_command({argv + 1, argv + argc});
}

// The commands of verbline-bench. Each throws when it fails, or finds a message lost, damaged or out of
// order.
#pragma once
#include <cstddef>
#include <cstdint>
#include <string>

#include "bench/program/messages.hpp"
#include "bench/program/report.hpp"
#include "verbline/verbline.hpp"

namespace bench {

// main.cpp describes each.
struct Options {
  std::string address;
  verbline::Config config{.threads = 0};
  bool once = false;
  bool busy_poll = false;
  std::size_t size = 32;
  double seconds = 3;
  double warmup_seconds = 0.2;
  unsigned mailboxes = 1;
  unsigned endpoints = 1;
  unsigned idle_endpoints = 0;
  unsigned senders = 1;
  std::size_t window_bytes = 0;  // 0 lets the window grow
  std::size_t outbox_bytes = verbline::OutboxOptions{}.max_bytes;
  double load = 0;
  unsigned in_flight = 64;
  unsigned breaks = 100;
  Style style = Style::checked;
  std::size_t bulk_size = 0;
  std::size_t pages = 4096;
  bool write = false;
  bool registered = false;
  bool blocking = false;
  bool group = false;
};

inline bool has_progress_threads(const verbline::Config& config) {
  return config.threads > 0 || !config.cores.empty();
}

void serve(const Options&);
Report measure_rate(const Options&);
Report measure_latency(const Options&);
Report measure_calls(const Options&);
Report measure_recovery(const Options&);
Report measure_idle(const Options&);
Report measure_transfer(const Options&);

}  // namespace bench

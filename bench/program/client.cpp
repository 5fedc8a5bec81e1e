#include "bench/program/client.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "bench/program/messages.hpp"

namespace bench {

Client::Client(const Options& options)
    : options_(options), threaded_(has_progress_threads(options.config)), runtime_(options.config) {
  connect(options.endpoints + options.idle_endpoints);
  tally_ = endpoint().caller<std::uint64_t, Tally>(kTallyService);
}

// In waves, so that connect_timeout bounds one wave and not thousands of endpoints together.
void Client::connect(std::size_t count) {
  constexpr std::size_t kWave = 64;
  Progress progress("endpoints");
  for (std::size_t connected = 0; connected < count; ++connected) {
    while (endpoints_.size() < std::min(count, connected == 0 ? 1 : connected + kWave)) {
      endpoints_.push_back(runtime_.connect(options_.address));
    }
    progress.show(static_cast<double>(connected) / static_cast<double>(count), connected);
    endpoints_[connected].wait_connected();
  }
}

Opened Client::open(Work work, const std::string& bare_host) {
  const Plan plan{.work = work,
                  .size = options_.size,
                  .mailboxes = options_.mailboxes,
                  .lanes = options_.mailboxes * options_.endpoints,
                  .window_bytes = options_.window_bytes,
                  .bare_host = bare_host,
                  .style = options_.style,
                  .bulk_size = options_.bulk_size};
  const Opened opened = endpoint().caller<Plan, Opened>(kOpenService).call(plan, kPatience);
  run_ = opened.run;
  return opened;
}

Tally Client::tally(std::uint64_t messages) {
  const auto deadline = Clock::now() + kPatience;
  for (;;) {
    const Tally tally = tally_.call(run_, kPatience);
    require_none_wrong(tally.wrong);
    if (tally.received == messages) return tally;
    if (tally.received > messages || Clock::now() > deadline) {
      throw std::runtime_error(
          fmt::format("{} messages were sent, but {} arrived", messages, tally.received));
    }
  }
}

Report Client::report(std::string_view command) const {
  const verbline::Config& config = options_.config;
  Report report;
  report.add_text("command", "command", std::string(command));
  report.add_text("peer", "peer", endpoint().peer_address());
  report.add_count("threads", "progress threads",
                   config.cores.empty() ? config.threads : config.cores.size());
  if (endpoints_.size() > 1) report.add_count("endpoints", "endpoints", endpoints_.size());
  if (options_.mailboxes > 1) report.add_count("mailboxes", "mailboxes", options_.mailboxes);
  if (command != "idle" && command != "transfer") {
    report.add_count("size", "message bytes", options_.size);
    report.add_text("type", "message type", std::string(type_name(options_.size, options_.style)));
  }
  return report;
}

void Client::work(Nanoseconds wait) {
  if (threaded_) {
    std::this_thread::sleep_for(wait);
  } else {
    runtime_.poll(options_.busy_poll ? Nanoseconds() : wait);
  }
}

void Client::require_alive() const {
  if (const auto error = endpoint().error()) throw verbline::Error(*error);
}

void Client::work_until(const std::function<bool()>& done) {
  const auto deadline = Clock::now() + kPatience;
  while (!done()) {
    require_alive();
    if (Clock::now() > deadline) throw std::runtime_error("the server has stopped answering");
    work(std::chrono::milliseconds(1));
  }
}

void Client::work_for(double seconds, std::string_view unit, const std::function<std::uint64_t()>& count) {
  constexpr int kPollsPerLook = 32;  // keeps the clock out of most round trips
  constexpr Nanoseconds kLongestWait = std::chrono::milliseconds(200);
  Progress progress(unit);
  const auto start = Clock::now();
  const auto end = start + from_seconds(seconds);
  for (auto now = start; now < end; now = Clock::now()) {
    require_alive();
    progress.show(Seconds(now - start).count() / seconds, count());
    const Nanoseconds wait = std::min<Nanoseconds>(end - now, kLongestWait);
    if (threaded_) {
      std::this_thread::sleep_for(wait);
    } else if (options_.busy_poll) {
      for (int polls = 0; polls < kPollsPerLook * kPollsPerLook; ++polls) runtime_.poll();
    } else {
      for (int polls = 0; polls < kPollsPerLook && runtime_.poll(wait) > 0;) ++polls;
    }
  }
}

void require_none_wrong(std::uint64_t wrong) {
  if (wrong > 0) throw std::runtime_error(fmt::format("{} messages were damaged or out of order", wrong));
}

}  // namespace bench

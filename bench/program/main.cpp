// verbline-bench: the command line.
#include <fmt/core.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "bench/program/commands.hpp"
#include "bench/program/control.hpp"
#include "bench/program/messages.hpp"
#include "bench/program/pages.hpp"

namespace bench {
namespace {

constexpr int kUsageError = 2;
constexpr unsigned kMaxEndpoints = 16'000;

// Unlike CLI::Range, it refuses "nan", and names both limits in plain figures.
CLI::Validator between(double least, double most) {
  const auto check = [least, most](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    if (!text.empty() && *end == '\0' && value >= least && value <= most) return std::string();
    return fmt::format("'{}' is not a number from {} to {}", text, least, most);
  };
  return {check, ""};
}

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.footer("Start `serve` first, then run one of the others with the address that it prints.");
    add_command("serve", "Answer the other commands until interrupted", nullptr)
        .add_flag("--once", options_.once, "Exit when the first client has finished");
    add_rate();
    CLI::App& latency = add_command("latency", "Round-trip time", measure_latency);
    add_timed_traffic(latency);
    add(latency, "--load", options_.load, 0, 1e9,
        "Messages a second, each timed from when it was due; 0: one round trip at a time");
    add_bytes(latency, "--beside", options_.bulk_size, kMaxEagerBytes + 1, kMaxBytes,
              "Of large messages that stream on the same endpoint meanwhile");
    CLI::App& call = add_command("call", "Request/reply calls a second", measure_calls);
    add_timed_traffic(call);
    add(call, "--in-flight", options_.in_flight, 1, 65536, "Calls at once");
    call.add_flag("--blocking", options_.blocking, "Time one blocking call after another")
        ->excludes("--in-flight");
    call.add_flag("--group", options_.group, "Call through a group whose one member is the server");
    CLI::App& recovery =
        add_command("recovery", "The gap in delivery across a broken link, beside a bare rdma_cm reconnect",
                    measure_recovery);
    add_bytes(recovery, "--size", options_.size, kMinBytes, kMaxBytes, "Of a message");
    add(recovery, "--breaks", options_.breaks, 1, 1e6, "Links to break");
    CLI::App& idle = add_command("idle", "CPU time of silent endpoints; a heartbeat takes 5 s", measure_idle);
    add_durations(idle);
    add(idle, "--endpoints", options_.endpoints, 1, kMaxEndpoints, "Endpoints to connect");
    add_transfer();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      if (measure_ == measure_transfer) options_.size = page_bytes_;
      check_together();
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? EXIT_SUCCESS : kUsageError;
    }
    if (measure_ == nullptr) {
      serve(options_);
    } else {
      const Report report = measure_(options_);
      fmt::print("{}", json_ ? report.json() : report.table());
    }
    return EXIT_SUCCESS;
  }

 private:
  using Measure = Report (*)(const Options&);

  template <class T>
  static void add(CLI::App& command, const char* name, T& value, double least, double most,
                  const char* help) {
    command.add_option(name, value, help)->check(between(least, most))->capture_default_str()->type_name("N");
  }

  static void add_bytes(CLI::App& command, const char* name, std::size_t& value, std::size_t least,
                        std::size_t most, const char* help) {
    command.add_option(name, value, std::string(help) + "; K and M stand for KiB and MiB")
        ->transform(CLI::AsSizeValue(false).description(""))
        ->check(between(static_cast<double>(least), static_cast<double>(most)))
        ->capture_default_str()
        ->type_name("BYTES");
  }

  CLI::App& add_command(const char* name, const char* help, Measure measure) {
    CLI::App& command = *app_.add_subcommand(name, help);
    command.callback([this, measure] { measure_ = measure; });
    command
        .add_option("ADDRESS", options_.address, "HOST:PORT, rdma://HOST:PORT, tcp://HOST:PORT or shm://NAME")
        ->required();
    if (measure != nullptr) command.add_flag("--json", json_, "Print JSON in place of the table");
    verbline::Config& config = options_.config;
    add(command, "--threads", config.threads, 0, 256, "Progress threads; 0: the main thread polls");
    command.add_option("--secret", config.secret, "Encrypts the traffic; it shows in the list of processes");
    command.add_option("--cores", config.cores, "One pinned progress thread on each, as in 2,3")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->excludes("--threads");
    const auto set_spin = [&config](const std::string& text) {
      config.spin = text == "forever" ? verbline::forever : from_seconds(std::stod(text) / 1e6);
    };
    command
        .add_option_function<std::string>("--spin", set_spin,
                                          "Microseconds of polling before sleep, or 'forever'")
        ->check((between(0, 1e9) | CLI::IsMember({"forever"})).description(""))
        ->type_name("US");
    command.add_flag("--busy-poll", options_.busy_poll,
                     "With --threads 0, call poll() without a wait, as the peers' benchmarks do");
    command.add_flag("!--no-remote-read", config.remote_read, "Send large messages in frames, not by READ");
    add(command, "--max-rails", config.max_rails, 1, 8, "RDMA links that share transfers and large messages");
    return command;
  }

  void add_durations(CLI::App& command) {
    add(command, "--seconds", options_.seconds, 0.001, 86400, "How long to measure");
    add(command, "--warmup", options_.warmup_seconds, 0, 3600, "Seconds before that");
  }

  void add_timed_traffic(CLI::App& command) {
    add_bytes(command, "--size", options_.size, kMinBytes, kMaxBytes, "Of a message");
    add_durations(command);
    add_bytes(command, "--window", options_.window_bytes, 1 << 10, 64 << 20,
              "MailboxOptions::window_bytes; if it is left out, the window grows");
    add(command, "--idle-endpoints", options_.idle_endpoints, 0, kMaxEndpoints, "Further, silent endpoints");
    const auto add_style = [&](const char* name, Style style, const char* help) {
      return command.add_flag_callback(
          name, [this, style] { options_.style = style; }, help);
    };
    add_style("--headers-only", Style::headers_only,
              "Read only a message's number, and echo from the server's own memory")
        ->excludes(add_style("--mixed", Style::mixed,
                             "Sizes vary up to --size, are read all through, and come in uneven bursts"));
  }

  void add_rate() {
    CLI::App& rate = add_command("rate", "One-way messages a second, counted by the receiver", measure_rate);
    add_timed_traffic(rate);
    add_bytes(rate, "--outbox", options_.outbox_bytes, 1 << 10, 1 << 30, "OutboxOptions::max_bytes");
    add(rate, "--mailboxes", options_.mailboxes, 1, kMaxMailboxes, "Mailboxes; messages go to each in turn");
    add(rate, "--endpoints", options_.endpoints, 1, kMaxEndpoints,
        "Endpoints; messages go over each in turn");
    add(rate, "--senders", options_.senders, 1, 256, "Application threads that share the outboxes out");
  }

  void add_transfer() {
    CLI::App& transfer = add_command("transfer", "Bytes a second of paged transfers", measure_transfer);
    add_bytes(transfer, "--size", page_bytes_, kMinBytes, kMaxBytes, "Of a page");
    add(transfer, "--pages", options_.pages, 1, kMaxPages,
        "In each transfer, scattered over the peer's memory");
    transfer.add_flag("--write", options_.write, "Write them instead of reading");
    transfer.add_flag("--registered", options_.registered, "Take both memories from register_memory");
    add_durations(transfer);
  }

  void check_together() const {
    if (measure_ == measure_transfer && !Layout{options_.pages, options_.size}.within_limits()) {
      throw CLI::ValidationError(
          fmt::format("--pages times --size must be at most {} MiB", kMaxPagedBytes >> 20));
    }
    const std::size_t outboxes = std::size_t{options_.endpoints} * options_.mailboxes;
    if (outboxes > kMaxLanes) {
      throw CLI::ValidationError(fmt::format("--endpoints times --mailboxes must be at most {}", kMaxLanes));
    }
    if (options_.endpoints + options_.idle_endpoints > kMaxEndpoints) {
      throw CLI::ValidationError(
          fmt::format("--endpoints plus --idle-endpoints must be at most {}", kMaxEndpoints));
    }
    if (options_.senders > outboxes) {
      throw CLI::ValidationError(
          "--senders must be at most --endpoints times --mailboxes: each needs an outbox");
    }
    if (options_.senders > 1 && !has_progress_threads(options_.config)) {
      throw CLI::ValidationError(
          "--senders needs --threads or --cores: without them one thread drives the runtime");
    }
  }

  CLI::App app_{"Measures verbline between two processes.", "verbline-bench"};
  Options options_;
  std::size_t page_bytes_ = 16 << 10;
  Measure measure_ = nullptr;
  bool json_ = false;
};

// Thousands of endpoints need more descriptors than the usual soft limit.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::raise_descriptor_limit();
    return bench::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "verbline-bench: %s\n", error.what());
    return EXIT_FAILURE;
  }
}

// Drives the public API for the scripts one folder up, and tells them what it sees. It exits with 1 if a
// message is wrong; whether an endpoint ended as it should is for the script to judge.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "crowd.hpp"
#include "exchange.hpp"
#include "pages.hpp"
#include "replicas.hpp"

namespace {

struct Options {
  std::string role;
  std::string address;
  std::string status_path;
  std::vector<std::string> steps;
  std::vector<std::string> others;
  std::string ledger;
  verbline::test::Life life = 0;
  bool sealed = false;
  traffic::Plan plan;
  verbline::Config config;
};

void declare(CLI::App& app, Options& options) {
  app.option_defaults()->take_last();
  app.add_option("role", options.role, "listen, dial, hub, crowd, owner, mover, replica or balancer")
      ->required();
  app.add_option("address", options.address)->required();
  app.add_option("--status", options.status_path, "File that is kept up to date with counters")->required();
  app.add_option("--steps", options.steps, "What a crowd does: `burst`, or endpoints to add")->take_all();
  app.add_option("--others", options.others, "The further members of a balancer's group")->take_all();
  app.add_option("--ledger", options.ledger, "File in which replicas count the calls that they run");
  app.add_option("--life", options.life, "A replica's number");
  app.add_flag("--sealed", options.sealed, "Make the pages of an owner or mover PROT_NONE once pinned");

  traffic::Plan& plan = options.plan;
  for (std::size_t lane = 0; lane < traffic::kLanes; ++lane) {
    app.add_option(std::string("--") + traffic::kLaneNames[lane], plan.quota[lane], "How many to send");
  }
  app.add_option("--largest", plan.largest, "Bytes of the largest bulk message");
  app.add_option("--backlog", plan.backlog, "Unconfirmed bytes of each outbox");
  app.add_option("--peers", plan.peers, "How many peers a listener serves before it ends");
  app.add_flag("--hold-text", plan.hold_text, "Leave the text mailbox unread until SIGUSR1");
  app.add_flag("--block", plan.block, "Also wait in a call and a flush that only a failure can end");

  verbline::Config& config = options.config;
  const auto milliseconds = [&app](const char* name, verbline::Duration& duration) {
    app.add_option_function<unsigned>(name,
                                      [&duration](unsigned ms) { duration = std::chrono::milliseconds(ms); });
  };
  milliseconds("--connect-ms", config.connect_timeout);
  milliseconds("--link-ms", config.link_timeout);
  milliseconds("--heartbeat-ms", config.heartbeat);
  milliseconds("--recovery-ms", config.recovery_timeout);
  app.add_option("--pool-bytes", config.max_pool_bytes);
  app.add_option("--secret", config.secret);
  app.add_option("--threads", config.threads);
}

void run(const Options& options, const traffic::Cue& cue, traffic::Shared& shared, traffic::Status& status) {
  verbline::Runtime runtime(options.config);
  if (options.role == "hub") {
    traffic::run_hub(runtime, options.address, cue, status);
  } else if (options.role == "crowd") {
    traffic::Crowd(runtime, options.address).run(options.steps, cue, status);
  } else if (options.role == "owner") {
    traffic::run_owner(runtime, options.address, options.sealed, status);
  } else if (options.role == "mover") {
    traffic::run_mover(runtime, options.address, options.sealed, cue, status);
  } else if (options.role == "replica") {
    traffic::run_replica(runtime, options.address, options.ledger, options.life, cue, status);
  } else if (options.role == "balancer") {
    std::vector<std::string> addresses = options.others;
    addresses.push_back(options.address);
    traffic::run_balancer(runtime, addresses, cue, status);
  } else if (options.role == "listen" || options.role == "dial") {
    traffic::Exchange exchange(runtime, shared);
    options.role == "listen" ? exchange.listen(options.address) : exchange.dial(options.address);
    exchange.run(cue, status);
  } else {
    traffic::fail("there is no role " + options.role);
  }
  status.read_metrics(runtime);
  runtime.shutdown(std::chrono::seconds(10));
}

}  // namespace

int main(int argc, char** argv) try {
  const traffic::Cue cue;
  Options options;
  options.config.spin = {};  // an emulated device needs the CPU that spinning would take
  options.config.log = [](verbline::LogLevel level, std::string_view line) {
    if (level != verbline::LogLevel::debug) traffic::note(line);
  };
  CLI::App app("Numbered traffic for the tests between guests. SIGUSR1 asks it to finish.");
  declare(app, options);
  CLI11_PARSE(app, argc, argv);
  if (options.life != 0) options.config.name = verbline::test::name_of_life(options.life);

  traffic::Shared shared{options.plan};
  traffic::Status status(options.status_path);
  const std::size_t inherited = traffic::count_entries("/proc/self/fd");
  run(options, cue, shared, status);
  status.set("lent_buffers", shared.lent_buffers);
  status.set("kept_descriptors", traffic::count_entries("/proc/self/fd") - inherited);
  status.set("threads", traffic::count_lasting_threads());
  status.write();
} catch (const std::exception& error) {
  traffic::fail(error.what());
}

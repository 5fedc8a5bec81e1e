// verbline-doctor: says whether RDMA works on this host, or to a listener, and if not, why.
#include <sched.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "base/text.hpp"
#include "tools/common/secret.hpp"
#include "tools/doctor/host_checks.hpp"
#include "tools/doctor/output.hpp"
#include "tools/doctor/peer_walk.hpp"
#include "tools/doctor/placement.hpp"
#include "tools/doctor/report.hpp"
#include "tools/doctor/trial.hpp"

namespace verbline::doctor {
namespace {

constexpr int kNotUsable = 1;
constexpr int kBadUsage = 2;

std::vector<detail::Address> rdma_addresses_in(const std::string& list) {
  std::vector<detail::Address> addresses = detail::parse_addresses(list);
  for (const detail::Address& address : addresses) {
    if (address.scheme == detail::Scheme::shm || address.scheme == detail::Scheme::tcp || address.port == 0) {
      throw Error(
          Errc::bad_address,
          fmt::format("cannot examine {}; write HOST:PORT or rdma://HOST:PORT, with the listener's port",
                      address.to_string()));
    }
  }
  return addresses;
}

std::vector<Examination> examine(const std::vector<detail::Address>& addresses, const std::vector<int>& cores,
                                 const WalkOptions& options) {
  const detail::verbs::HostSource& source = detail::verbs::this_host();
  const detail::verbs::HostReport host = inspect(source);
  std::vector<Examination> examinations{examine_host(host)};
  std::ranges::move(examine_placement(host, cores), std::back_inserter(examinations[0].findings));
  const std::vector<detail::SocketAddress> own = host.rdma_addresses();
  if (addresses.empty() && examinations[0].first_failure() == nullptr) {
    examinations[0].findings.push_back(try_loopback(own.at(0), options));
  }
  for (const detail::Address& address : addresses) examinations.push_back(walk_to(address, source, options));
  return examinations;
}

class ReportOptions : detail::Immovable {
 public:
  ReportOptions(CLI::App& app, CLI::Option* address)
      : making_(app.add_option(
            "--report", address_,
            "Measure and check the path to the doctor that serves at this address, and write a report")),
        serving_(
            app.add_option("--serve-report", address_, "Listen at this address for one doctor's --report")) {
    making_->excludes(serving_, address, "--json");
    serving_->excludes(address, "--json");
    app.add_option("--output", file_, "The report's file")->capture_default_str()->needs(making_);
    app.add_option("--seconds", seconds_, "How long the report's traffic lasts")
        ->capture_default_str()
        ->check(CLI::Range(1, static_cast<int>(kLongestTrial.count())))
        ->needs(making_);
  }

  bool given() const { return *making_ || *serving_; }
  bool run(const Examination& host, const WalkOptions& options) const {
    return *making_ ? make_report(address_, file_, std::chrono::seconds(seconds_), host, options)
                    : serve_report(address_, host, options);
  }

 private:
  std::string address_;
  std::string file_ = "verbline-report.json";
  int seconds_ = 60;
  CLI::Option* making_;
  CLI::Option* serving_;
};

int run(int argc, char** argv) {
  CLI::App app(
      "Checks that RDMA works on this host or, given an ADDRESS, all the way to a verbline listener.",
      "verbline-doctor");
  app.footer("Exit status: 0 if RDMA is usable, 1 if it is not, 2 for bad usage.");
  std::string address;
  std::vector<int> cores;
  double seconds = 5;
  bool json = false;
  CLI::Option* address_given =
      app.add_option("ADDRESS", address, "HOST:PORT or rdma://HOST:PORT; several joined by commas");
  app.add_flag("--json", json, "Print the findings as JSON");
  const tools::SecretOption secret(app);
  const tools::CertificateOptions certificate(app);
  app.add_option("--cores", cores,
                 "The program's Config::cores, as in 2,3, to compare with each device's NUMA node")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, CPU_SETSIZE - 1));
  app.add_option("--timeout", seconds, "Seconds to wait for each step, 0.1 to 3600")->capture_default_str();
  const ReportOptions report(app, address_given);
  try {
    app.parse(argc, argv);
    if (!(seconds >= 0.1 && seconds <= 3600))
      throw CLI::ValidationError("--timeout must be from 0.1 to 3600 seconds");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }

  WalkOptions options{.timeout =
                          std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds))};
  options.secret = secret.read();
  options.tls = certificate.read();
  options.expect_identity = certificate.expected_identity();
  const auto examinations =
      examine(*address_given ? rdma_addresses_in(address) : std::vector<detail::Address>(), cores, options);
  if (report.given()) return report.run(examinations[0], options) ? 0 : kNotUsable;
  std::cout << (json ? as_json(examinations) : as_text(examinations));
  return deciding_failure(examinations) == nullptr ? 0 : kNotUsable;
}

}  // namespace
}  // namespace verbline::doctor

int main(int argc, char** argv) try {
  return verbline::doctor::run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "verbline-doctor: " << error.what() << '\n';
  return verbline::doctor::kBadUsage;
}

// verbline-top: shows the status of a process that has called Runtime::serve_status.
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>

#include "tools/common/refusal.hpp"
#include "tools/common/secret.hpp"
#include "tools/top/screen.hpp"
#include "verbline/verbline.hpp"

namespace verbline::top {
namespace {

constexpr int kNoStatus = 1;
constexpr int kBadUsage = 2;

struct Options {
  std::string address;
  std::string secret;
  std::optional<Tls> tls;
  std::string expect_identity;
  Timeout interval = std::chrono::seconds(1);
  Timeout timeout = std::chrono::seconds(5);
  std::uint64_t count = UINT64_MAX;
  bool json = false;
};

// The process that is watched.
class Subject {
 public:
  explicit Subject(const Options& options)
      : timeout_(options.timeout),
        runtime_({.name = "verbline-top",
                  .spin = {},
                  .max_message_bytes = 64 << 20,
                  .connect_timeout = timeout_,
                  .secret = options.secret,
                  .log = [](LogLevel, std::string_view) {},
                  .tls = options.tls}),
        endpoint_(runtime_.connect(options.address, {.expect_identity = options.expect_identity})) {
    try {
      endpoint_.wait_connected();
    } catch (const Error& error) {
      if (error.errc() != Errc::refused) throw;
      throw std::runtime_error(
          fmt::format("{}; verbline-top takes {}", error.what(), tools::options_for_refusal(error)));
    }
  }

  Snapshot look() const try {
    return {parse_status(status_.call(true, timeout_)), std::chrono::steady_clock::now()};
  } catch (const Error& error) {
    // A call to a missing service waits for it, unsent.
    const bool absent =
        error.errc() == Errc::no_such_mailbox ||
        (error.errc() == Errc::timed_out && !error.may_have_run() && endpoint_.state() == State::connected);
    if (!absent) throw;
    throw std::runtime_error(fmt::format(
        "{} does not serve its status; have it call Runtime::serve_status and keep the Registration",
        detail::quote(endpoint_.peer_name())));
  }

 private:
  Timeout timeout_;
  Runtime runtime_;
  Endpoint endpoint_;
  Caller<bool, std::string> status_ = endpoint_.caller<bool, std::string>("verbline.status");
};

// Holds back the signals that would kill us, since the process that is watched would report a lost peer.
class Interruption {
 public:
  Interruption() {
    sigemptyset(&signals_);
    for (const int signal : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) sigaddset(&signals_, signal);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }
  bool comes_within(Duration time) const {
    const timespec wait{time / std::chrono::seconds(1), (time % std::chrono::seconds(1)).count()};
    return sigtimedwait(&signals_, nullptr, &wait) > 0;
  }

 private:
  sigset_t signals_{};
};

// One row is left for the cursor.
Window terminal_window() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 2 || size.ws_col == 0) return {23, 80};
  return {size.ws_row - 1U, size.ws_col};
}

std::string frame(const Options& options, const Snapshot& now, const Snapshot* before) {
  if (options.json) return as_json(now.status) + "\n";
  if (options.count > 1 && isatty(STDOUT_FILENO) == 1)
    return "\033[H\033[J" + as_tables(now, before, terminal_window());
  return (before != nullptr ? "\n" : "") + as_tables(now, before, {});
}

void watch(const Options& options) try {
  const Subject subject(options);
  const Interruption interruption;
  std::optional<Snapshot> before;
  for (std::uint64_t shown = 0; shown < options.count; ++shown) {
    if (before && interruption.comes_within(options.interval)) return;
    Snapshot now = subject.look();
    if (!(std::cout << frame(options, now, before ? &*before : nullptr) << std::flush)) {
      if (errno == EPIPE) return;
      throw std::runtime_error("cannot write the status: " + detail::errno_text(errno));
    }
    before = std::move(now);
  }
} catch (const Json::exception& error) {
  throw std::runtime_error("the peer's answer is no status: " + detail::quote(error.what()));
}

void add_seconds(CLI::App& app, const std::string& name, Timeout& time, const std::string& help) {
  const auto set = [name, &time](double seconds) {
    if (!(seconds >= 0.1 && seconds <= 3600))
      throw CLI::ValidationError(name + " must be from 0.1 to 3600 seconds");
    time = std::chrono::duration<double>(seconds);
  };
  app.add_option_function<double>(name, set,
                                  fmt::format("{}; default: {}", help, detail::duration_text(time)))
      ->type_name("SECONDS");
}

int complain(const std::exception& error, int status) {
  std::cerr << "verbline-top: " << detail::printable(error.what()) << '\n';
  return status;
}

int run(int argc, char** argv) {
  CLI::App app(
      "Shows the endpoints, mailboxes and channels of a process that has called Runtime::serve_status.",
      "verbline-top");
  app.footer("Exit status: 0 if it was shown, 1 if it could not be read, 2 for bad usage.");
  Options options;
  app.add_option("ADDRESS", options.address, "Where the process listens")->required();
  CLI::Option* count = app.add_option("--count", options.count, "End after so many updates")
                           ->check(CLI::Range(1, 1'000'000'000));
  bool once = false;
  app.add_flag("--once", once, "Print the tables once")->excludes(count);
  app.add_flag("--json", options.json, "Print a line of JSON: once, unless --count is given");
  add_seconds(app, "--interval", options.interval, "Between updates");
  add_seconds(app, "--timeout", options.timeout, "To connect, and for each answer");
  const tools::SecretOption secret(app);
  const tools::CertificateOptions certificate(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (once || (options.json && !*count)) options.count = 1;
  options.secret = secret.read();
  options.tls = certificate.read();
  options.expect_identity = certificate.expected_identity();
  watch(options);
  return 0;
}

}  // namespace
}  // namespace verbline::top

int main(int argc, char** argv) try {
  return verbline::top::run(argc, argv);
} catch (const verbline::Error& error) {
  const bool is_ours =
      error.errc() == verbline::Errc::bad_address || error.errc() == verbline::Errc::bad_config;
  return verbline::top::complain(error, is_ours ? verbline::top::kBadUsage : verbline::top::kNoStatus);
} catch (const std::exception& error) {
  return verbline::top::complain(error, verbline::top::kNoStatus);
}

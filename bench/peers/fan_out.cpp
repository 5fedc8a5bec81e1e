// One publisher and several subscribing processes on this host, with a verbline Topic or with ZeroMQ's
// PUB/SUB. Both are set to lose nothing: each subscriber checks every message, and fails the run if one is
// missing. The rate counts from the first message until the last subscriber has had the last.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "bench/peers/zeromq_socket.hpp"
#include "bench/program/clocks.hpp"
#include "verbline/verbline.hpp"

namespace {

using bench::Clock;
using bench::require;
using namespace std::chrono_literals;

struct Options {
  std::string library;
  std::string scheme = "tcp";
  unsigned subscribers = 8;
  double seconds = 3;
  bool buffers = false;
  int high_water_mark = 10'000;  // ZeroMQ is fastest near this
};

// Its first and last word hold its number, and the others say whether it is the last message.
using Tick = std::array<std::uint64_t, 4>;
constexpr std::size_t kBufferBytes = 1 << 20;
constexpr auto kPatience = 30s;

class TickChecker {
 public:
  void check(const Tick& tick) {
    if (tick.front() != next_ || tick.back() != next_)
      throw std::runtime_error("a message was lost or damaged");
    ++next_;
    has_all_ = tick[1] != 0;
  }
  bool has_all() const { return has_all_; }

 private:
  std::uint64_t next_ = 0;
  bool has_all_ = false;
};

Tick tick_of(const Tick& tick) { return tick; }
Tick tick_of(const verbline::Buffer& buffer) {
  Tick tick{};
  if (buffer.size() == kBufferBytes) std::memcpy(tick.data(), buffer.data(), sizeof tick);
  return tick;
}

template <class T>
void follow_topic(const std::string& address) {
  verbline::Runtime runtime({.threads = 0});
  auto subscription = runtime.connect(address).subscribe<T>("ticks");
  TickChecker checker;
  const auto check = [&](verbline::Message<T>& message) { checker.check(tick_of(*message)); };
  while (!checker.has_all())
    if (subscription.drain(check, kPatience) == 0) throw verbline::Error(subscription.try_receive().error());
}

void follow_zeromq(const std::string& address, const Options& options) {
  const bench::ZeromqSocket socket(ZMQ_SUB, options.high_water_mark);
  require(zmq_setsockopt(socket.get(), ZMQ_SUBSCRIBE, "", 0) == 0, "zmq_setsockopt");
  require(zmq_connect(socket.get(), address.c_str()) == 0, "zmq_connect");
  Tick tick{};
  for (TickChecker checker; !checker.has_all(); checker.check(tick))
    require(zmq_recv(socket.get(), tick.data(), sizeof tick, 0) == sizeof tick, "zmq_recv");
}

// Runs this program again for each subscriber. They end with this process at the latest.
void start_subscribers(const Options& options, const std::string& address) {
  const std::string mark = std::to_string(options.high_water_mark);
  for (unsigned count = 0; count < options.subscribers; ++count) {
    const pid_t child = fork();
    if (child < 0) throw std::runtime_error("fork failed");
    if (child != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl("/proc/self/exe", "fan-out", options.library.c_str(), "--follow", address.c_str(), "--hwm",
          mark.c_str(), options.buffers ? "--buffers" : nullptr, nullptr);
    _exit(1);
  }
}

template <class Publish>
void measure(const Options& options, Publish publish) {
  const std::uint64_t sends_per_look = options.buffers ? 1 : 4096;
  const auto start = Clock::now();
  std::uint64_t number = 0;
  for (const auto end = start + bench::from_seconds(options.seconds); Clock::now() < end;)
    for (const std::uint64_t look = number + sends_per_look; number < look; ++number)
      publish(Tick{number, 0, 0, number});
  publish(Tick{number, 1, 1, number});
  for (int status = 0; wait(&status) > 0;)
    if (status != 0) throw std::runtime_error("a subscriber failed");
  const bench::Seconds elapsed = Clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("{{\"messages_per_second\":{},\"subscribers\":{},\"publisher_peak_bytes\":{}}}\n",
             static_cast<double>(number + 1) / elapsed.count(), options.subscribers, usage.ru_maxrss * 1024);
}

template <class T>
void publish_topic(const Options& options) {
  verbline::Runtime runtime;
  auto topic = runtime.topic<T>("ticks", {.when_slow = verbline::WhenSlow::wait});
  const auto listener = runtime.listen(options.scheme == "tcp" ? "tcp://127.0.0.1:0"
                                                               : fmt::format("shm://fan-out-{}", getpid()));
  start_subscribers(options, listener.address());
  for (const auto end = Clock::now() + kPatience; topic.subscribers() < options.subscribers;
       std::this_thread::sleep_for(1ms))
    if (Clock::now() > end) throw std::runtime_error("a subscriber did not come");
  measure(options, [&](const Tick& tick) {
    if constexpr (std::is_same_v<T, Tick>) {
      topic.publish(tick);
    } else {
      const verbline::Buffer buffer = runtime.allocate(kBufferBytes);
      std::memcpy(buffer.data(), tick.data(), sizeof tick);
      topic.publish(buffer);
    }
  });
}

// XPUB is the PUB that can wait in place of dropping, and that tells of its subscribers.
void publish_zeromq(const Options& options) {
  const bench::ZeromqSocket socket(ZMQ_XPUB, options.high_water_mark);
  for (const int name : {ZMQ_XPUB_NODROP, ZMQ_XPUB_VERBOSE}) socket.set(name, 1);
  require(zmq_bind(socket.get(), "tcp://127.0.0.1:*") == 0, "zmq_bind");
  std::array<char, 256> text{};
  std::size_t size = text.size();
  require(zmq_getsockopt(socket.get(), ZMQ_LAST_ENDPOINT, text.data(), &size) == 0, "zmq_getsockopt");
  start_subscribers(options, text.data());
  for (unsigned count = 0; count < options.subscribers; ++count)
    require(zmq_recv(socket.get(), text.data(), text.size(), 0) > 0, "zmq_recv");
  measure(options, [&](const Tick& tick) {
    require(zmq_send(socket.get(), tick.data(), sizeof tick, 0) >= 0, "zmq_send");
  });
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  std::string followed;
  CLI::App app(
      "The rate at which one publisher's 32-byte messages reach all its subscribers, with none lost.");
  app.add_option("LIBRARY", options.library)->required()->check(CLI::IsMember({"verbline", "zeromq"}));
  app.add_option("--subscribers", options.subscribers)->check(CLI::Range(1, 256));
  app.add_option("--seconds", options.seconds)->check(CLI::Range(0.01, 3600.0));
  app.add_option("--scheme", options.scheme, "For verbline")->check(CLI::IsMember({"tcp", "shm"}));
  app.add_flag("--buffers", options.buffers, "For verbline: publish Buffers of 1 MiB");
  app.add_option("--hwm", options.high_water_mark, "For ZeroMQ: messages that may queue on each side")
      ->check(CLI::PositiveNumber);
  app.add_option("--follow", followed)->group("");
  CLI11_PARSE(app, argc, argv);
  if (options.library == "zeromq") {
    if (options.buffers || options.scheme != "tcp")
      throw std::runtime_error("--buffers and --scheme are for verbline");
    followed.empty() ? publish_zeromq(options) : follow_zeromq(followed, options);
  } else if (options.buffers) {
    followed.empty() ? publish_topic<verbline::Buffer>(options) : follow_topic<verbline::Buffer>(followed);
  } else {
    followed.empty() ? publish_topic<Tick>(options) : follow_topic<Tick>(followed);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fan-out: %s\n", error.what());
  return 1;
}

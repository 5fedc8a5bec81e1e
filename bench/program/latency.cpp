// Round trips: one at a time, or at a fixed offered load.
#include <atomic>
#include <mutex>

#include "bench/program/client.hpp"
#include "bench/program/echo.hpp"

namespace bench {
namespace {

// The handler of each echo sends the next message, so the time from one echo to the next is a round trip.
class PingPong {
 public:
  PingPong(Client& client, const Options& options)
      : client_(client), echo_(client, options, client.open(Work::echo).run, [this] { on_echo(); }) {}

  Histogram run(double seconds) {
    times_ = {};
    stopping_ = stopped_ = false;
    starting_ = true;
    {
      const std::lock_guard guard(first_send_);
      last_ = Clock::now();
      echo_.send();
    }
    client_.work_for(seconds, "round trips", [this] { return echo_.returned(); });
    stopping_ = true;
    client_.work_until([this] { return stopped_.load(); });
    echo_.verify(echo_.sent());
    return times_;
  }

 private:
  void on_echo() {
    if (starting_) [[unlikely]] {
      const std::lock_guard guard(first_send_);  // the first echo can return before its send has
      starting_ = false;
    }
    const bool last = stopping_;
    if (!last) echo_.send();
    const auto now = Clock::now();
    times_.add(now - last_);
    last_ = now;
    if (last) stopped_ = true;
  }

  Client& client_;
  Histogram times_;
  Clock::time_point last_;
  std::mutex first_send_;
  bool starting_ = false;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> stopped_{false};
  Echo echo_;
};

// Each round trip counts from when its message was due, so that a stall is charged to all that it delays.
class OfferedLoad {
 public:
  OfferedLoad(Client& client, const Options& options)
      : client_(client),
        load_(options.load),
        spin_(options.config.spin),
        echo_(client, options, client.open(Work::echo).run,
              [this] { times_.add(Clock::now() - due(echo_.returned())); }) {}

  Histogram run(double seconds) {
    Progress progress("round trips");
    times_ = {};
    first_ = echo_.sent();
    start_ = Clock::now();
    // An overloaded run stops on time too, having sent less than was offered.
    const auto end = start_ + from_seconds(seconds);
    for (auto now = start_; now < end; now = Clock::now()) {
      const Nanoseconds early = std::min(due(echo_.sent()), end) - now;
      if (early > Nanoseconds{}) {
        client_.work(early > kWakeUp && spin_ != verbline::forever ? early - kWakeUp : Nanoseconds{});
      } else {
        echo_.send();
        progress.show(Seconds(now - start_).count() / seconds, echo_.returned());
      }
    }
    client_.work_until([this] { return echo_.returned() >= echo_.sent(); });
    echo_.verify(echo_.sent());
    return times_;
  }

 private:
  static constexpr Nanoseconds kWakeUp = std::chrono::microseconds(200);  // a sleep may overrun by this

  Clock::time_point due(std::uint64_t message) const {
    return start_ + from_seconds(static_cast<double>(message - first_) / load_);
  }

  Client& client_;
  double load_;
  Nanoseconds spin_;
  Histogram times_;
  std::uint64_t first_ = 0;
  Clock::time_point start_;
  Echo echo_;
};

template <class Method>
Histogram warm_up_and_run(Client& client, const Options& options) {
  Method method(client, options);
  method.run(options.warmup_seconds);
  return method.run(options.seconds);
}

}  // namespace

Report measure_latency(const Options& options) {
  Client client(options);
  const Histogram times = options.load > 0 ? warm_up_and_run<OfferedLoad>(client, options)
                                           : warm_up_and_run<PingPong>(client, options);
  Report report = client.report("latency");
  report.add_count("round_trips", "round trips", times.count());
  if (options.load > 0) {
    report.add_rate("offered_per_second", "offered load", options.load, "");
    report.add_rate("sent_per_second", "load sent", static_cast<double>(times.count()) / options.seconds, "");
  }
  report.add_quantiles("round_trip", "round trip", times);
  return report;
}

}  // namespace bench

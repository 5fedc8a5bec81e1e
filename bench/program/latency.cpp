// Round trips: one at a time, or at a fixed offered load.
#include <atomic>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "bench/program/bulk.hpp"
#include "bench/program/echo.hpp"

namespace bench {
namespace {

// The handler of each echo sends the next message, so the time from one echo to the next is a round trip.
class PingPong {
 public:
  PingPong(Client& client, const Options& options, std::uint64_t run)
      : client_(client), echo_(client, options, run, [this] { on_echo(); }) {}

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
  OfferedLoad(Client& client, const Options& options, std::uint64_t run)
      : client_(client),
        load_(options.load),
        spin_(options.config.spin),
        echo_(client, options, run, [this] { times_.add(Clock::now() - due(echo_.returned())); }) {}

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

struct Measured {
  Histogram times;
  double bulk_alone = 0;  // bytes a second
  double bulk_beside = 0;
};

// The large messages run alone before and after, so that a drift of the machine's speed cancels out.
template <class Method>
Measured warm_up_and_run(Client& client, const Options& options) {
  const std::uint64_t run = client.open(Work::echo).run;
  Method method(client, options, run);
  std::optional<Bulk> bulk;
  if (options.bulk_size != 0) bulk.emplace(client, options.bulk_size, run);
  method.run(options.warmup_seconds);
  if (!bulk) return {method.run(options.seconds)};

  Measured measured;
  measured.bulk_alone = bulk->rate_alone(options.seconds / 2) / 2;
  measured.bulk_beside = bulk->rate_during([&] { measured.times = method.run(options.seconds); });
  measured.bulk_alone += bulk->rate_alone(options.seconds / 2) / 2;
  if (measured.bulk_alone == 0) throw std::runtime_error("no large message arrived in time; raise --seconds");
  return measured;
}

}  // namespace

Report measure_latency(const Options& options) {
  Client client(options);
  const auto [times, bulk_alone, bulk_beside] = options.load > 0
                                                    ? warm_up_and_run<OfferedLoad>(client, options)
                                                    : warm_up_and_run<PingPong>(client, options);
  Report report = client.report("latency");
  report.add_count("round_trips", "round trips", times.count());
  if (options.load > 0) {
    report.add_rate("offered_per_second", "offered load", options.load, "");
    report.add_rate("sent_per_second", "load sent", static_cast<double>(times.count()) / options.seconds, "");
  }
  report.add_quantiles("round_trip", "round trip", times);
  if (options.bulk_size == 0) return report;
  report.add_rate("bulk_alone_bytes_per_second", "large messages alone", bulk_alone, "B");
  report.add_rate("bulk_bytes_per_second", "large messages beside", bulk_beside, "B");
  report.add_number("bulk_share", "share of their rate kept", bulk_beside / bulk_alone);
  report.add_number("round_trip_in_bulk_kib", "round trip p50, in their bytes",
                    times.quantile(0.5).count() * bulk_alone / 1024, " KiB");
  return report;
}

}  // namespace bench

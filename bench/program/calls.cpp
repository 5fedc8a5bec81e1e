// Request/reply: a fixed number of calls in flight, or blocking calls.
#include <atomic>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "bench/program/client.hpp"
#include "bench/program/lanes.hpp"

namespace bench {
namespace {

// What the main thread sees of the calls. Their callbacks share it, so that it outlives a failed run.
struct Calls {
  Lanes replies{1};
  std::atomic<bool> stopping{false};
  std::atomic<bool> stopped{false};
  std::optional<verbline::Error> error;  // read once `stopped`
};

template <class T>
verbline::Caller<T, T> open_caller(Client& client, const Options& options, std::uint64_t run) {
  if (!options.group) return client.endpoint().caller<T, T>(mailbox_name(run, 0));
  const verbline::Group group = client.runtime().group({options.address});
  group.wait_ready(1, kPatience);
  return group.caller<T, T>(mailbox_name(run, 0));
}

// After the first call, each is made by the callback of an earlier one.
template <class T>
class Pipeline {
 public:
  Pipeline(Client& client, const Options& options, std::uint64_t run, Calls& calls)
      : calls_(calls),
        size_(options.size),
        depth_(options.in_flight),
        first_(client.runtime(), options.size),
        source_(client.runtime(), options.size),
        caller_(open_caller<T>(client, options, run)) {
    caller_.on_writable([this] { top_up(); });
    in_flight_ = 1;
    next_ = kStampStep;
    if (call(first_.stamped(0)) != verbline::SendResult::sent) fail(caller_.error());
  }

 private:
  verbline::SendResult call(const T& request) {
    return caller_.try_call(request, kPatience, [this](verbline::Message<T>& reply) {
      --in_flight_;
      if (!reply) return fail(reply.error());
      calls_.replies.check(Source<T>::stamp_of(*reply, size_));
      top_up();
    });
  }

  void top_up() {
    if (calls_.stopping.load(std::memory_order_relaxed)) {
      if (in_flight_ == 0) calls_.stopped = true;
      return;
    }
    for (; in_flight_ < depth_ && call(source_.stamped(next_)) == verbline::SendResult::sent; ++in_flight_) {
      next_ += kStampStep;
    }
  }

  void fail(const std::optional<verbline::Error>& error) {
    if (calls_.stopped) return;
    calls_.error = error;
    calls_.stopping = true;
    calls_.stopped = true;
  }

  Calls& calls_;
  std::size_t size_;
  unsigned depth_;
  unsigned in_flight_ = 0;
  Stamp next_ = 0;
  Source<T> first_;  // the main thread's
  Source<T> source_;
  verbline::Caller<T, T> caller_;
};

template <class T>
Histogram time_blocking_calls(Client& client, const Options& options, std::uint64_t run, Lanes& replies) {
  Source<T> source(client.runtime(), options.size);
  const auto caller = open_caller<T>(client, options, run);
  Histogram times;
  for (const double seconds : {options.warmup_seconds, options.seconds}) {
    times = {};
    const auto end = Clock::now() + from_seconds(seconds);
    for (auto last = Clock::now(); last < end;) {
      const T reply = caller.call(source.stamped(replies.received() * kStampStep), kPatience);
      replies.check(Source<T>::stamp_of(reply, options.size));
      const auto now = Clock::now();
      times.add(now - std::exchange(last, now));
    }
  }
  return times;
}

Report measure_blocking_calls(const Options& options) {
  Client client(options);
  const std::uint64_t run = client.open(Work::answer).run;
  Lanes replies{1};
  const Histogram times =
      with_message_type(options.size, options.style, [&]<class T>(std::type_identity<T>) -> Histogram {
        if constexpr (std::is_same_v<T, std::string_view> || std::is_same_v<T, Varied>) {
          throw std::invalid_argument(
              "a blocking call cannot return a view, so leave out --mixed and --headers-only");
        } else {
          return time_blocking_calls<T>(client, options, run, replies);
        }
      });
  require_none_wrong(replies.wrong());
  client.tally(replies.received());

  Report report = client.report("call");
  report.add_count("calls", "calls answered", times.count());
  report.add_rate("calls_per_second", "call rate", static_cast<double>(times.count()) / options.seconds, "");
  report.add_quantiles("round_trip", "round trip", times);
  return report;
}

}  // namespace

Report measure_calls(const Options& options) {
  if (options.blocking) return measure_blocking_calls(options);
  // Calls in flight end with the client's runtime, so what their callbacks touch must outlive it.
  Calls calls;
  std::shared_ptr<void> pipeline;
  Client client(options);
  const std::uint64_t run = client.open(Work::answer).run;
  pipeline = with_message_type(options.size, options.style,
                               [&]<class T>(std::type_identity<T>) -> std::shared_ptr<void> {
                                 return std::make_shared<Pipeline<T>>(client, options, run, calls);
                               });
  const auto answered = [&] { return calls.replies.received(); };

  client.work_for(options.warmup_seconds, "calls", answered);
  const std::uint64_t before = answered();
  const auto start = Clock::now();
  client.work_for(options.seconds, "calls", answered);
  const std::uint64_t count = answered() - before;
  const Seconds elapsed = Clock::now() - start;

  calls.stopping = true;
  client.work_until([&] { return calls.stopped.load(); });
  if (calls.error) throw verbline::Error(*calls.error);
  require_none_wrong(calls.replies.wrong());
  client.tally(answered());

  Report report = client.report("call");
  report.add_count("in_flight", "calls in flight", options.in_flight);
  report.add_count("calls", "calls answered", count);
  report.add_number("seconds", "time", elapsed.count(), " s");
  report.add_rate("calls_per_second", "call rate", static_cast<double>(count) / elapsed.count(), "");
  return report;
}

}  // namespace bench

#include "tools/doctor/trial.hpp"

#include <numeric>
#include <random>

#include "base/failure.hpp"
#include "tools/doctor/trial_protocol.hpp"

namespace verbline::doctor {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double percentile(std::vector<double>& samples, double part) {
  const auto place =
      samples.begin() + static_cast<std::ptrdiff_t>(part * static_cast<double>(samples.size() - 1));
  std::ranges::nth_element(samples, place);
  return *place;
}

class TrialClient {
 public:
  TrialClient(const std::string& peer, const Config& config, Duration length)
      : share_of_time_(length / 6),
        patience_(config.recovery_timeout),
        runtime_(config),
        endpoint_(runtime_.connect(peer)),
        result_{{peer}} {}

  Trial run() && {
    const bool passed =
        step("connect", &TrialClient::begin) && step("round trip", &TrialClient::time_round_trips) &&
        step("small messages", &TrialClient::stream_small) &&
        step("large messages", &TrialClient::stream_large) && step("pages", &TrialClient::read_pages) &&
        step("broken links", &TrialClient::break_links);
    result_.metrics = runtime_.metrics();
    runtime_.shutdown(passed ? patience_ : Duration::zero());
    return std::move(result_);
  }

 private:
  static constexpr double kGigabit = 1e9 / 8;

  bool step(const std::string& name, std::string (TrialClient::*work)()) try {
    const std::uint64_t unplanned = unplanned_breaks();
    result_.examination.pass(name, (this->*work)());
    if (const std::uint64_t more = unplanned_breaks() - unplanned; more != 0) {
      result_.examination.findings.push_back({name, Verdict::warning,
                                              fmt::format("the link broke {} times by itself", more),
                                              "the report's log gives the causes"});
    }
    return true;
  } catch (const Error& error) {
    result_.examination.findings.push_back({name, Verdict::failed, error.what()});
    return false;
  }

  std::uint64_t unplanned_breaks() const { return std::max(endpoint_.stats().recoveries, breaks_) - breaks_; }

  double figure(const std::string& name, double value) {
    return result_.figures.emplace_back(name, value).second;
  }

  // Runs `work` at least once, and returns the seconds that all the runs took.
  template <class Work>
  static double repeat(Duration length, Work work) {
    const auto start = Clock::now();
    do {
      work();
    } while (Clock::now() - start < length);
    return seconds_since(start);
  }

  std::string begin() {
    endpoint_.wait_connected();
    const Welcome welcome = endpoint_.caller<bool, Welcome>(kBeginService).call(true, patience_);
    result_.peer_host = welcome.host;
    result_.path = endpoint_.peer_address();
    pages_ = welcome.pages;
    return fmt::format("a doctor answers at {}", result_.path);
  }

  std::string time_round_trips() {
    constexpr std::size_t kMostSamples = 1 << 22;
    auto echo = endpoint_.caller<std::uint64_t, std::uint64_t>(kEchoService);
    echo.call(0, patience_);  // it opens the channel
    std::vector<double> samples;
    repeat(share_of_time_, [&] {
      const auto start = Clock::now();
      if (echo.call(samples.size(), patience_) != samples.size())
        throw Error(Errc::malformed, "an echo was wrong");
      if (samples.size() < kMostSamples) samples.push_back(seconds_since(start) * 1e6);
    });
    const double median = figure("round_trip_median_us", percentile(samples, 0.5));
    return fmt::format("a call takes {:.1f} us, and 99% take at most {:.1f} us", median,
                       figure("round_trip_p99_us", percentile(samples, 0.99)));
  }

  // Each burst is flushed, so that a slow path cannot run far over its time. They double until that costs
  // little.
  template <class T, class Make>
  double messages_per_second(std::string_view mailbox, std::uint64_t& sent, std::uint64_t longest_burst,
                             Make make) {
    Outbox<T> outbox = endpoint_.outbox<T>(mailbox);
    std::uint64_t burst = 1;
    const double seconds = repeat(share_of_time_, [&] {
      const auto start = Clock::now();
      for (std::uint64_t count = 0; count < burst; ++count, ++sent) outbox.send(make());
      outbox.flush(patience_);
      if (Clock::now() - start < share_of_time_ / 16) burst = std::min(2 * burst, longest_burst);
    });
    compare_tallies();
    return static_cast<double>(sent) / seconds;
  }

  std::string stream_small() {
    const double rate =
        messages_per_second<std::uint64_t>(kSmallMailbox, sent_.small, 1 << 20, [&] { return sent_.small; });
    return fmt::format("{:.0f} of 8 bytes arrive in a second", figure("small_messages_per_s", rate));
  }

  std::string stream_large() {
    const double rate =
        messages_per_second<Buffer>(kLargeMailbox, sent_.large, 1 << 10, [&] { return arena_; });
    return fmt::format("those of 1 MiB arrive at {:.3f} Gb/s",
                       figure("large_messages_gbit_per_s", rate * kArenaBytes / kGigabit));
  }

  // Each page lies at a random place of the peer's arena, and has a pattern that no earlier one had.
  Transfer write_fresh_pages() {
    std::array<std::uint64_t, kPages> places{};
    std::iota(places.begin(), places.end(), 0);
    std::ranges::shuffle(places, random_);
    for (std::size_t page = 0; page < kPages; ++page)
      extents_[page] = {page * kPageBytes, places[page] * kPageBytes, kPageBytes};
    fill_with_pattern(arena_, ++writes_);
    return endpoint_.write(arena_, pages_, extents_);
  }

  // `meanwhile` runs while the read is under way.
  void check_pages(const std::function<void()>& meanwhile) {
    std::memset(arena_.data(), 0, arena_.size());
    const Transfer read = endpoint_.read(arena_, pages_, extents_);
    meanwhile();
    read.wait(patience_);
    if (!has_pattern(arena_, writes_))
      throw Error(Errc::malformed, "pages were read that differ from those written");
  }

  // Two transfers at a time keep the path busy. Checking each would measure the CPU, so only the last is
  // checked.
  std::string read_pages() {
    write_fresh_pages().wait(patience_);
    const std::array targets{arena_, runtime_.allocate(kArenaBytes)};
    std::size_t reads = 0;
    const auto start = Clock::now();
    Transfer earlier = endpoint_.read(targets[0], pages_, extents_);
    repeat(share_of_time_, [&] {
      std::exchange(earlier, endpoint_.read(targets[++reads % 2], pages_, extents_)).wait(patience_);
    });
    earlier.wait(patience_);
    const double rate = static_cast<double>((reads + 1) * kPages) / seconds_since(start);
    check_pages([] {});
    figure("pages_per_s", rate);
    return fmt::format("{:.0f} of 16 KiB are read in a second, or {:.3f} Gb/s", rate,
                       figure("pages_gbit_per_s", rate * kPageBytes / kGigabit));
  }

  void send_checked(Outbox<Buffer>& outbox) {
    constexpr int kMessages = 7;
    for (int count = 0; count < kMessages; ++count) {
      const Buffer message = runtime_.allocate_uninitialised(checked_bytes(sent_.checked));
      fill_with_pattern(message, sent_.checked++);
      outbox.send(message);
    }
  }

  // The link is broken in turn under a write and under a read, each with messages on their way.
  std::string break_links() {
    constexpr std::chrono::milliseconds kBetweenBreaks{100};
    Outbox<Buffer> outbox = endpoint_.outbox<Buffer>(kCheckedMailbox);
    auto echo = endpoint_.caller<std::uint64_t, std::uint64_t>(kEchoService);
    const std::uint64_t recoveries = endpoint_.stats().recoveries;
    const std::uint64_t earlier_writes = writes_;
    std::vector<double> gaps;
    Clock::time_point next_break{};
    const auto disturb = [&](std::uint64_t turn) {
      send_checked(outbox);
      if (breaks_ % 2 != turn || Clock::now() < next_break) return;
      const auto start = Clock::now();
      endpoint_.replace_link();
      ++breaks_;
      echo.call(0, patience_);
      gaps.push_back(seconds_since(start) * 1e3);
      next_break = Clock::now() + kBetweenBreaks;
    };
    repeat(2 * share_of_time_, [&] {
      const Transfer write = write_fresh_pages();
      disturb(0);
      write.wait(patience_);
      check_pages([&] { disturb(1); });
      outbox.flush(patience_);
    });
    compare_tallies();
    const auto recovered = static_cast<double>(endpoint_.stats().recoveries - recoveries);
    figure("checked_messages", static_cast<double>(sent_.checked));
    figure("checked_pages", static_cast<double>((writes_ - earlier_writes) * kPages));
    figure("longest_recovery_ms", percentile(gaps, 1));
    return fmt::format(
        "{} messages and {} pages came intact through {:.0f} broken links, after which a call took {:.1f} ms",
        sent_.checked, (writes_ - earlier_writes) * kPages, figure("recoveries", recovered),
        figure("median_recovery_ms", percentile(gaps, 0.5)));
  }

  // A flush says that messages were accepted, and their handler may not have run yet.
  void compare_tallies() {
    auto ask = endpoint_.caller<bool, Tally>(kTallyService);
    const auto total = [](const Tally& tally) { return tally.small + tally.large + tally.checked; };
    const auto deadline = Clock::now() + patience_;
    Tally arrived = ask.call(true, patience_);
    while (total(arrived) < total(sent_) && Clock::now() < deadline) arrived = ask.call(true, patience_);
    if (total(arrived) == total(sent_) && arrived.wrong == 0) return;
    throw detail::errorf(Errc::malformed,
                         "{} messages were sent and {} arrived, {} of them out of order or damaged",
                         total(sent_), total(arrived), arrived.wrong);
  }

  const Duration share_of_time_;
  const Duration patience_;
  Runtime runtime_;
  const Endpoint endpoint_;
  const Buffer arena_ = runtime_.allocate(kArenaBytes);
  Trial result_;
  RemoteMemory pages_;
  std::array<Extent, kPages> extents_{};
  std::mt19937 random_{std::random_device()()};
  Tally sent_;
  std::uint64_t writes_ = 0;
  std::uint64_t breaks_ = 0;
};

}  // namespace

Trial run_trial(const std::string& peer, const Config& config, Duration length) {
  return TrialClient(peer, config, length).run();
}

}  // namespace verbline::doctor

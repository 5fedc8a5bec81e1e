// The gap in delivery across a broken link. On RDMA, bare rdma_cm reconnects take turns with the breaks.
#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "bench/program/bare_reconnect.hpp"
#include "bench/program/client.hpp"
#include "bench/program/echo.hpp"

namespace bench {
namespace {

// The host of "rdma://HOST:PORT", without an IPv6 address's brackets; empty for another scheme.
std::string rdma_host(std::string_view address) {
  constexpr std::string_view kScheme = "rdma://";
  if (!address.starts_with(kScheme)) return {};
  address = address.substr(kScheme.size(), address.rfind(':') - kScheme.size());
  return std::string(address.starts_with('[') ? address.substr(1, address.size() - 2) : address);
}

class Drill {
 public:
  Drill(Client& client, const Options& options, std::uint64_t run)
      : client_(client), echo_(client, options, run, [this] { echoed_ = Clock::now(); }) {}

  // The time from the break to the first echo over the new link.
  Nanoseconds break_link() {
    round_trip();
    const std::uint64_t before = recoveries();
    auto last_delivery = Clock::now();
    const auto deadline = last_delivery + kPatience;
    client_.endpoint().replace_link();
    // A progress thread may let an echo through before it breaks the link.
    for (round_trip(); recoveries() == before; round_trip()) {
      if (echoed_ > deadline) throw std::runtime_error("replace_link() did not replace the link");
      last_delivery = echoed_;
    }
    const Nanoseconds gap = echoed_ - last_delivery;
    round_trip();
    return gap;
  }

  void verify() { echo_.verify(echo_.sent()); }

 private:
  std::uint64_t recoveries() const { return client_.endpoint().stats().recoveries; }

  void round_trip() {
    echo_.send();
    client_.work_until([this] { return echo_.returned() >= echo_.sent(); });
  }

  Client& client_;
  Clock::time_point echoed_;
  Echo echo_;
};

}  // namespace

Report measure_recovery(const Options& options) {
  constexpr double kSettleSeconds = 0.02;  // lets both sides finish tearing down before the next timing
  Client client(options);
  const std::string bare_host = rdma_host(client.endpoint().peer_address());
  const Opened opened = client.open(Work::echo, bare_host);
  Drill drill(client, options, opened.run);
  std::optional<BareDialler> bare;
  if (!bare_host.empty()) bare.emplace(bare_host, static_cast<std::uint16_t>(opened.bare_port));

  const auto settle = [&] {
    const auto end = Clock::now() + from_seconds(kSettleSeconds);
    client.work_until([end] { return Clock::now() >= end; });
  };
  Histogram gaps;
  Histogram reconnects;
  Progress progress("breaks");
  for (unsigned done = 0; done < options.breaks; ++done) {
    progress.show(static_cast<double>(done) / options.breaks, done);
    settle();
    gaps.add(drill.break_link());
    if (!bare) continue;
    settle();
    const auto start = Clock::now();
    bare->reconnect();
    reconnects.add(Clock::now() - start);
  }
  drill.verify();

  Report report = client.report("recovery");
  report.add_count("breaks", "links broken", gaps.count());
  report.add_quantiles("gap", "gap in delivery", gaps);
  if (bare) {
    report.add_quantiles("bare_reconnect", "bare rdma_cm reconnect", reconnects);
    report.add_number("gap_to_bare_ratio", "gap / bare, at p50",
                      gaps.quantile(0.5) / reconnects.quantile(0.5));
  }
  return report;
}

}  // namespace bench

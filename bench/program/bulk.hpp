#pragma once
#include <atomic>
#include <mutex>

#include "bench/program/client.hpp"
#include "bench/program/messages.hpp"

namespace bench {

// Keeps an outbox of large messages full, from its callback, for other traffic to run beside.
class Bulk {
 public:
  Bulk(Client& client, std::size_t size, std::uint64_t run)
      : client_(client),
        size_(size),
        source_(client.runtime(), size),
        outbox_(client.endpoint().outbox<Large>(bulk_mailbox_name(run))) {
    outbox_.on_writable([this] { top_up(); });
    top_up();
  }

  // Bytes confirmed a second, while `meanwhile` runs.
  template <class Work>
  double rate_during(Work meanwhile) {
    const std::uint64_t before = outbox_.confirmed();
    const auto start = Clock::now();
    meanwhile();
    return static_cast<double>((outbox_.confirmed() - before) * size_) /
           Seconds(Clock::now() - start).count();
  }

  double rate_alone(double seconds) {
    return rate_during(
        [&] { client_.work_for(seconds, "large messages", [this] { return outbox_.confirmed(); }); });
  }

 private:
  void top_up() {
    const std::lock_guard guard(mutex_);  // the first call is not on the progress thread
    while (outbox_.try_send(source_.stamped(outbox_.sent() * kStampStep)) == verbline::SendResult::sent)
      continue;
  }

  Client& client_;
  std::size_t size_;
  std::mutex mutex_;
  Source<Large> source_;
  verbline::Outbox<Large> outbox_;
};

}  // namespace bench

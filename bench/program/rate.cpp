// One-way traffic, counted and timed by the receiver.
#include <algorithm>
#include <future>
#include <memory>
#include <optional>

#include "bench/program/client.hpp"
#include "bench/program/messages.hpp"

namespace bench {
namespace {

struct Lane {
  verbline::Endpoint endpoint;
  std::string mailbox;
  Stamp first = 0;
};

// The lanes of one sending thread.
struct Sender {
  std::function<void(std::size_t)> send_rounds;  // a round is one message on each lane
  std::function<void()> flush;
  std::size_t lanes = 0;
  std::uint64_t sent = 0;
};

template <class T>
class Outboxes {
 public:
  Outboxes(verbline::Runtime& runtime, const Options& options, const std::vector<Lane>& lanes)
      : source_(runtime, options.size) {
    for (const Lane& lane : lanes) {
      ends_.push_back({lane.endpoint.outbox<T>(lane.mailbox, {options.outbox_bytes}), lane.first});
    }
  }

  void send_rounds(std::size_t rounds) {
    const Stamp last = round_ + rounds * kStampStep;
    for (Stamp round = round_; round != last; round += kStampStep) {
      for (End& end : ends_) end.outbox.send(source_.stamped(end.first + round));
      if constexpr (std::is_same_v<T, Varied>) {
        if (scattered(~round) % kRoundsInMeanBurst == 0) flush();
      }
    }
    round_ = last;
  }

  void flush() {
    for (End& end : ends_) end.outbox.flush(kPatience);
  }

 private:
  static constexpr std::uint64_t kRoundsInMeanBurst = 256;

  struct End {
    verbline::Outbox<T> outbox;
    Stamp first;
  };

  Source<T> source_;
  std::vector<End> ends_;
  Stamp round_ = 0;
};

std::vector<Sender> make_senders(Client& client, const Options& options, std::uint64_t run) {
  std::vector<std::vector<Lane>> shares(options.senders);
  for (std::size_t lane = 0; lane < std::size_t{options.endpoints} * options.mailboxes; ++lane) {
    shares[lane % shares.size()].push_back(
        {client.endpoint(lane % options.endpoints), mailbox_name(run, lane / options.endpoints), lane});
  }
  std::vector<Sender> senders;
  senders.reserve(shares.size());
  for (const std::vector<Lane>& share : shares) {
    senders.push_back(with_message_type(options.size, options.style, [&]<class T>(std::type_identity<T>) {
      const auto outboxes = std::make_shared<Outboxes<T>>(client.runtime(), options, share);
      return Sender{[outboxes](std::size_t rounds) { outboxes->send_rounds(rounds); },
                    [outboxes] { outboxes->flush(); }, share.size()};
    }));
  }
  return senders;
}

void send_for(Sender& sender, std::size_t size, double seconds, Progress* progress) {
  constexpr std::size_t kBytesPerLook = 128 << 10;  // at the clock
  const std::size_t rounds = std::max<std::size_t>(1, kBytesPerLook / (size * sender.lanes));
  const auto start = Clock::now();
  for (double elapsed = 0; elapsed < seconds; elapsed = Seconds(Clock::now() - start).count()) {
    sender.send_rounds(rounds);
    sender.sent += rounds * sender.lanes;
    if (progress != nullptr) progress->show(elapsed / seconds, sender.sent);
  }
  sender.flush();
}

// Returns how many messages have been sent so far, all of them confirmed.
std::uint64_t send_together(std::vector<Sender>& senders, std::size_t size, double seconds) {
  std::vector<std::future<void>> others;
  for (std::size_t index = 1; index < senders.size(); ++index) {
    others.push_back(
        std::async(std::launch::async, send_for, std::ref(senders[index]), size, seconds, nullptr));
  }
  Progress progress(others.empty() ? "messages" : "messages from the first sender");
  send_for(senders.front(), size, seconds, &progress);
  for (auto& other : others) other.get();
  std::uint64_t sent = 0;
  for (const Sender& sender : senders) sent += sender.sent;
  return sent;
}

}  // namespace

Report measure_rate(const Options& options) {
  Client client(options);
  std::vector<Sender> senders = make_senders(client, options, client.open(Work::count).run);
  const Tally before = client.tally(send_together(senders, options.size, options.warmup_seconds));
  const Tally after = client.tally(send_together(senders, options.size, options.seconds));

  const std::uint64_t messages = after.received - before.received;
  const Seconds elapsed = Nanoseconds(after.clock_ns - before.clock_ns);
  const double rate = static_cast<double>(messages) / elapsed.count();
  Report report = client.report("rate");
  report.add_count("warmup_messages", "warm-up messages", before.received);
  report.add_count("messages", "messages in order", messages);
  report.add_number("seconds", "time at the receiver", elapsed.count(), " s");
  report.add_rate("messages_per_second", "message rate", rate, "");
  if (options.style != Style::mixed)
    report.add_rate("bytes_per_second", "bandwidth", rate * static_cast<double>(options.size), "B");
  return report;
}

}  // namespace bench

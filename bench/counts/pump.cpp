// A steady load of 32-byte messages, calls or round trips between two runtimes that one thread drives in
// turn. Neither side ever spins waiting for the other, so what a message costs here does not depend on the
// machine's speed or load.
#include <fmt/core.h>
#include <valgrind/callgrind.h>

#include <cstdint>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <string>

#include "bench/counts/patience.hpp"
#include "bench/program/lanes.hpp"
#include "bench/program/messages.hpp"

namespace {

using Tick = bench::Fixed<32>;

constexpr std::uint64_t kWarmUpMessages = 500'000;
constexpr std::uint64_t kWarmUpAlone = 5'000;
// A window that is still finding its width takes more memory now and then.
constexpr std::size_t kWindowBytes = 256 << 10;

std::uint64_t frames_sent(const verbline::Runtime& runtime) {
  constexpr std::string_view kName = "\nverbline_frames_sent_total ";
  const std::string metrics = runtime.metrics();
  const std::size_t at = metrics.find(kName);
  if (at == std::string::npos) throw std::runtime_error("metrics() has no verbline_frames_sent_total");
  return std::stoull(metrics.substr(at + kName.size()));
}

class Pump {
 public:
  explicit Pump(const std::string& address)
      : listener_(receiver_.listen(address)),
        registration_(receiver_.on<Tick>(
            "ticks",
            [this](verbline::Message<Tick>& tick) { lanes_.check(bench::stamp_of(tick, sizeof(Tick))); },
            {.window_bytes = kWindowBytes})),
        service_(receiver_.serve<Tick, Tick>("echo", [](auto& tick) { return *tick; },
                                             {.window_bytes = kWindowBytes})),
        endpoint_(sender_.connect(listener_.address())),
        outbox_(endpoint_.outbox<Tick>("ticks")),
        caller_(endpoint_.caller<Tick, Tick>("echo")) {}

  // These three return when `count` more messages have been checked.
  void call(std::uint64_t count, std::uint64_t in_flight) {
    const auto check = [this](verbline::Message<Tick>& tick) {
      lanes_.check(bench::stamp_of(tick, sizeof(Tick)));
    };
    for (const std::uint64_t end = lanes_.received() + count; lanes_.received() < end; poll_both()) {
      const std::uint64_t until = std::min(end, lanes_.received() + in_flight);
      while (bench::number_of(next_) < until &&
             caller_.try_call(source_.stamped(next_), std::chrono::hours(1), check) ==
                 verbline::SendResult::sent)
        next_ += bench::kStampStep;
      if (lanes_.wrong() > 0) throw std::runtime_error("a reply was damaged or out of order");
    }
  }
  void move(std::uint64_t count) {
    const bench::Stamp end = next_ + count * bench::kStampStep;
    while (lanes_.received() < bench::number_of(end)) {
      bench::Stamp next = next_;
      while (next != end && outbox_.try_send(source_.stamped(next)) == verbline::SendResult::sent) {
        next += bench::kStampStep;
      }
      next_ = next;
      poll_both();
      if (const auto error = outbox_.error()) throw verbline::Error(*error);
      if (lanes_.wrong() > 0) throw std::runtime_error("a message was damaged or out of order");
    }
  }

  // One at a time, each sent by the handler of the one before. Every poll finds exactly one.
  void bounce(std::uint64_t count) {
    if (!pong_) start_bouncing();
    for (const std::uint64_t end = lanes_.received() + count; lanes_.received() < end;) {
      receiver_.poll();
      sender_.poll();
      if (lanes_.wrong() > 0) throw std::runtime_error("a message was damaged or out of order");
    }
  }

  void close() {
    if (pong_) stop_bouncing();
    endpoint_.close();
    while (endpoint_.state() == verbline::State::closing) poll_both();
    poll_both();
  }

  std::uint64_t frames() const { return frames_sent(sender_) + frames_sent(receiver_); }

 private:
  void start_bouncing() {
    ping_ = receiver_.on<Tick>("ping", [this](verbline::Message<Tick>& tick) {
      if (!back_) back_ = tick.sender().outbox<Tick>("pong");
      pass_on(tick, *back_);
    });
    pong_ = sender_.on<Tick>("pong", [this](verbline::Message<Tick>& tick) { pass_on(tick, outbox_); });
    outbox_ = endpoint_.outbox<Tick>("ping");
    outbox_.send(source_.stamped(next_));
  }

  void stop_bouncing() {
    outbox_.cancel();
    back_->cancel();
  }

  [[gnu::always_inline]] void pass_on(verbline::Message<Tick>& tick, verbline::Outbox<Tick>& outbox) {
    lanes_.check(bench::stamp_of(tick, sizeof(Tick)));
    (void)outbox.try_send(source_.stamped(next_ += bench::kStampStep));
  }

  void poll_both() {
    sender_.poll();
    while (receiver_.poll() > 0) continue;
    sender_.poll();
  }

  bench::Lanes lanes_{1};
  verbline::Runtime receiver_{bench::patient_config()};
  verbline::Runtime sender_{bench::patient_config()};
  verbline::Listener listener_;
  verbline::Registration registration_;
  verbline::Registration service_;
  verbline::Endpoint endpoint_;
  verbline::Outbox<Tick> outbox_;
  verbline::Caller<Tick, Tick> caller_;
  bench::Source<Tick> source_{sender_, sizeof(Tick)};
  bench::Stamp next_ = 0;
  std::optional<verbline::Outbox<Tick>> back_;
  std::optional<verbline::Registration> ping_;
  std::optional<verbline::Registration> pong_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4)
    throw std::invalid_argument("usage: message-pump LISTEN_ADDRESS COUNT [CALLS_IN_FLIGHT | alone]");
  const std::uint64_t count = std::stoull(argv[2]);
  Pump pump(argv[1]);
  const bool alone = argc == 4 && std::string_view(argv[3]) == "alone";
  const std::uint64_t in_flight = argc == 4 && !alone ? std::stoull(argv[3]) : 0;
  const auto run = [&](std::uint64_t many) {
    if (alone) return pump.bounce(many);
    in_flight == 0 ? pump.move(many) : pump.call(many, in_flight);
  };
  const std::uint64_t warm_up = alone ? kWarmUpAlone : kWarmUpMessages;
  run(warm_up);
  const std::uint64_t frames_before = pump.frames();
  CALLGRIND_ZERO_STATS;
  run(count);
  CALLGRIND_DUMP_STATS;
  fmt::print("{{\"warmup_messages\":{},\"messages\":{},\"frames\":{}}}\n", warm_up, count,
             pump.frames() - frames_before);
  pump.close();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "message-pump: %s\n", error.what());
  return 1;
}

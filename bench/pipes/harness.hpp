// Times any way of carrying messages between two processes. A pipe has `send(Stamp)` and `Stamp receive()`,
// which block, and carries each stamp at both ends of a message of the given size.
#pragma once
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <span>
#include <stdexcept>
#include <string>

#include "bench/program/histogram.hpp"

namespace bench::pipes {

struct Options {
  bool serves = false;
  std::string address;
  std::size_t size = 32;
  bool one_way = false;
  bool reads_all = false;
  unsigned in_flight = 1;
  double seconds = 3;
  double warmup_seconds = 0.2;
};

// A message's number, and below it two flags.
using Stamp = std::uint64_t;
inline constexpr Stamp kWantsAnswer = 1;
inline constexpr Stamp kLast = 2;
inline constexpr Stamp kStep = 4;

inline void write_stamp(void* message, std::size_t size, Stamp stamp) {
  std::memcpy(message, &stamp, sizeof stamp);
  std::memcpy(static_cast<char*>(message) + size - sizeof stamp, &stamp, sizeof stamp);
}

inline Stamp read_stamp(const void* message, std::size_t size) {
  Stamp stamp = 0;
  std::memcpy(&stamp, message, sizeof stamp);
  if (std::memcmp(static_cast<const char*>(message) + size - sizeof stamp, &stamp, sizeof stamp) != 0)
    throw std::runtime_error("a message was damaged");
  return stamp;
}

inline constexpr char kFiller = 'x';

// For a receiver that sees a message where the sender wrote it. Unless it `reads_all`, most of the bytes
// never leave the sender's cache.
inline Stamp look_at(const void* message, std::size_t size, bool reads_all) {
  constexpr std::size_t kLine = 64;
  int others = 0;
  for (std::size_t at = kLine; reads_all && at < size - sizeof(Stamp); at += kLine)
    others |= static_cast<const char*>(message)[at] ^ kFiller;
  if (others != 0) throw std::runtime_error("a message was damaged");
  return read_stamp(message, size);
}

// Checks that stamps come in order.
class Sequence {
 public:
  Stamp check(Stamp stamp) {
    if (stamp / kStep != next_++) throw std::runtime_error("a message was lost or out of order");
    return stamp;
  }

 private:
  std::uint64_t next_ = 0;
};

// Reading the clock takes a fifth of the shortest round trips, so they are timed in groups.
inline constexpr unsigned kTimedTogether = 8;

void say_listening();
void print_rate(const char* name, double amount, Seconds);
void print_round_trips(const Histogram& groups);

// Parses the command line, and runs the way that it names.
using Ways = std::map<std::string, std::function<void(const Options&)>>;
int run_program(int argc, char** argv, const char* description, const Ways&) noexcept;

template <class Pipe>
void answer(Pipe& pipe) {
  Sequence sequence;
  for (Stamp stamp = 0; (stamp & kLast) == 0;) {
    stamp = sequence.check(pipe.receive());
    if ((stamp & kWantsAnswer) != 0) pipe.send(stamp);
  }
}

template <class Pipe>
class Client {
 public:
  Client(Pipe& pipe, const Options& options) : pipe_(pipe), options_(options) {}

  void run() {
    round_trip(0);  // which waits for the connection
    for (const bool counts : {false, true}) {
      const Nanoseconds length = from_seconds(counts ? options_.seconds : options_.warmup_seconds);
      const Stamp first = next_;
      Histogram round_trips;
      const auto start = Clock::now();
      const bool one_at_a_time = !options_.one_way && options_.in_flight == 1;
      one_at_a_time ? time_each(start + length, round_trips) : keep_sending(start + length);
      const std::uint64_t messages = (next_ - first) / kStep;
      if (!counts) continue;
      one_at_a_time ? print_round_trips(round_trips)
                    : print_rate("messages", static_cast<double>(messages), Clock::now() - start);
    }
    round_trip(kLast);
  }

 private:
  Stamp send(Stamp flags) {
    const Stamp stamp = next_ | flags;
    next_ += kStep;
    pipe_.send(stamp);
    return stamp;
  }

  void expect(Stamp stamp) {
    if (pipe_.receive() != stamp) throw std::runtime_error("an answer was lost or out of order");
  }

  void round_trip(Stamp flags) { expect(send(flags | kWantsAnswer)); }

  void time_each(Clock::time_point end, Histogram& round_trips) {
    auto last = Clock::now();
    do {
      for (unsigned count = 0; count < kTimedTogether; ++count) round_trip(0);
      const auto now = Clock::now();
      round_trips.add((now - last) / kTimedTogether);
      last = now;
    } while (last < end);
  }

  // It returns when everything has arrived.
  void keep_sending(Clock::time_point end) {
    const std::size_t between_clocks = std::clamp<std::size_t>((256 << 10) / options_.size, 1, 256);
    Stamp awaited = next_;
    do {
      for (std::size_t count = 0; count < between_clocks; ++count) {
        send(options_.one_way ? 0 : kWantsAnswer);
        if (options_.one_way || (next_ - awaited) / kStep < options_.in_flight) continue;
        expect(awaited | kWantsAnswer);
        awaited += kStep;
      }
    } while (Clock::now() < end);
    for (; !options_.one_way && awaited != next_; awaited += kStep) expect(awaited | kWantsAnswer);
    round_trip(0);
  }

  Pipe& pipe_;
  const Options& options_;
  Stamp next_ = 0;
};

template <class Pipe>
void drive(Pipe& pipe, const Options& options) {
  options.serves ? answer(pipe) : Client(pipe, options).run();
}

// A way whose two ends are the same class.
template <class Pipe, class... Arguments>
auto way(Arguments... arguments) {
  return [=](const Options& options) {
    Pipe pipe(options, arguments...);
    drive(pipe, options);
  };
}

}  // namespace bench::pipes

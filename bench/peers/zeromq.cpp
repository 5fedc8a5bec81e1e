// ZeroMQ PUSH/PULL doing the work of `verbline-bench rate`: one send a message, each checked by the receiver,
// which also counts the rate. An empty message ends the warm-up, and another the run.
#include <fmt/core.h>
#include <zmq.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/peers/zeromq_socket.hpp"
#include "bench/program/clocks.hpp"

namespace {

using bench::Clock;
using bench::require;
using bench::Seconds;

struct Options {
  std::string role;
  std::string address;
  std::size_t size = 32;
  double seconds = 3;
  double warmup_seconds = 0.2;
  int high_water_mark = 1000;
  bool zero_copy = false;
};

// The first and last word of a message hold its number. Without a copy its bytes must stay as they are, so
// then all hold 0.
void push(const Options& options) {
  std::vector<char> bytes(options.size);
  const bench::ZeromqSocket socket(ZMQ_PUSH, options.high_water_mark);
  require(zmq_connect(socket.get(), options.address.c_str()) == 0, "zmq_connect");
  std::uint64_t number = 0;
  const auto send_one = [&] {
    if (options.zero_copy) {
      zmq_msg_t message;
      zmq_msg_init_data(&message, bytes.data(), bytes.size(), nullptr, nullptr);
      return require(zmq_msg_send(&message, socket.get(), 0) >= 0, "zmq_msg_send");
    }
    std::memcpy(bytes.data(), &number, sizeof number);
    std::memcpy(&bytes[bytes.size() - sizeof number], &number, sizeof number);
    ++number;
    require(zmq_send(socket.get(), bytes.data(), bytes.size(), 0) >= 0, "zmq_send");
  };
  const std::size_t sends_per_look = std::max<std::size_t>(1, (128 << 10) / options.size);
  for (const double seconds : {options.warmup_seconds, options.seconds}) {
    for (const auto end = Clock::now() + bench::from_seconds(seconds); Clock::now() < end;) {
      for (std::size_t sends = 0; sends < sends_per_look; ++sends) send_one();
    }
    require(zmq_send(socket.get(), "", 0, 0) == 0, "zmq_send");
  }
}

void pull(const Options& options) {
  const bench::ZeromqSocket socket(ZMQ_PULL, options.high_water_mark);
  require(zmq_bind(socket.get(), options.address.c_str()) == 0, "zmq_bind");
  fmt::print(stderr, "listening on {}\n", options.address);
  zmq_msg_t message;
  zmq_msg_init(&message);
  std::uint64_t received = 0;
  const auto receive_phase = [&] {
    for (;; ++received) {
      const int size = zmq_msg_recv(&message, socket.get(), 0);
      require(size >= 0, "zmq_msg_recv");
      if (size == 0) return;
      const std::uint64_t number = options.zero_copy ? 0 : received;
      const char* bytes = static_cast<const char*>(zmq_msg_data(&message));
      if (static_cast<std::size_t>(size) != options.size || std::memcmp(bytes, &number, sizeof number) != 0 ||
          std::memcmp(bytes + size - sizeof number, &number, sizeof number) != 0) {
        throw std::runtime_error("a message was damaged or out of order");
      }
    }
  };
  receive_phase();
  const std::uint64_t before = received;
  const auto start = Clock::now();
  receive_phase();
  const Seconds elapsed = Clock::now() - start;
  zmq_msg_close(&message);
  fmt::print("{{\"messages_per_second\":{}}}\n", static_cast<double>(received - before) / elapsed.count());
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("The message rate of ZeroMQ PUSH/PULL. Give both sides the same options.");
  app.add_option("ROLE", options.role)->required()->check(CLI::IsMember({"pull", "push"}));
  app.add_option("ADDRESS", options.address, "tcp://HOST:PORT; pull listens there")->required();
  app.add_option("--size", options.size, "Bytes of a message")->check(CLI::Range(16, 1 << 30));
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  app.add_option("--warmup", options.warmup_seconds)->check(CLI::NonNegativeNumber);
  app.add_option("--hwm", options.high_water_mark, "Messages that may queue on each side");
  app.add_flag("--zero-copy", options.zero_copy, "Send without copying");
  CLI11_PARSE(app, argc, argv);
  (options.role == "pull" ? pull : push)(options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "zeromq-rate: %s\n", error.what());
  return 1;
}

#pragma once
#include <cstdint>
#include <functional>

#include "bench/program/client.hpp"
#include "bench/program/lanes.hpp"

namespace bench {

// Sends numbered messages for the server to send back, and checks what returns.
class Echo {
 public:
  // `on_echo` runs for each message that returns, on the progress thread if there is one.
  Echo(Client&, const Options&, std::uint64_t run, std::function<void()> on_echo);

  // One thread at a time.
  void send() { send_(kStampStep * sent_++); }
  std::uint64_t sent() const { return sent_; }

  // These two are safe from any thread. An echo counts once its `on_echo` has returned.
  std::uint64_t returned() const { return returned_.load(std::memory_order_acquire); }
  // Throws if either side has seen a wrong message.
  void verify(std::uint64_t messages);

 private:
  Client& client_;
  Lanes lanes_{1};
  std::uint64_t sent_ = 0;
  std::atomic<std::uint64_t> returned_{0};
  std::function<void(Stamp)> send_;
  std::function<void()> on_echo_;
  verbline::Registration registration_;
};

}  // namespace bench

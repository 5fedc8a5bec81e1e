// Everything that is sent to one peer: a thread for each lane, and at the end how many each sent.
#pragma once
#include <atomic>
#include <limits>
#include <mutex>
#include <semaphore>
#include <thread>

#include "payload.hpp"
#include "status.hpp"

namespace traffic {

inline constexpr std::uint64_t kUntilStopped = std::numeric_limits<std::uint64_t>::max();

struct Plan {
  Counts quota{kUntilStopped, kUntilStopped, kUntilStopped, 0};
  std::size_t largest = 1 << 20;
  std::size_t backlog = 1 << 20;
  bool hold_text = false;
  bool block = false;
  unsigned peers = 1;
};

// What all peers of one runtime share.
struct Shared {
  const Plan& plan;
  Pattern pattern{};
  std::atomic<bool> stopping{false};
  std::atomic<std::uint64_t> lent_buffers{0};
};

class Sender {
 public:
  Sender(verbline::Runtime& runtime, verbline::Endpoint endpoint, Shared& shared)
      : runtime_(runtime), endpoint_(std::move(endpoint)), shared_(shared), thread_([this] { run(); }) {}

  bool done() const { return done_; }
  std::uint64_t sent(std::size_t lane) const { return sent_[lane]; }
  std::uint64_t text_bytes_offered() const { return text_bytes_offered_; }  // with the one being sent
  // How many of the threads were ended by the endpoint's own error.
  unsigned interrupted() const { return interrupted_; }
  std::uint64_t last_interrupted_ms() const { return last_interrupted_ms_; }

 private:
  static constexpr unsigned kCallsInFlight = 256;

  void run() {
    {
      std::vector<std::jthread> threads;
      const auto spawn = [&](auto work) { threads.emplace_back([this, work] { attempt(work); }); };
      spawn([this] { send_all<Small>(kSmall, small_message); });
      spawn([this] {
        send_all<std::string>(kText, [this](auto number) {
          text_bytes_offered_ += text_size(number);
          return shared_.pattern.text(number, text_size(number));
        });
      });
      spawn([this] { send_all<Bulk>(kBulk, [this](auto number) { return bulk_message(number); }); });
      spawn([this] { call_all(); });
      if (shared_.plan.block) {
        spawn([this] { block_in_call(); });
        spawn([this] { block_in_flush(); });
      }
    }
    while (!shared_.stopping && endpoint_.state() != verbline::State::failed) {
      std::this_thread::sleep_for(kTick);
    }
    if (endpoint_.state() != verbline::State::failed) attempt([this] { send_totals(); });
    done_ = true;
  }

  // The only error that may end a thread is the one that ended the endpoint.
  template <class Work>
  void attempt(Work work) {
    try {
      work();
    } catch (const verbline::Error& error) {
      const auto cause = endpoint_.error();
      if (!cause || cause->errc() != error.errc())
        fail(std::string("a sender failed alone: ") + error.what());
      ++interrupted_;
      last_interrupted_ms_ = now_ms();
    }
  }

  bool wants_more(Lane lane) const {
    const std::uint64_t quota = shared_.plan.quota[lane];
    return quota == kUntilStopped ? !shared_.stopping : sent_[lane] < quota;
  }

  template <class T, class Make>
  void send_all(Lane lane, Make make) {
    auto outbox = endpoint_.outbox<T>(kLaneNames[lane], {.max_bytes = shared_.plan.backlog});
    for (; wants_more(lane); ++sent_[lane]) outbox.send(make(sent_[lane].load()));
    outbox.flush();
    if (outbox.confirmed() != sent_[lane]) fail("flush returned before everything was confirmed");
  }

  Bulk bulk_message(std::uint64_t number) {
    Bulk message{number, bulk_size(number, shared_.plan.largest), {}, {}};
    if (number % 5 == 4) {
      message.copied = shared_.pattern.text(number, message.size);
      return message;
    }
    const verbline::Buffer whole = runtime_.allocate(message.size);
    shared_.pattern.fill(number, whole.data(), whole.size());
    ++shared_.lent_buffers;
    // Spoiling it on release shows up any send or READ that touches it later.
    message.lent = whole.slice(0, whole.size(), [whole, &shared = shared_] {
      std::memset(whole.data(), 0xdd, whole.size());
      --shared.lent_buffers;
    });
    return message;
  }

  void call_all() {
    const auto caller = endpoint_.caller<Small, Small>(kLaneNames[kCalls]);
    for (; wants_more(kCalls); ++sent_[kCalls]) {
      const std::uint64_t number = sent_[kCalls];
      const auto check = [this, number](verbline::Message<Small>& reply) {
        if (!reply) fail(std::string("a call failed: ") + reply.error().what());
        if (*reply != small_message(~number)) fail("call " + std::to_string(number) + " got another's reply");
        call_slots_.release();
      };
      call_slots_.acquire();
      while (caller.try_call(small_message(number), verbline::forever, check) != verbline::SendResult::sent) {
        if (const auto error = caller.error()) throw verbline::Error(*error);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
    for (unsigned i = 0; i < kCallsInFlight; ++i) call_slots_.acquire();
  }

  void block_in_call() {
    endpoint_.caller<Small, Small>("unanswered").call(small_message(0), verbline::forever);
    fail("a call returned that nobody answered");
  }

  void block_in_flush() {
    auto outbox = endpoint_.outbox<Small>("unread");
    for (std::uint64_t number = 0;; ++number) {
      outbox.send(small_message(number));
      outbox.flush();
    }
  }

  void send_totals() {
    Counts totals{};
    std::ranges::copy(sent_, totals.begin());
    endpoint_.outbox<Counts>("totals").send(totals);
  }

  verbline::Runtime& runtime_;
  verbline::Endpoint endpoint_;
  Shared& shared_;
  std::array<std::atomic<std::uint64_t>, kLanes> sent_{};
  std::atomic<std::uint64_t> text_bytes_offered_{0};
  std::counting_semaphore<> call_slots_{kCallsInFlight};
  std::atomic<unsigned> interrupted_{0};
  std::atomic<std::uint64_t> last_interrupted_ms_{0};
  std::atomic<bool> done_{false};
  std::jthread thread_;
};

}  // namespace traffic

// Hundreds of endpoints between two runtimes: a hub that echoes, and a crowd that calls it.
#pragma once
#include <atomic>
#include <latch>
#include <thread>

#include "payload.hpp"
#include "status.hpp"

namespace traffic {

// Echoes until the cue.
inline void run_hub(verbline::Runtime& runtime, const std::string& address, const Cue& cue, Status& status) {
  std::atomic<std::uint64_t> calls{0};
  const auto echo = runtime.serve<std::string, std::string>("echo", [&calls](auto& request) {
    request.reply(*request);
    ++calls;
  });
  const verbline::Listener listener = runtime.listen(address);
  do {
    status.set("calls", calls);
    status.write();
  } while (!cue.came());
}

class Crowd {
 public:
  Crowd(verbline::Runtime& runtime, std::string address) : runtime_(runtime), address_(std::move(address)) {}

  // Each cue takes the next step, and one more ends. A step is `burst`, or a number of endpoints to add.
  void run(const std::vector<std::string>& steps, const Cue& cue, Status& status) {
    for (std::size_t done = 0;; ++done) {
      status.set("steps", done);
      status.set("endpoints", callers_.size());
      do status.write();
      while (!cue.came());
      if (done == steps.size()) return;
      if (steps[done] == "burst") {
        call_everyone(48, 4000);
      } else {
        add(std::stoul(steps[done]));
        call_everyone(1, 32);
      }
    }
  }

 private:
  void add(std::size_t endpoints) {
    for (std::size_t i = 0; i < endpoints; ++i) {
      callers_.push_back(runtime_.connect(address_).caller<std::string, std::string>("echo"));
    }
  }

  void call_everyone(std::size_t calls, std::size_t size) {
    const auto unanswered = std::make_shared<std::latch>(calls * callers_.size());
    for (const auto& caller : callers_) {
      for (std::size_t i = 0; i < calls; ++i) {
        const auto check = [this, unanswered, size,
                            number = ++number_](verbline::Message<std::string>& reply) {
          if (!reply) fail(reply.error().what());
          if (reply->size() != size || !pattern_.matches(number, reply->data(), size))
            fail("a wrong echo came");
          unanswered->count_down();
        };
        const std::string request = pattern_.text(number_, size);
        while (caller.try_call(request, verbline::forever, check) != verbline::SendResult::sent) {
          if (const auto error = caller.error()) fail(error->what());
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      }
    }
    unanswered->wait();
  }

  verbline::Runtime& runtime_;
  std::string address_;
  Pattern pattern_;
  std::vector<verbline::Caller<std::string, std::string>> callers_;
  std::uint64_t number_ = 0;
};

}  // namespace traffic

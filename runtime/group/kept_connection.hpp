#pragma once
#include "runtime/group/redialler.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Runtime::keep_connected. Thread-safe.
class KeptConnection final : public Routine, public RegistrationCore {
 public:
  KeptConnection(Loop& loop, EndpointTable& endpoints, EndpointTable::Dial dial,
                 PlainFunction<Endpoint> connected)
      : Routine(loop), endpoints_(endpoints), redialler_(std::move(dial)), connected_(std::move(connected)) {}

  void start() {  // throws
    const std::lock_guard lock(mutex_);
    redialler_.dial(endpoints_, *loop_, weak_from_this());
    wake();
  }

  void set_paused(bool /*paused*/) override {}
  void on_handle_destroyed() noexcept override {
    if (gate_.close()) connected_ = nullptr;
    wake();
  }

 private:
  std::optional<TimePoint> run() override {
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<EndpointCore>& endpoint = redialler_.endpoint();
    const CallbackGate::Entry entry(gate_, false);
    if (!entry || context_.shutting_down) {
      if (endpoint && endpoint->id() != handed_over_) endpoint->close(Duration::zero());
      return std::nullopt;
    }
    if (endpoint && endpoint->takes_calls() && std::exchange(handed_over_, endpoint->id()) != endpoint->id())
      context_.guard("a keep_connected callback", [&] { connected_(Endpoint(endpoint)); });
    if (!entry.closed_from_inside()) return redialler_.review(endpoints_, *loop_, weak_from_this());
    connected_ = nullptr;
    return std::nullopt;
  }

  EndpointTable& endpoints_;  // until the loops have closed
  std::mutex mutex_;          // so that the first endpoint is not looked at before start() has kept it
  Redialler redialler_;
  PlainFunction<Endpoint> connected_;
  CallbackGate gate_;
  std::uint64_t handed_over_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail

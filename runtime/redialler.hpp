#pragma once
#include "runtime/endpoint/endpoint_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Does the work of Runtime::keep_connected. Each step runs from an alarm, one at a time. It is thread-safe.
class Redialler final : public RegistrationCore, public std::enable_shared_from_this<Redialler> {
 public:
  Redialler(std::shared_ptr<Context> context, EndpointTable& endpoints, std::string_view address,
            ConnectOptions options, std::function<void(Endpoint)> connected)
      : context_(std::move(context)),
        endpoints_(endpoints),
        address_(address),
        options_(std::move(options)),
        connected_(std::move(connected)) {}

  void dial();  // throws
  void set_paused(bool /*paused*/) override {}
  void on_handle_destroyed() noexcept override;

 private:
  void watch(const std::shared_ptr<EndpointCore>&, const std::shared_ptr<Alarm>&, bool handed_over);
  void hand_over(const std::shared_ptr<EndpointCore>&);
  void rest();
  void redial();
  void await(const std::shared_ptr<Alarm>&, Task, Duration timeout);

  const std::shared_ptr<Context> context_;
  EndpointTable& endpoints_;  // until the loops have closed
  const std::string address_;
  const ConnectOptions options_;
  std::function<void(Endpoint)> connected_;
  CallbackGate gate_;
  std::atomic<bool> stopped_{false};
  Condition never_{*context_};
  std::shared_ptr<Alarm> pause_;
  unsigned brief_lives_ = 0;  // how many endpoints in a row ended soon after they were dialled
  TimePoint dialled_at_{};

  std::mutex mutex_;
  std::weak_ptr<Alarm> awaited_;
};

}  // namespace verbline::VERBLINE_ABI::detail

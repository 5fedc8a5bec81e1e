#include "runtime/endpoint/observers.hpp"

#include "runtime/progress/callback_gate.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Observers::Observer final : public RegistrationCore {
 public:
  explicit Observer(Observe callback) : callback_(std::move(callback)) {}

  void tell(Context& context, const Endpoint& endpoint, State state) {
    const std::lock_guard lock(one_at_a_time_);
    const CallbackGate::Entry entry(gate_, false);
    if (entry) context.guard("an on_state_change or on_change callback", [&] { callback_(endpoint, state); });
    if (entry.closed_from_inside()) callback_ = nullptr;
  }
  void set_paused(bool /*paused*/) override {}  // there is no sender to hold back
  void on_handle_destroyed() noexcept override {
    if (gate_.close()) callback_ = nullptr;
  }

 private:
  Observe callback_;
  std::mutex one_at_a_time_;
  CallbackGate gate_;
};

std::shared_ptr<RegistrationCore> Observers::add(Observe callback) {
  if (!callback) throw Error(Errc::bad_config, "on_state_change: the callback is empty");
  auto observer = std::make_shared<Observer>(std::move(callback));
  const std::lock_guard lock(mutex_);
  auto all = std::make_shared<All>(*observers_);
  std::erase_if(*all, [](const auto& each) { return each.expired(); });
  all->push_back(observer);
  observers_ = std::move(all);
  return observer;
}

void Observers::tell(Context& context, const Endpoint& endpoint, State state) noexcept {
  std::unique_lock lock(mutex_);
  const auto observers = observers_;
  lock.unlock();
  for (const auto& weak : *observers)
    if (const auto observer = weak.lock()) observer->tell(context, endpoint, state);
}

}  // namespace verbline::VERBLINE_ABI::detail

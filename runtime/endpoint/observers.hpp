#pragma once
#include <mutex>
#include <vector>

#include "runtime/context/context.hpp"
#include "verbline/mailbox.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The callbacks of Runtime::on_state_change, or of Group::on_change. Thread-safe.
class Observers : Immovable {
 public:
  using Observe = PlainFunction<const Endpoint&, State>;

  std::shared_ptr<RegistrationCore> add(Observe);
  void tell(Context&, const Endpoint&, State) noexcept;

 private:
  class Observer;

  std::mutex mutex_;
  using All = std::vector<std::weak_ptr<Observer>>;
  std::shared_ptr<const All> observers_ = std::make_shared<All>();  // replaced, so telling copies nothing
};

}  // namespace verbline::VERBLINE_ABI::detail

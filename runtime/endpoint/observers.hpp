#pragma once
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/progress/context.hpp"
#include "verbline/mailbox.hpp"

namespace verbline::detail {

// The callbacks of Runtime::on_state_change. Thread-safe.
class Observers : Immovable {
 public:
  using Callback = std::function<void(const Endpoint&, State)>;

  std::shared_ptr<RegistrationCore> add(Callback);
  void tell(Context&, const Endpoint&, State);

 private:
  class Observer;

  std::mutex mutex_;
  std::vector<std::weak_ptr<Observer>> observers_;
};

}  // namespace verbline::detail

#pragma once
#include "runtime/progress/loop.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Something that a loop brings to an end, once, and the callbacks that wait for that. Thread-safe.
class Ending : public std::enable_shared_from_this<Ending>, public Interface {
 public:
  bool is_complete() const { return complete_; }

 protected:
  explicit Ending(Loop& loop) : loop_(loop.shared_from_this()) {}

  // Has on_poked() run on the loop, or here if the loop has ended.
  void poke() noexcept;
  virtual void on_poked() noexcept = 0;
  void when_complete(Task);
  void complete() noexcept;  // from on_poked(), on the loop, or while there is no callback

  const std::shared_ptr<Loop> loop_;
  mutable std::mutex mutex_;

 private:
  void react() noexcept;
  void tell_soon() noexcept;
  void tell() noexcept;

  std::atomic<bool> complete_{false};
  std::vector<Task> callbacks_;
  RemoteJob poked_{loop_->remote(), [this] { react(); }};
  Callback tell_{[this] { tell(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail

#include "runtime/redialler.hpp"

#include "base/failure.hpp"
#include "runtime/protocol/backoff.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr Backoff kRedialBackoff{16ms, 2s};

}  // namespace

void Redialler::dial() {
  dialled_at_ = context_->platform->now();
  const std::shared_ptr<EndpointCore> core = endpoints_.connect(address_, options_);
  try {
    if (!pause_) pause_ = never_.make_alarm(nullptr, core->loop());
    const std::shared_ptr<Alarm> alarm = core->make_alarm(&core->loop());
    alarm->ring();
    await(
        alarm, [self = shared_from_this(), core, alarm] { self->watch(core, alarm, false); }, forever);
  } catch (...) {
    core->close(Duration::zero());
    throw;
  }
}

void Redialler::await(const std::shared_ptr<Alarm>& alarm, Task next, Duration timeout) {
  {
    const std::lock_guard lock(mutex_);
    awaited_ = alarm;
  }
  if (stopped_) alarm->ring();
  alarm->set(std::move(next), timeout);
}

void Redialler::watch(const std::shared_ptr<EndpointCore>& core, const std::shared_ptr<Alarm>& alarm,
                      bool handed_over) {
  if (stopped_) return handed_over ? void() : core->close(Duration::zero());
  alarm->prepare();
  const State state = core->fact(&EndpointCore::Facts::state);
  if (state == State::closed || state == State::failed) return rest();
  if (state == State::connected && !std::exchange(handed_over, true)) hand_over(core);
  await(
      alarm, [self = shared_from_this(), core, alarm, handed_over] { self->watch(core, alarm, handed_over); },
      forever);
}

void Redialler::hand_over(const std::shared_ptr<EndpointCore>& core) {
  const CallbackGate::Entry entry(gate_, false);
  if (!entry) return core->close(Duration::zero());
  context_->guard("a keep_connected callback", [&] { connected_(Endpoint(core)); });
  if (entry.closed_from_inside()) connected_ = nullptr;
}

// The pause grows while endpoints keep ending soon after they were dialled.
void Redialler::rest() {
  brief_lives_ = context_->platform->now() - dialled_at_ > kRedialBackoff.longest ? 0 : brief_lives_ + 1;
  std::byte random{};
  context_->platform->fill_random({&random, 1});
  pause_->prepare();
  await(
      pause_, [self = shared_from_this()] { self->redial(); },
      jittered(kRedialBackoff.pause(brief_lives_), random));
}

void Redialler::redial() try {
  if (!stopped_ && Loop::current() != nullptr && &Loop::current()->context() == context_.get()) dial();
} catch (const Error& error) {
  if (error.errc() != Errc::closed) rest();
} catch (const std::bad_alloc&) {
  rest();
}

void Redialler::on_handle_destroyed() noexcept {
  stopped_ = true;
  if (gate_.close()) connected_ = nullptr;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Alarm> alarm = awaited_.lock();
  lock.unlock();
  if (alarm) alarm->ring();
}

}  // namespace verbline::VERBLINE_ABI::detail

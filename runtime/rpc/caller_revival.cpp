#include "runtime/rpc/caller_revival.hpp"

#include "base/probe.hpp"
#include "runtime/rpc/caller_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

bool lacks_service(const CallerState& caller) {
  if (!caller.requests()->refusing()) return false;
  const Errc errc = caller.requests()->refusal().errc();
  return errc == Errc::mailbox_closed || errc == Errc::no_such_mailbox;
}

}  // namespace

// Those who wait for room go on waiting at the first channel, so each successor passes the word to it.
CallerRevival::Channel CallerRevival::for_new_call() {
  const std::lock_guard lock(mutex_);
  if (first_.spec().role != CallerRole::first || !lacks_service(latest_.caller ? *latest_.caller : first_))
    return latest_;
  VERBLINE_PROBE("call.caller_revived");
  const CallerState::Spec& spec = first_.spec();
  const bool was_closed = first_.requests()->refusal().errc() == Errc::mailbox_closed;
  Channel next{spec.host.open_caller(spec.service, spec.type,
                                     was_closed ? CallerRole::successor_of_closed : CallerRole::successor)};
  try {
    next.tag = tags_.add(next.caller);
    next.caller->requests()->on_writable([weak = first_.weak_from_this()] {
      if (const auto first = weak.lock()) first->revival().tell_writable();
    });
  } catch (const std::bad_alloc&) {
    next.caller->on_handle_destroyed();
    throw;
  }

  return latest_ = std::move(next);
}

std::shared_ptr<CallerState> CallerRevival::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_.caller;
}

void CallerRevival::cancel(std::uint64_t id) const noexcept {
  const std::lock_guard lock(mutex_);
  if (const auto caller = tags_.find(id)) caller->cancel(ChannelTags::untagged(id));
}

void CallerRevival::tell_writable() {
  first_.requests()->wake_waiters();
  std::unique_lock lock(mutex_);
  const auto callback = on_writable_;
  lock.unlock();
  if (const CallbackGate::Entry entry(gate_, false); entry && callback) (*callback)();
}

void CallerRevival::on_writable(PlainFunction<> callback) {
  auto other = callback ? std::make_shared<PlainFunction<>>(std::move(callback)) : nullptr;
  std::unique_lock lock(mutex_);
  if (!has_had_callback_) first_.spec().host.tell_of_end(first_.weak_from_this());
  has_had_callback_ = true;
  on_writable_.swap(other);
  lock.unlock();
  first_.requests()->on_writable([weak = first_.weak_from_this()] {
    if (const auto first = weak.lock()) first->revival().tell_writable();
  });
}

void CallerRevival::drop_callback() noexcept {
  std::unique_lock lock(mutex_);
  const auto dropped = std::move(on_writable_);
  lock.unlock();
}

void CallerRevival::on_handle_destroyed() noexcept {
  gate_.close();
  drop_callback();
  if (const auto caller = latest()) caller->on_handle_destroyed();
}

}  // namespace verbline::VERBLINE_ABI::detail

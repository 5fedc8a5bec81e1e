// Plain C++20 awaitables, for any coroutine type. One that has to wait resumes on a progress thread, as a
// callback: the one that it was suspended on, if it was on one. Destroying a suspended coroutine ends its
// wait, cancels its call, and loses no message; it must not race with its resumption.
//
// A wait keeps what it needs, so its handle may be moved, or destroyed, which ends it. A pending send or
// flush counts as the one thread that uses the outbox.
#pragma once
#include <coroutine>

#include "verbline/detail/waiting/wait.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

template <class Op>
class [[nodiscard]] Awaitable {
 public:
  explicit Awaitable(Op operation) : wait_(std::make_shared<Suspension>(std::move(operation))) {}
  Awaitable(Awaitable&&) noexcept = default;
  Awaitable& operator=(Awaitable&&) = delete;
  ~Awaitable() {
    if (wait_) wait_->abandon();
  }

  bool await_ready() const noexcept { return false; }
  bool await_suspend(std::coroutine_handle<> coroutine) {
    const std::shared_ptr<Suspension> wait = wait_;  // another thread may resume it, and destroy this
    wait->coroutine = coroutine;
    wait->stay_on_this_thread();
    if (Op::kGetsReply || may_go_on()) return !wait->advance();
    return wait->take_turn_later();
  }
  typename Op::Value await_resume() {
    Op& operation = wait_->op();
    if (operation.error) std::rethrow_exception(operation.error);
    if constexpr (!std::is_void_v<typename Op::Value>) return std::move(*operation.value);
  }

 private:
  struct Suspension final : Wait<Suspension, Op> {
    using Wait<Suspension, Op>::Wait;
    using Wait<Suspension, Op>::op;
    void hop() { this->step(); }
    void finish() const { coroutine.resume(); }
    std::coroutine_handle<> coroutine;
  };

  std::shared_ptr<Suspension> wait_;
};

}  // namespace detail

// These give what receive() gives.
template <class T>
auto async_receive(Mailbox<T>& mailbox) {
  return detail::Awaitable(detail::Receiving<T>(detail::Inner::inbox(mailbox)));
}
template <class Out, class In>
auto async_receive(Stream<Out, In>& stream) {
  return detail::Awaitable(detail::Receiving<In>(detail::Inner::inbox(stream)));
}

template <class T>
auto async_receive(Subscription<T>& subscription) {
  return detail::Awaitable(detail::Receiving<T>(detail::Inner::inbox(subscription)));
}

// The rest throw what their blocking forms throw.
template <class T>
auto async_send(Outbox<T>& outbox, std::type_identity_t<T> message) {
  return detail::Awaitable(detail::Sending<T>(detail::Inner::outbox(outbox), std::move(message)));
}
template <class Out, class In>
auto async_send(Stream<Out, In>& stream, std::type_identity_t<Out> message) {
  return detail::Awaitable(detail::Sending<Out>(detail::Inner::outbox(stream), std::move(message)));
}
template <class OutboxOrStream>
auto async_flush(OutboxOrStream& sender) {
  return detail::Awaitable(detail::Flushing(detail::Inner::outbox(sender)));
}
template <class T, class Reply>
auto async_call(const Caller<T, Reply>& caller, std::type_identity_t<T> request, CallOptions options = {}) {
  return detail::Awaitable(
      detail::Calling<T, Reply>(detail::Inner::owner(caller), std::move(request), std::move(options)));
}
template <class T>
auto async_publish(Topic<T>& topic, std::type_identity_t<T> message) {
  return detail::Awaitable(detail::Sending<T>(detail::Inner::core(topic), std::move(message)));
}
template <class T>
auto async_wait(Subscription<T>& subscription) {
  return detail::Awaitable(detail::Subscribing(detail::Inner::core(subscription)));
}
inline auto async_wait(const Group& group, std::size_t members = 1) {
  return detail::Awaitable(detail::AwaitingMembers(detail::Inner::core(group), members));
}
inline auto async_wait(Transfer transfer) { return detail::Awaitable(detail::Awaiting(std::move(transfer))); }
inline auto async_wait(Endpoint endpoint) { return detail::Awaitable(detail::Awaiting(std::move(endpoint))); }

}  // namespace VERBLINE_ABI
}  // namespace verbline

// The waits of await.hpp for Boost.Asio, with any completion token: a callback, use_awaitable, use_future.
//
// A receive completes with (Message<T>), a call with (std::exception_ptr, Reply), and the rest with
// (std::exception_ptr). They complete on the token's executor, or on a progress thread if it has none, and
// honour its cancellation slot from Boost 1.77. A wait that is cancelled, or whose io_context is destroyed,
// loses no message. With threads = 0, one thread must run both the executor and an AsioDriver.
#pragma once
#include <utility>  // Boost 1.74 needs it, and does not include it
// clang-format off
#include <boost/asio/posix/stream_descriptor.hpp>
// clang-format on

#include "verbline/await.hpp"
#include "verbline/detail/waiting/asio_call.hpp"
#include "verbline/detail/waiting/asio_service.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

template <class T, class Token>
auto async_receive(Mailbox<T>& mailbox, Token&& token) {
  return detail::initiate<detail::Receiving<T>>(std::forward<Token>(token), detail::Inner::inbox(mailbox));
}
template <class Out, class In, class Token>
auto async_receive(Stream<Out, In>& stream, Token&& token) {
  return detail::initiate<detail::Receiving<In>>(std::forward<Token>(token), detail::Inner::inbox(stream));
}
template <class T, class Token>
auto async_receive(Subscription<T>& subscription, Token&& token) {
  return detail::initiate<detail::Receiving<T>>(std::forward<Token>(token),
                                                detail::Inner::inbox(subscription));
}
template <class T, class Token>
auto async_send(Outbox<T>& outbox, std::type_identity_t<T> message, Token&& token) {
  return detail::initiate<detail::Sending<T>>(std::forward<Token>(token), detail::Inner::outbox(outbox),
                                              std::move(message));
}
template <class Out, class In, class Token>
auto async_send(Stream<Out, In>& stream, std::type_identity_t<Out> message, Token&& token) {
  return detail::initiate<detail::Sending<Out>>(std::forward<Token>(token), detail::Inner::outbox(stream),
                                                std::move(message));
}
template <class OutboxOrStream, class Token>
auto async_flush(OutboxOrStream& sender, Token&& token) {
  return detail::initiate<detail::Flushing>(std::forward<Token>(token), detail::Inner::outbox(sender));
}
template <class T, class Reply, class Token>
auto async_call(const Caller<T, Reply>& caller, std::type_identity_t<T> request, const CallOptions& options,
                Token&& token) {
  return detail::initiate_call(std::forward<Token>(token), caller, std::move(request), options);
}
template <class T, class Token>
auto async_publish(Topic<T>& topic, std::type_identity_t<T> message, Token&& token) {
  return detail::initiate<detail::Sending<T>>(std::forward<Token>(token), detail::Inner::core(topic),
                                              std::move(message));
}
template <class T, class Token>
auto async_wait(Subscription<T>& subscription, Token&& token) {
  return detail::initiate<detail::Subscribing>(std::forward<Token>(token), detail::Inner::core(subscription));
}
template <class Token>
auto async_wait(const Group& group, std::size_t members, Token&& token) {
  return detail::initiate<detail::AwaitingMembers>(std::forward<Token>(token), detail::Inner::core(group),
                                                   members);
}
template <class Token>
auto async_wait(Transfer transfer, Token&& token) {
  return detail::initiate<detail::Awaiting<Transfer>>(std::forward<Token>(token), std::move(transfer));
}
template <class Token>
auto async_wait(Endpoint endpoint, Token&& token) {
  return detail::initiate<detail::Awaiting<Endpoint>>(std::forward<Token>(token), std::move(endpoint));
}

#ifdef BOOST_ASIO_HAS_CO_AWAIT
// As Runtime::serve, for a coroutine(Request<T, Reply>&) that gives an awaitable<Reply> or an
// awaitable<void>. It runs on the executor, for many requests at once, and its request lasts until it ends.
// The executor's context must outlive the Registration, or own it.
template <class T, class Reply, class Coroutine>
Registration co_serve(const boost::asio::any_io_executor& executor, Runtime& runtime, std::string_view name,
                      Coroutine coroutine, MailboxOptions options = {}) {
  return runtime.serve<T, Reply>(
      name, detail::CoroutineService<T, Reply, Coroutine>(executor, std::move(coroutine)),
      std::move(options));
}
#endif

// Polls a runtime with threads = 0 from an executor, for as long as it lives: when it has work, and for
// Config::spin after that, in turn with the executor's other handlers. Use and destroy it on that executor's
// thread, or while that is not running, and before the runtime.
class AsioDriver : detail::Immovable {
 public:
  AsioDriver(const boost::asio::any_io_executor& executor, Runtime& runtime)
      : state_(std::make_shared<State>(
            State{&runtime, detail::Inner::spin(runtime), {executor, runtime.fd()}})) {
    if (const auto* plain = detail::plain_in(executor)) state_->waits = &detail::AsioWaits::of(*plain);
    wait(state_);
  }
  ~AsioDriver() {
    detail::Inner::make_fd_ready(*std::exchange(state_->runtime, nullptr));  // for whoever polls it next
    state_->ready.release();  // the descriptor is the runtime's
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr unsigned kMostPollsATurn = 8;
  struct State {
    Runtime* runtime;
    Duration spin;
    boost::asio::posix::stream_descriptor ready;
    detail::AsioWaits* waits = nullptr;
  };

  static void wait(const std::shared_ptr<State>& state) {
    state->ready.async_wait(boost::asio::posix::descriptor_base::wait_read,
                            [state](boost::system::error_code error) {
                              if (!error) take_turn(state, Clock::now(), true);
                            });
  }
  // Only the first turn after a wait, and the last before one, need to deal with the descriptor.
  static void take_turn(const std::shared_ptr<State>& state, Clock::time_point last_work, bool fully) {
    if (state->runtime == nullptr) return;
    const detail::DriverTurn turn(state->waits);
    const bool worked = fully ? state->runtime->poll() != 0 : poll_while_busy(*state);
    if (state->runtime == nullptr) return;  // a callback may have destroyed the driver
    const Clock::time_point now = Clock::now();
    if (worked) last_work = now;
    const bool is_idle = now - last_work >= state->spin;
    if (is_idle && fully) return wait(state);
    boost::asio::post(state->ready.get_executor(), [=] { take_turn(state, last_work, is_idle); });
  }
  // Asio makes a system call between two turns.
  static bool poll_while_busy(const State& state) {
    unsigned polls = 0;
    while (polls < kMostPollsATurn && state.runtime != nullptr &&
           detail::Inner::poll_unarmed(*state.runtime) != 0)
      ++polls;
    return polls != 0;
  }

  std::shared_ptr<State> state_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

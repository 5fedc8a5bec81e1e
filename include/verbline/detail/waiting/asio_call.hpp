// Joins a call to an Asio completion handler. One that finds room and cannot be cancelled only awaits
// its reply, so it skips the Wait, which would cost more than the call.
#pragma once
#include "verbline/detail/waiting/asio_wait.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Asio moves the arguments of an operation several times, and most calls have only a timeout.
struct HeldOptions {
  explicit HeldOptions(const CallOptions& options) : timeout(options.timeout) {
    if (!options.metadata.empty() || options.stop.stop_possible() || !options.affinity.empty() ||
        options.idempotent) [[unlikely]]
      all = std::make_shared<const CallOptions>(options);
  }
  CallOptions whole() const { return all ? *all : CallOptions{.timeout = timeout}; }

  Duration timeout;
  std::shared_ptr<const CallOptions> all;
};

// It belongs to its call's completion, which is sure to run, and then to its executor or the DriverTurn.
template <class Reply, class Handler, class Executor>
class AsioCall final : public AsioWaits::Member {
 public:
  // Whatever keeps the call from being sent, a Wait then waits for it or reports it.
  template <class T>
  static void begin(Handler&& handler, const Executor& executor, CallerOwner caller, T& request,
                    const HeldOptions& options) {
    AsioWaits::Listed<AsioCall> call = listed_in(AsioWaits::of(executor), executor);
    call->handler_.emplace(std::move(handler));
    call->caller_ = std::move(caller);
    if (call->try_start(request, options)) return void(call.release());
    begin_wait(Calling<T, Reply>(std::move(call->caller_), std::move(request), options.whole()),
               std::move(*call->handler_), executor);
  }

 private:
  AsioCall(AsioWaits& waits, const Executor& executor) : waits_(waits), work_(std::in_place, executor) {
    waits.add(*this);
  }
  static AsioWaits::Listed<AsioCall> listed_in(AsioWaits& waits, const Executor& executor) {
    DriverTurn* turn = DriverTurn::of(waits);
    AsioCall* spare = turn != nullptr ? turn->take_spare<AsioCall>() : nullptr;
    return {spare != nullptr ? spare : new AsioCall(waits, executor), {&waits}};
  }

  // Once it is sent, another thread may end it at any time.
  template <class T>
  bool try_start(const T& request, const HeldOptions& options) noexcept try {
    if (!caller_ || (options.all && options.all->stop.stop_possible())) return false;
#ifdef VERBLINE_ASIO_CANCELS
    if (asio::get_associated_cancellation_slot(*handler_).is_connected()) return false;
#endif
    const auto done = [this](const Outcome& outcome) { complete(outcome); };
    const auto start = [&](const auto& how) {
      return caller_->get()->start(erase_type(request, measure(request)), how, done, id_);
    };
    return (options.all ? start(*options.all) : start(options.timeout)) == SendResult::sent;
  } catch (...) {
    return false;
  }

  void complete(const Outcome& outcome) {
    reply_.keep(outcome);
    DriverTurn* turn = DriverTurn::of(waits_);
    if (turn == nullptr) return pass_to_executor();
    keep_exceptions_for(work_->get_executor(), [this] { finish(); });
    handler_.reset();
    reply_.error = nullptr;
    reply_.value.reset();
    turn->keep_spare(this);
  }
  void pass_to_executor() {
    const std::unique_lock context_lives = waits_.remove_unless_shut_down(*this);
    if (!context_lives) return delete_if_last();
    const Executor executor = work_->get_executor();
    asio::post(executor, [call = std::unique_ptr<AsioCall>(this)] { call->finish(); });
  }
  void finish() {
    caller_.reset();
    conclude(reply_, *handler_);
  }

  void on_shutdown() noexcept override {
    kept_ = waits_.shared_from_this();
    caller_->get()->cancel(id_);
    handler_.reset();
    work_.reset();
    delete_if_last();
  }
  // Of the completion and the shutdown.
  void delete_if_last() {
    if (one_is_over_.exchange(true)) delete this;
  }

  AsioWaits& waits_;
  std::shared_ptr<AsioWaits> kept_;  // past the shutdown
  std::optional<asio::executor_work_guard<Executor>> work_;
  std::optional<Handler> handler_;
  CallerOwner caller_;
  std::uint64_t id_ = 0;
  Replied<Reply> reply_;
  std::atomic<bool> one_is_over_{false};
};

template <class T, class Reply, class Token>
auto initiate_call(Token&& token, const Caller<T, Reply>& caller, std::type_identity_t<T>&& request,
                   const CallOptions& options) {
  const auto begin = []<class Given>(Given&& given, CallerOwner owner, T&& value,
                                     const HeldOptions& settings) {
    using Handler = std::decay_t<Given>;
    std::conditional_t<std::is_same_v<Given, Handler>, Handler&, Handler> handler =
        given;  // copies an lvalue
    with_executor_of(handler, [&]<class Executor>(const Executor& executor) {
      if constexpr (has_loop<Executor>) {
        AsioCall<Reply, Handler, Executor>::begin(std::move(handler), executor, std::move(owner), value,
                                                  settings);
      } else {
        begin_wait(Calling<T, Reply>(std::move(owner), std::move(value), settings.whole()),
                   std::move(handler), executor);
      }
    });
  };
  return Initiator<typename SignatureOf<Replied<Reply>>::type, std::decay_t<Token>>::run(
      begin, std::forward<Token>(token), Inner::owner(caller), std::move(request), HeldOptions(options));
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

// Joins a Wait to an Asio completion handler.
#pragma once
#include <boost/asio/async_result.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>

#include "verbline/detail/waiting/asio_context.hpp"
#include "verbline/detail/waiting/asio_timeout.hpp"
#include "verbline/detail/waiting/wait.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Hands a handler what its operation came to.
template <class Op, class Handler>
void conclude(Op& operation, Handler& handler) {
#ifdef VERBLINE_ASIO_CANCELS
  asio::get_associated_cancellation_slot(handler).clear();
#endif
  using Value = typename Op::Value;
  if constexpr (Op::kTakesMessage) {
    std::move(handler)(std::move(*operation.value));
  } else if constexpr (std::is_void_v<Value>) {
    std::move(handler)(operation.error);
  } else {
    std::move(handler)(operation.error, operation.error ? Value() : std::move(*operation.value));
  }
}

template <class Op, class Handler, class Executor>
class AsioWait final : public Wait<AsioWait<Op, Handler, Executor>, Op>, public AsioWaits::Member {
 public:
  AsioWait(Op&& operation, Handler&& handler, const Executor& executor)
      : Wait<AsioWait, Op>(std::move(operation)),
        work_(std::in_place, executor),
        handler_(std::move(handler)) {}

  // A message is taken only where its handler then runs, so none is lost with a loop that stops.
  void begin() {
    if constexpr (has_loop<Executor>) {
      waits_ = AsioWaits::of(executor()).shared_from_this();
      self_ = this->shared_from_this();
      waits_->add(*this);
    }
#ifdef VERBLINE_ASIO_CANCELS
    if (auto slot = asio::get_associated_cancellation_slot(*handler_); slot.is_connected()) {
      slot.assign([weak = this->weak_from_this()](asio::cancellation_type type) {
        using enum asio::cancellation_type;
        const auto wait = type == none ? nullptr : weak.lock();
        if (wait) wait->cancel((type & (terminal | partial)) == none);
      });
    }
#endif
    if (!Op::kTakesMessage) {
      if (!this->advance()) return;
      this->reopen();
    }
    if constexpr (has_loop<Executor>) {
      asio::post(executor(), next_step());
    } else {
      this->hop_from_runtime();
    }
  }

  void hop() {
    if constexpr (has_loop<Executor>) {
      waits_->use_unless_shut_down([this] {
        const Executor copy = executor();
        keep_exceptions_for(copy, [&] {
          if constexpr (std::is_same_v<Executor, PlainExecutor>) {
            if (copy.running_in_this_thread()) return this->step();
          }
          asio::dispatch(copy, next_step());
        });
      });
    } else {
      asio::dispatch(executor(), next_step());
    }
  }

  void finish() {
    const auto work = std::exchange(work_, std::nullopt);
    Handler handler = std::move(*handler_);
    handler_.reset();
    if constexpr (has_loop<Executor>) waits_->remove(*this);
    self_.reset();
    conclude(this->op(), handler);
  }

 private:
  auto next_step() {
    return [wait = this->shared_from_this()] { wait->step(); };
  }
  // Only until the handler has gone, since a strand must not outlive its context.
  Executor executor() const { return work_->get_executor(); }
  void on_shutdown() noexcept override {
    const std::shared_ptr<AsioWait> self = std::move(self_);
    this->abandon();
    handler_.reset();
    work_.reset();
  }

  std::optional<asio::executor_work_guard<Executor>> work_;
  std::optional<Handler> handler_;
  std::shared_ptr<AsioWaits> waits_;
  std::shared_ptr<AsioWait> self_;  // while it is listed there
};

template <class Op, class Value = typename Op::Value>
struct SignatureOf {
  using type = std::conditional_t<Op::kTakesMessage, void(Value), void(std::exception_ptr, Value)>;
};
template <class Op>
struct SignatureOf<Op, void> {
  using type = void(std::exception_ptr);
};

template <class Op, class Handler, class Executor>
void begin_wait(Op operation, Handler handler, const Executor& executor) {
  std::make_shared<AsioWait<Op, Handler, Executor>>(std::move(operation), std::move(handler), executor)
      ->begin();
}

// The operation is on the heap, since Asio moves its arguments many times.
template <class Op, class Token, class... Args>
auto initiate(Token&& token, Args&&... args) {
  const auto begin = []<class Handler>(Handler&& handler, std::unique_ptr<Op> operation) {
    with_executor_of(handler, [&](const auto& executor) {
      begin_wait(std::move(*operation), std::forward<Handler>(handler), executor);
    });
  };
  return Initiator<typename SignatureOf<Op>::type, std::decay_t<Token>>::run(
      begin, std::forward<Token>(token), std::make_unique<Op>(std::forward<Args>(args)...));
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

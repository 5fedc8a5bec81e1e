// Joins a Wait to an Asio completion handler.
#pragma once
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/io_context_strand.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/system_executor.hpp>
#include <boost/intrusive/list.hpp>
#include <thread>
#if __has_include(<boost/asio/associated_cancellation_slot.hpp>)
#include <boost/asio/associated_cancellation_slot.hpp>
#define VERBLINE_ASIO_CANCELS 1
#endif

#include "verbline/detail/wait.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

namespace asio = boost::asio;

// The waits of one execution context, which must destroy their handlers when it shuts down. Thread-safe.
class AsioWaits : Immovable {
 public:
  struct Member : boost::intrusive::list_base_hook<>, Interface {
    virtual void drop_handler() noexcept = 0;
    std::shared_ptr<Member> self;  // while it is listed
  };

  // The look-up takes a lock. Another context may take the address of one that has shut down.
  template <class Executor>
  static const std::shared_ptr<AsioWaits>& of(asio::execution_context& context) {
    thread_local std::pair<const asio::execution_context*, std::shared_ptr<AsioWaits>> last;
    if (last.first != &context || last.second->is_shut_down())
      last = {&context, asio::use_service<Service<Executor>>(context).waits};
    return last.second;
  }

  void add(std::shared_ptr<Member> member) {
    const std::lock_guard lock(mutex_);
    members_.push_back(*member);
    members_.back().self = std::move(member);
  }
  void remove(Member& member) {
    const std::lock_guard lock(mutex_);
    members_.erase(members_.iterator_to(member));
    member.self.reset();
  }
  bool is_shut_down() const { return shut_down_; }
  template <class Use>
  void use_unless_shut_down(Use use) {
    ++users_;
    const auto leave = [](std::atomic<unsigned>* users) { --*users; };
    const std::unique_ptr<std::atomic<unsigned>, decltype(leave)> inside(&users_, leave);
    if (!shut_down_) use();
  }

 private:
  // One for each kind of executor, so that it is made after that one's own service, and shut down before it.
  template <class Executor>
  struct Service final : asio::execution_context::service {
    using key_type = Service;
    static inline asio::execution_context::id id;

    explicit Service(asio::execution_context& context) : service(context) {}
    void shutdown() override { waits->shut_down(); }
    const std::shared_ptr<AsioWaits> waits = std::make_shared<AsioWaits>();
  };

  // No thread runs the context any more, so only one that is posting to it can be inside.
  void shut_down() {
    shut_down_ = true;
    while (users_ != 0) std::this_thread::yield();
    while (!members_.empty()) {
      const std::shared_ptr<Member> member = std::move(members_.front().self);
      members_.pop_front();
      member->drop_handler();
    }
  }

  std::mutex mutex_;
  boost::intrusive::list<Member> members_;
  std::atomic<unsigned> users_{0};
  std::atomic<bool> shut_down_{false};
};

template <class Op, class Handler, class Executor>
class AsioWait final : public Wait<AsioWait<Op, Handler, Executor>, Op>, public AsioWaits::Member {
  static constexpr bool kIsPlain = std::is_same_v<Executor, asio::io_context::executor_type>;
  static constexpr bool kIsOldStrand = std::is_same_v<Executor, asio::io_context::strand>;
  // Posting to the others, such as a bare callback's or a future's, would start Asio's own threads.
  static constexpr bool kHasLoop =
      kIsOldStrand || (!std::is_same_v<Executor, asio::system_executor> &&
                       !std::is_same_v<Executor, asio::associated_executor_t<Nothing>> &&
                       std::is_constructible_v<asio::any_io_executor, Executor>);

 public:
  AsioWait(Op&& operation, Handler&& handler, const Executor& executor)
      : Wait<AsioWait, Op>(std::move(operation)),
        work_(std::in_place, executor),
        handler_(std::move(handler)) {}

  // A message is taken only where its handler then runs, so none is lost with a loop that stops.
  void begin(const std::shared_ptr<AsioWait>& self) {
    if constexpr (kIsOldStrand) {
      waits_ = AsioWaits::of<Executor>(executor().context());
    } else if constexpr (kHasLoop) {
      waits_ = AsioWaits::of<Executor>(asio::query(executor(), asio::execution::context));
    }
    if constexpr (kHasLoop) waits_->add(self);
#ifdef VERBLINE_ASIO_CANCELS
    if (auto slot = asio::get_associated_cancellation_slot(*handler_); slot.is_connected()) {
      slot.assign([weak = this->weak_from_this()](asio::cancellation_type /*type*/) {
        if (const auto wait = weak.lock()) wait->cancel();
      });
    }
#endif
    if (!Op::kTakesMessage) {
      if (!this->advance()) return;
      this->reopen();
    }
    if constexpr (kHasLoop) {
      asio::post(executor(), next_step());
    } else {
      this->hop_from_runtime();
    }
  }

  void hop() {
    if constexpr (kHasLoop) {
      waits_->use_unless_shut_down([this] {
        const Executor copy = executor();
        keep_exceptions_for(copy, [&] {
          if constexpr (kIsPlain) {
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
    if constexpr (kHasLoop) waits_->remove(*this);
#ifdef VERBLINE_ASIO_CANCELS
    asio::get_associated_cancellation_slot(handler).clear();
#endif
    using Value = typename Op::Value;
    Op& operation = this->op();
    if constexpr (Op::kTakesMessage) {
      std::move(handler)(std::move(*operation.value));
    } else if constexpr (std::is_void_v<Value>) {
      std::move(handler)(operation.error);
    } else {
      std::move(handler)(operation.error, operation.error ? Value() : std::move(*operation.value));
    }
  }

 private:
  auto next_step() {
    return [wait = this->shared_from_this()] { wait->step(); };
  }
  // Only until the handler has gone, since a strand must not outlive its context.
  Executor executor() const { return work_->get_executor(); }
  // Under an AsioDriver a handler runs inside poll(), which would only log what it throws.
  template <class Work>
  static void keep_exceptions_for(const Executor& executor, Work work) try {
    work();
  } catch (...) {
    asio::post(executor, [thrown = std::current_exception()] { std::rethrow_exception(thrown); });
  }
  void drop_handler() noexcept override {
    this->abandon();
    handler_.reset();
    work_.reset();
  }

  std::optional<asio::executor_work_guard<Executor>> work_;
  std::optional<Handler> handler_;
  std::shared_ptr<AsioWaits> waits_;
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
void begin_wait(Op& operation, Handler& handler, const Executor& executor) {
  if constexpr (std::is_same_v<Executor, asio::any_io_executor>) {  // which is slow to copy and to use
    using Plain = asio::io_context::executor_type;
    if (executor.target_type() == typeid(Plain))
      return begin_wait(operation, handler, *executor.template target<Plain>());
  }
  const auto wait =
      std::make_shared<AsioWait<Op, Handler, Executor>>(std::move(operation), std::move(handler), executor);
  wait->begin(wait);
}

// The operation is on the heap, since Asio moves its arguments many times.
template <class Op, class Token, class... Args>
auto initiate(Token&& token, Args&&... args) {
  const auto begin = [](auto&& handler, std::unique_ptr<Op> operation) {
    auto own = std::forward<decltype(handler)>(handler);
    begin_wait(*operation, own, asio::get_associated_executor(own));
  };
  return asio::async_initiate<Token, typename SignatureOf<Op>::type>(
      begin, token, std::make_unique<Op>(std::forward<Args>(args)...));
}

}  // namespace verbline::detail

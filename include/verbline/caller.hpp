#pragma once
#include <functional>

#include "verbline/detail/function.hpp"
#include "verbline/message.hpp"

namespace verbline::inline VERBLINE_ABI {
namespace detail {

// How a call ended: with `error` if that is set, else with `reply`.
struct Outcome {
  const Origin& origin;
  Decoder reply;
  SharedError error{};
};
using Completion = Function<void(const Outcome&)>;

class VERBLINE_API CallerCore : public Core {
 public:
  virtual SendResult start(const ErasedValue&, Duration timeout, Completion&&) = 0;
  // Has run the completion when it returns; throws if the call failed.
  virtual void call(const ErasedValue&, Duration timeout, Completion&&) = 0;
  virtual void on_writable(std::function<void()>) = 0;
  virtual std::optional<Error> error() const = 0;
};

}  // namespace detail

// Calls a service. Copyable and thread-safe. A call runs at most once, and exactly once through recoveries; a
// failed one says whether it may_have_run(). Calls in flight (at most 65,536) outlive the last copy.
// A request over max_message_bytes throws too_large.
template <class T, class Reply>
class Caller {
 public:
  Caller() = default;
  explicit Caller(std::shared_ptr<detail::CallerCore> core) {  // for the runtime
    if (core) owner_ = std::make_shared<detail::Owner<detail::CallerCore>>(std::move(core));
  }

  // Waits for room and then for the reply, `timeout` in all. Throws the cause of a failure.
  Reply call(const T& request, Duration timeout) const {
    static_assert(!detail::holds<detail::Form::view, Reply>(),
                  "a returned std::string_view would dangle: ask for std::string, or use try_call");
    if (!owner_) throw Error(detail::empty_handle_error());
    Message<Reply> reply;
    core().call(
        detail::erase_type(request, detail::measure(request)), timeout,
        [&reply](const detail::Outcome& outcome) { reply = Message<Reply>(outcome.origin, outcome.reply); });
    if (!reply) throw Error(reply.error().errc(), reply.error().what(), true);
    return std::move(*reply);
  }

  // Never waits. After `sent`, done(Message<Reply>&) runs exactly once, on a progress thread.
  template <class Done>
  [[nodiscard]] SendResult try_call(const T& request, Duration timeout, Done done) const {
    if (!owner_) return SendResult::closed;
    return core().start(detail::erase_type(request, detail::measure(request)), timeout,
                        [done = std::move(done)](const detail::Outcome& outcome) mutable {
                          Message<Reply> reply = outcome.error
                                                     ? Message<Reply>(outcome.error, outcome.origin.sender)
                                                     : Message<Reply>(outcome.origin, outcome.reply);
                          done(reply);
                        });
  }

  // After each `full`, once there is room or the caller has closed. Shared by all copies.
  void on_writable(std::function<void()> callback) const {
    if (owner_) core().on_writable(std::move(callback));
  }
  // Why it takes no more calls, if so. Never waits.
  std::optional<Error> error() const { return owner_ ? core().error() : detail::empty_handle_error(); }

 private:
  detail::CallerCore& core() const { return *owner_->get(); }

  std::shared_ptr<detail::Owner<detail::CallerCore>> owner_;
};

}  // namespace verbline

#pragma once
#include <functional>
#include <stop_token>

#include "verbline/detail/function.hpp"
#include "verbline/message.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

// A key by which a group chooses a member, made from any text. Only its hash is kept, since g++ 12 would
// corrupt a std::string in options that are written inside a co_await.
class Affinity {
 public:
  Affinity() = default;
  // NOLINTBEGIN(google-explicit-constructor): it converts as a string does
  VERBLINE_API Affinity(std::string_view key);
  Affinity(const std::string& key) : Affinity(std::string_view(key)) {}
  Affinity(const char* key) : Affinity(std::string_view(key)) {}
  // NOLINTEND(google-explicit-constructor)

  bool empty() const { return hash_ == 0; }
  std::uint64_t hash() const { return hash_; }  // the same in every process

 private:
  std::uint64_t hash_ = 0;
};

struct CallOptions {
  Timeout timeout = forever;
  Metadata metadata{};
  // The call fails with `cancelled` at once, and its handler is told. It may be stopped from any thread, even
  // with threads = 0.
  std::stop_token stop{};
  // In a group, calls with the same value go to the same member for as long as that is healthy.
  Affinity affinity{};
  // In a group, try another member even if the call may have run. It then runs at most three times.
  bool idempotent = false;
};

namespace detail {

// How a call ended: with `error` if that is set, else with `reply`.
struct Outcome {
  const Origin& origin;
  Decoder reply;
  SharedError error{};

  template <class Reply>
  [[gnu::always_inline]] Message<Reply> message() const {
    return error ? Message<Reply>(error, origin.sender) : Message<Reply>(origin, reply);
  }
};
using Completion = Function<void(const Outcome&)>;

class VERBLINE_API CallerCore : public Core {
 public:
  virtual SendResult start(const ErasedValue&, Duration timeout, Completion&&, std::uint64_t& id) = 0;
  virtual SendResult start(const ErasedValue&, const CallOptions&, Completion&&, std::uint64_t& id) = 0;
  virtual void cancel(std::uint64_t id) noexcept = 0;  // from any thread, even with threads = 0
  // Has run the completion when it returns; throws if the call failed.
  virtual void call(const ErasedValue&, const CallOptions&, Completion&&) = 0;
  virtual void on_writable(PlainFunction<>) = 0;
  virtual std::optional<Error> error() const = 0;
  virtual Error unsent_error(Errc) const = 0;       // for timed_out or cancelled
  virtual std::shared_ptr<Alarm> make_alarm() = 0;  // for room
};

template <class Reply>
inline constexpr bool can_be_returned = !holds<Form::view, Sent<Reply>>();

// Whatever keeps a reply from decoding, its call has run.
inline Error call_failure(const Error& undecoded) { return {undecoded.errc(), undecoded.what(), true}; }

}  // namespace detail

// Calls a service. Copyable and thread-safe. A call runs at most once, and exactly once through recoveries; a
// failed one says whether it may_have_run(). Calls in flight (at most 65,536) outlive the last copy.
// Once a call has ended, in any way, the Buffers of its request may be changed: the handler gets them as they
// were, or does not run. A request over max_message_bytes, or too much metadata, throws too_large. Reply may
// be void.
template <class T, class Reply>
class Caller {
 public:
  Caller() = default;
  explicit Caller(std::shared_ptr<detail::CallerCore> core) {  // for the runtime
    if (core) owner_ = std::make_shared<detail::Owner<detail::CallerCore>>(std::move(core));
  }

  // Waits for room and then for the reply, `timeout` in all. Throws the cause of a failure.
  template <class = void>  // so that {} still means a timeout of zero
  Reply call(const T& request, const CallOptions& options) const {
    return wait_for(detail::erase_type(request, detail::measure(request)), options);
  }
  Reply call(const T& request, Timeout timeout) const { return call(request, CallOptions{timeout}); }
  // These two take over a string or vector above 32 KiB instead of copying it.
  template <class = void>
  Reply call(T&& request, const CallOptions& options) const requires detail::CanBeTakenOver<T> {
    return wait_for(detail::erase_moved(request), options);
  }
  Reply call(T&& request, Timeout timeout) const requires detail::CanBeTakenOver<T> {
    return wait_for(detail::erase_moved(request), CallOptions{timeout});
  }

  // Never waits. After `sent`, done(Message<Reply>&) runs exactly once, on a progress thread.
  template <class Done>
  [[nodiscard]] SendResult try_call(const T& request, Timeout timeout, Done done) const {
    return start(detail::erase_type(request, detail::measure(request)), Duration(timeout), done);
  }
  template <class Done, class Options = CallOptions>
  requires std::is_same_v<Options, CallOptions>
  [[nodiscard]] SendResult try_call(const T& request, const Options& options, Done done) const {
    return start(detail::erase_type(request, detail::measure(request)), options, done);
  }
  // These two take a request over as call() does. After `full` it is as it was.
  template <class Done>
  requires detail::CanBeTakenOver<T>
  [[nodiscard]] SendResult try_call(T&& request, Timeout timeout, Done done) const {
    return start(detail::erase_moved(request), Duration(timeout), done);
  }
  template <class Done, class Options = CallOptions>
  requires std::is_same_v<Options, CallOptions> && detail::CanBeTakenOver<T>
  [[nodiscard]] SendResult try_call(T&& request, const Options& options, Done done) const {
    return start(detail::erase_moved(request), options, done);
  }

  // After each `full`, once there is room or the caller has closed. Shared by all copies.
  void on_writable(detail::PlainFunction<> callback) const {
    if (owner_) core().on_writable(std::move(callback));
  }
  // Why it takes no more calls, if so. Never waits.
  std::optional<Error> error() const { return owner_ ? core().error() : detail::empty_handle_error(); }

 private:
  friend detail::Inner;

  Reply wait_for(const detail::ErasedValue& request, const CallOptions& options) const {
    static_assert(detail::can_be_returned<Reply>,
                  "a returned std::string_view would dangle: ask for std::string, or use try_call");
    if (!owner_) throw Error(detail::empty_handle_error());
    std::optional<detail::Sent<Reply>> value;
    detail::SharedError error;
    core().call(request, options, [&](const detail::Outcome& outcome) {
      auto reply = outcome.message<detail::Sent<Reply>>();
      reply ? void(value.emplace(std::move(*reply))) : void(error = detail::share(reply.error()));
    });
    if (!value) throw detail::call_failure(error ? *error : detail::empty_handle_error());
    if constexpr (!std::is_void_v<Reply>) return std::move(*value);
  }
  template <class How, class Done>
  [[gnu::always_inline]] SendResult start(const detail::ErasedValue& request, const How& how,
                                          Done& done) const {
    std::uint64_t id = 0;
    return owner_ ? core().start(request, how, complete(std::move(done)), id) : SendResult::closed;
  }
  template <class Done>
  [[gnu::always_inline]] static detail::Completion complete(Done&& done) {
    detail::refuse_lazy_coroutine<Done, Message<Reply>&>();
    return [done = std::forward<Done>(done)](const detail::Outcome& outcome) mutable {
      Message<Reply> reply = outcome.message<Reply>();
      done(reply);
    };
  }
  detail::CallerCore& core() const { return *owner_->get(); }

  std::shared_ptr<detail::Owner<detail::CallerCore>> owner_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

// Lets Asio's cancel_after and cancel_at, from Boost 1.86, work on operations that have no I/O object.
#pragma once
#include <boost/asio/async_result.hpp>

#include "verbline/detail/waiting/asio_context.hpp"

#if __has_include(<boost/asio/cancel_after.hpp>)
#include <boost/asio/cancel_after.hpp>
#include <boost/asio/cancel_at.hpp>
#include <boost/asio/deferred.hpp>
#define VERBLINE_ASIO_TIMES_OUT 1
#endif

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// As asio::async_initiate.
template <class Signature, class Token>
struct Initiator {
  template <class Begin, class Given, class... Args>
  static auto run(Begin begin, Given&& token, Args&&... args) {
    return asio::async_initiate<Given, Signature>(begin, token, std::forward<Args>(args)...);
  }
};

#ifdef VERBLINE_ASIO_TIMES_OUT
template <class Begin, class Executor>
struct OnExecutor : Begin {
  using executor_type = Executor;  // NOLINT(readability-identifier-naming): Asio's name
  Executor get_executor() const { return executor; }
  Executor executor;
};

// These tokens ask the operation for the executor of their timer, and only the handler has one. So the token
// inside makes its handler first, and `limit` then puts the time limit around that.
template <class Signature, class Begin, class Limit, class Token, class... Args>
auto initiate_limited(Begin begin, Limit limit, Token inner, Args&&... args) {
  const auto limited = [begin, limit]<class Handler, class... Rest>(Handler&& handler, Rest&&... rest) {
    auto executor = asio::get_associated_executor(handler);
    static_assert(has_loop<decltype(executor)>,
                  "a time limit needs a token with an executor: use bind_executor");
    auto token = limit(std::forward<Handler>(handler));
    asio::async_initiate<decltype(token), Signature>(OnExecutor<Begin, decltype(executor)>{begin, executor},
                                                     token, std::forward<Rest>(rest)...);
  };
  return asio::async_initiate<Token, Signature>(limited, inner, std::forward<Args>(args)...);
}

template <class Signature, class Inner, class Clock, class Traits>
struct Initiator<Signature, asio::cancel_after_t<Inner, Clock, Traits>> {
  static auto run(auto begin, asio::cancel_after_t<Inner, Clock, Traits> token, auto&&... args) {
    return initiate_limited<Signature>(
        begin, asio::partial_cancel_after<Clock, Traits>(token.timeout_, token.cancel_type_),
        std::move(token.token_), std::forward<decltype(args)>(args)...);
  }
};

template <class Signature, class Inner, class Clock, class Traits>
struct Initiator<Signature, asio::cancel_at_t<Inner, Clock, Traits>> {
  static auto run(auto begin, asio::cancel_at_t<Inner, Clock, Traits> token, auto&&... args) {
    return initiate_limited<Signature>(
        begin, asio::partial_cancel_at<Clock, Traits>(token.expiry_, token.cancel_type_),
        std::move(token.token_), std::forward<decltype(args)>(args)...);
  }
};

// Without a token of its own, a limit gives an operation that can be awaited.
template <class Signature>
struct DeferredInitiator {
  static auto run(auto begin, const auto& limit, auto&&... args) {
    return initiate_limited<Signature>(begin, limit, asio::deferred, std::forward<decltype(args)>(args)...);
  }
};
template <class Signature, class Clock, class Traits>
struct Initiator<Signature, asio::partial_cancel_after<Clock, Traits>> : DeferredInitiator<Signature> {};
template <class Signature, class Clock, class Traits>
struct Initiator<Signature, asio::partial_cancel_at<Clock, Traits>> : DeferredInitiator<Signature> {};
#endif

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

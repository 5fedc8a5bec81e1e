// Checks the application's callables where it hands them over.
#pragma once
#include <coroutine>
#include <cstddef>
#include <functional>
#include <type_traits>

#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Whether a function that returns this is a coroutine which does nothing until somebody awaits it.
template <class Result>
concept LazyCoroutine = requires(typename std::coroutine_traits<Result>::promise_type promise) {
  requires !std::is_same_v<decltype(promise.initial_suspend()), std::suspend_never>;
};

template <class Callable, class... Args>
constexpr void refuse_lazy_coroutine() {
  static_assert(!LazyCoroutine<std::invoke_result_t<Callable&, Args...>>,
                "nothing would run this coroutine: use co_serve, or spawn it from a plain function");
}

// A std::function, which on its own would take such a coroutine and throw its result away.
template <class... Args>
struct PlainFunction : std::function<void(Args...)> {
  PlainFunction() = default;
  // NOLINTBEGIN(google-explicit-constructor): converts as std::function does
  PlainFunction(std::nullptr_t /*none*/) {}
  template <class Callable>
  requires std::is_invocable_v<Callable&, Args...> PlainFunction(Callable callable)
      : std::function<void(Args...)>(std::move(callable)) {
    refuse_lazy_coroutine<Callable, Args...>();
  }
  // NOLINTEND(google-explicit-constructor)
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

// Checks the application's callables where it hands them over.
#pragma once
#include <coroutine>
#include <cstddef>
#include <functional>
#include <memory>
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

// A std::function that also takes a move-only callable, which its copies then share. It refuses a coroutine
// whose result it would throw away. Pass it on as it is: a std::function made of an empty one is not empty.
template <class Signature>
struct AnyFunction;

template <class Result, class... Args>
struct AnyFunction<Result(Args...)> : std::function<Result(Args...)> {
  AnyFunction() = default;
  // NOLINTBEGIN(google-explicit-constructor): converts as std::function does
  AnyFunction(std::nullptr_t /*none*/) {}
  template <class Callable>
  requires std::is_invocable_r_v<Result, Callable&, Args...> AnyFunction(Callable callable)
      : std::function<Result(Args...)>(copyable(std::move(callable))) {
    refuse_lazy_coroutine<Callable, Args...>();
  }
  // NOLINTEND(google-explicit-constructor)

 private:
  template <class Callable>
  static auto copyable(Callable callable) {
    if constexpr (std::is_copy_constructible_v<Callable>) {
      return callable;
    } else {
      return [shared = std::make_shared<Callable>(std::move(callable))](Args... args) {
        return std::invoke(*shared, std::forward<Args>(args)...);
      };
    }
  }
};

template <class... Args>
using PlainFunction = AnyFunction<void(Args...)>;

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

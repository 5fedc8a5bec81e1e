#pragma once
#include <array>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

template <class Signature>
class Function;

// A move-only std::function that keeps callables of up to 48 bytes without allocating.
template <class Result, class... Args>
class Function<Result(Args...)> {
 public:
  Function() {}  // NOLINT(modernize-use-equals-default): that would clear the storage

  template <class F>
  requires(!std::is_same_v<F, Function> && std::is_invocable_r_v<Result, F&, Args...>)
      Function(F callable) {  // NOLINT(google-explicit-constructor): converts as std::function does
    if constexpr (fits<F>) {
      new (storage_.data()) F(std::move(callable));
    } else {
      new (storage_.data()) F*(new F(std::move(callable)));
    }
    invoke_ = [](void* self, Args... args) -> Result { return target<F>(self)(std::forward<Args>(args)...); };
    if constexpr (fits<F> && std::is_trivially_copyable_v<F>) {
      words_ = std::is_empty_v<F> ? 0 : (sizeof(F) + sizeof(Word) - 1) / sizeof(Word);
    } else {
      relocate_ = &relocate<F>;
    }
  }

  Function(Function&& other) noexcept { take(other); }
  Function& operator=(Function&& other) noexcept {
    if (this != &other) {
      reset();
      take(other);
    }
    return *this;
  }
  ~Function() { reset(); }

  explicit operator bool() const { return invoke_ != nullptr; }
  Result operator()(Args... args) { return invoke_(storage_.data(), std::forward<Args>(args)...); }

 private:
  static constexpr std::size_t kInlineBytes = 48;

  template <class F>
  static constexpr bool fits = sizeof(F) <= kInlineBytes &&
                               alignof(F) <= alignof(void*) && std::is_nothrow_move_constructible_v<F>;

  template <class F>
  static F& target(void* self) {
    if constexpr (fits<F>) {
      return *std::launder(static_cast<F*>(self));
    } else {
      return **std::launder(static_cast<F**>(self));
    }
  }

  // Moves the callable to `to`, or only destroys it when `to` is null.
  template <class F>
  static void relocate(void* from, void* to) {
    F* callable = &target<F>(from);
    if constexpr (fits<F>) {
      if (to != nullptr) new (to) F(std::move(*callable));
      callable->~F();
    } else if (to != nullptr) {
      new (to) F*(callable);
    } else {
      delete callable;
    }
  }

  void take(Function& other) {
    invoke_ = std::exchange(other.invoke_, nullptr);
    relocate_ = std::exchange(other.relocate_, nullptr);
    if (relocate_ != nullptr) {
      relocate_(other.storage_.data(), storage_.data());
    } else {
      // By words, since a wider load of what was just stored would stall.
      for (std::size_t word = 0; word < other.words_; ++word) storage_[word] = other.storage_[word];
    }
    words_ = other.words_;
  }

  void reset() {
    invoke_ = nullptr;
    if (auto* destroy = std::exchange(relocate_, nullptr)) destroy(storage_.data(), nullptr);
  }

  using Word = std::array<std::byte, sizeof(void*)>;

  alignas(void*)
      std::array<Word, kInlineBytes / sizeof(Word)> storage_;  // NOLINT(*-member-init): by its callable
  std::size_t words_ = 0;                                      // to copy, if that is all that moving takes
  Result (*invoke_)(void*, Args...) = nullptr;
  void (*relocate_)(void*, void*) = nullptr;  // null: copying the bytes is enough
};

using Task = Function<void()>;

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

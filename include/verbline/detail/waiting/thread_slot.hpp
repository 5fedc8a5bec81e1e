#pragma once
#include <array>
#include <cstddef>
#include <new>

#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// A thread_local value that can still be used after its thread's destructors have run, as it is by the exit
// code of the main thread. It is then empty again.
template <class Value, class Tag = void>
class ThreadSlot {
 public:
  static Value& get() noexcept {
    alignas(Value) thread_local std::array<std::byte, sizeof(Value)> space;
    thread_local const ThreadSlot slot(new (space.data()) Value());
    return *std::launder(reinterpret_cast<Value*>(space.data()));
  }
  ThreadSlot(const ThreadSlot&) = delete;
  ThreadSlot& operator=(const ThreadSlot&) = delete;

 private:
  explicit ThreadSlot(Value* value) : value_(value) {}
  ~ThreadSlot() { *value_ = Value(); }

  Value* value_;
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

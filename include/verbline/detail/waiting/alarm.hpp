#pragma once
#include <memory>

#include "verbline/config.hpp"
#include "verbline/detail/function.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Tells that something has changed, to whoever must not wait for that: prepare(), look, and if it is not yet
// time, set(). Thread-safe.
class VERBLINE_API Alarm : public Interface {
 public:
  virtual void prepare() noexcept = 0;
  // The task runs once, on a progress thread: after the next change or ring() since prepare(), or the
  // timeout. It runs inside this call if the runtime has shut down.
  virtual void set(Task, Duration timeout) noexcept = 0;
  virtual void ring() noexcept = 0;
  virtual Duration now() const = 0;  // on the runtime's clock
};

// False once the progress thread that calls this has done enough for one pass. True on any other thread.
VERBLINE_API bool may_go_on() noexcept;

// These reach behind the public handles, for waits and for bindings.
struct Inner;
struct Untyped;

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

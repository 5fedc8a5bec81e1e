#include "runtime/progress/signal.hpp"

#include "runtime/base/text.hpp"

namespace verbline::detail {

void throw_would_deadlock(std::string_view operation) {
  throw Error(Errc::would_deadlock,
              text(operation,
                   " would have to wait, which a callback must not do: it runs on the thread "
                   "that makes progress; use a call that does not wait, or another thread"));
}

}  // namespace verbline::detail

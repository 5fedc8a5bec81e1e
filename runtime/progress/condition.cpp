#include "runtime/progress/condition.hpp"

#include "base/text.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

void throw_would_deadlock(std::string_view operation) {
  throw errorf(Errc::would_deadlock,
               "{} would have to wait, which a callback must not do: it runs on the thread that makes "
               "progress; use a call that does not wait, or another thread",
               operation);
}

}  // namespace verbline::detail

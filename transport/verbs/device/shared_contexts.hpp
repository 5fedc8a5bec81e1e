#pragma once
#include "transport/verbs/device/handles.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// librdmacm opens a context on each device that an id uses, for the whole process. Some drivers cannot finish
// a removal while it is open, and librdmacm closes it only when asked for its list.
class SharedContexts {
 public:
  // Has librdmacm close those of removed devices, as soon as no id needs them. Asking opens every other
  // device too, whose removal nothing would announce: so once this has been called, keep calling it.
  void sweep() noexcept;
  // For a context that an id still holds, once our own on that device is closed.
  static void let_go(ibv_context* removed) noexcept;

 private:
  ContextListHandle listed_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

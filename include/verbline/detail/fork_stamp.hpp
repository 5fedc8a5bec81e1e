#pragma once
#include "verbline/error.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Grows by one in the child of each fork(), before that has a second thread.
VERBLINE_API extern unsigned fork_generation;

// Tells whether its owner was made before a fork() of which this process is the child. The threads of such an
// object are gone and its locks may be held for ever, so it is neither used nor destroyed.
class ForkStamp {
 public:
  bool inherited() const { return generation_ != fork_generation; }

 private:
  unsigned generation_ = fork_generation;
};

VERBLINE_API const Error& inherited_error();
// Keeps an inherited object until the process ends.
VERBLINE_API void abandon(std::shared_ptr<const void>) noexcept;

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

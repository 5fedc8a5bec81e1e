#pragma once
#include <string>

#include "verbline/detail/owner.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

class VERBLINE_API ListenerCore : public Core {
 public:
  virtual std::string address() const = 0;
};

}  // namespace detail

// Move-only and thread-safe. Once it is destroyed no new peer is taken, but its endpoints live on and can
// resume, so the address stays bound until the last of them ends. This runtime may still listen there again.
class [[nodiscard]] Listener {
 public:
  Listener() = default;
  explicit Listener(std::shared_ptr<detail::ListenerCore> core)  // internal
      : core_(std::move(core)), first_address_(address()) {}

  // As connect() takes it: the real port, and for a wildcard all addresses that are usable now, which it asks
  // the kernel for. If those lie on several interfaces it ends with the first again, as in
  // A:7471,B:7471,A:07471. Given all of that, connect() takes no listener but one that has given out the same
  // list, though other hosts may share one of its addresses.
  std::string address() const {
    if (!core_) return {};
    return core_->inherited() ? first_address_ : core_->address();
  }

 private:
  detail::Owner<detail::ListenerCore> core_;
  std::string first_address_;  // for a child of fork(), which may dial its parent
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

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
  // the kernel for. If those lie on several interfaces, each ends with the listener's id, as in
  // A:7471/5f0c2a9e41d7b386,B:7471/5f0c2a9e41d7b386. Through such an address connect() takes no other
  // listener, though other hosts may have the address too.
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

#pragma once
#include <string>

#include "verbline/detail/owner.hpp"

namespace verbline::inline VERBLINE_ABI {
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
  explicit Listener(std::shared_ptr<detail::ListenerCore> core) : core_(std::move(core)) {}  // internal

  // As connect() takes it: the real port, and for a wildcard all usable addresses. If those lie on several
  // interfaces it ends with the first again, as in A:7471,B:7471,A:07471. Given all of that, connect() takes
  // no listener but one with the same addresses, though other hosts may share one of them. Never waits.
  std::string address() const { return core_ ? core_->address() : std::string(); }

 private:
  detail::Owner<detail::ListenerCore> core_;
};

}  // namespace verbline

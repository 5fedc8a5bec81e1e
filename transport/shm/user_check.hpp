#pragma once
#include <sys/types.h>

#include <string>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Whether a peer is the same user. The kernel shows every user that our user namespace does not map as one
// and the same overflow uid, which therefore proves nothing unless all are mapped.
class UserCheck {
 public:
  explicit UserCheck(std::string proc = "/proc");

  bool same(uid_t peer, uid_t own) const { return peer == own && is_known(peer); }
  std::string describe(uid_t) const;  // "user 1000"

 private:
  bool is_known(uid_t user) const { return user != overflow_uid_ || maps_every_user(); }
  bool maps_every_user() const;

  std::string proc_;
  uid_t overflow_uid_ = 65534;  // the kernel's default
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <cstdint>

#include "base/descriptor.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// Tells whether inspecting the host is worth its cost. It allocates nothing, and on a host without RDMA
// devices it looks at one folder.
class HostChanges {
 public:
  // Whether a device, its node, an interface or an address may have changed since the last call.
  bool any();

 private:
  bool network_changed();

  std::uint64_t devices_ = 0;  // a digest; 0 without any
  Descriptor announcements_;   // a netlink socket, only while there are devices
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

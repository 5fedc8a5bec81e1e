#include "transport/verbs/host/host_changes.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <cerrno>
#include <string_view>

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

// A device that returns under its old name has a new inode, and udev may grant access later still.
std::uint64_t digest_of_folder(const char* path) {
  DIR* folder = opendir(path);
  if (folder == nullptr) return 0;
  std::uint64_t digest = 0;
  while (const dirent* entry = readdir(folder)) {
    if (entry->d_name[0] == '.') continue;
    const bool opens =
        entry->d_type == DT_CHR && faccessat(dirfd(folder), entry->d_name, R_OK | W_OK, 0) == 0;
    digest = digest * 31 + std::hash<std::string_view>()(entry->d_name) + 2 * entry->d_ino + (opens ? 1 : 0);
  }
  closedir(folder);
  return digest;
}

Descriptor subscribe_to_network() {
  Descriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  const sockaddr_nl groups{AF_NETLINK, 0, 0, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (socket && bind(socket.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) return {};
  return socket;
}

}  // namespace

bool HostChanges::any() {
  const Opening opening;
  std::uint64_t devices = digest_of_folder("/sys/class/infiniband");
  if (devices == 0) {
    announcements_.reset();
    return std::exchange(devices_, 0) != 0;
  }
  devices += 3 * digest_of_folder("/sys/class/infiniband_verbs") + 5 * digest_of_folder("/dev/infiniband");
  const bool network = network_changed();
  return std::exchange(devices_, devices) != devices || network;
}

// Without a subscription, anything may have.
bool HostChanges::network_changed() {
  if (!announcements_) {
    announcements_ = subscribe_to_network();
    return true;
  }
  constexpr int kMostAtOnce = 1024;
  int taken = 0;
  char ignored = 0;
  while (taken < kMostAtOnce && (recv(announcements_.get(), &ignored, 1, 0) >= 0 || errno == ENOBUFS))
    ++taken;
  return taken > 0;
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

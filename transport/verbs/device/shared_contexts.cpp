#include "transport/verbs/device/shared_contexts.hpp"

#include <sys/epoll.h>

#include <array>
#include <cstdio>
#include <cstring>

#include "base/descriptor.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

bool no_device_is_left() {
  const Opening opening;
  int count = 0;
  ibv_device** devices = ibv_get_device_list(&count);
  if (devices != nullptr) ibv_free_device_list(devices);
  return devices != nullptr && count == 0;
}

// Whoever has a queue on a device has it mapped.
bool a_device_is_in_use() {
  const Opening opening;
  std::FILE* mappings = std::fopen("/proc/self/maps", "re");
  if (mappings == nullptr) return true;
  std::array<char, 512> line{};
  bool found = false;
  while (!found && std::fgets(line.data(), line.size(), mappings) != nullptr)
    found = std::strstr(line.data(), "/infiniband/uverbs") != nullptr;
  std::fclose(mappings);
  return found;
}

// librdmacm never closes the context of a host's last device: it takes an empty list for an error. So the
// context's descriptors become inert ones, which it closes when the next device arrives. Calls on the context
// then fail, as they do after a NIC's removal.
void close_behind_librdmacm(const ibv_context& context) {
  const auto inert = Descriptor::open([] { return epoll_create1(EPOLL_CLOEXEC); });
  if (!inert) return;
  for (const int fd : {context.async_fd, context.cmd_fd}) (void)dup3(inert.get(), fd, O_CLOEXEC);
}

}  // namespace

void SharedContexts::sweep() noexcept {
  if (ContextListHandle current = list_shared_contexts()) {
    listed_ = std::move(current);
  } else if (listed_ && no_device_is_left() && !a_device_is_in_use()) {
    for (ibv_context** each = listed_.get(); *each != nullptr; ++each) close_behind_librdmacm(**each);
    listed_.reset();
  }
}

void SharedContexts::let_go(ibv_context* removed) noexcept {
  if (no_device_is_left() && !a_device_is_in_use()) close_behind_librdmacm(*removed);
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

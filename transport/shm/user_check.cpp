#include "transport/shm/user_check.hpp"

#include <charconv>
#include <sstream>

#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {

UserCheck::UserCheck(std::string proc) : proc_(std::move(proc)) {
  const std::string setting = read_kernel_file(proc_ + "/sys/kernel/overflowuid");
  std::from_chars(setting.data(), setting.data() + setting.size(), overflow_uid_);
}

std::string UserCheck::describe(uid_t user) const {
  return fmt::format("user {}{}", user,
                     is_known(user) ? "" : " (which stands for every user unmapped in this user namespace)");
}

// Read each time, since a process can move to a new namespace.
bool UserCheck::maps_every_user() const {
  const std::string path = proc_ + "/self/uid_map";
  if (access(path.c_str(), F_OK) != 0)  // a kernel without user namespaces has no such file
    return errno == ENOENT && access((proc_ + "/self").c_str(), F_OK) == 0;
  std::istringstream ranges(read_kernel_file(path));
  ranges.imbue(std::locale::classic());
  std::uint64_t mapped = 0;
  for (std::uint64_t inside = 0, outside = 0, count = 0; ranges >> inside >> outside >> count;)
    mapped += count;
  return mapped == UINT32_MAX;
}

}  // namespace verbline::VERBLINE_ABI::detail

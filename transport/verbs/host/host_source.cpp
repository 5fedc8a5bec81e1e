#include "transport/verbs/host/host_source.hpp"

#include <fcntl.h>
#include <link.h>
#include <linux/capability.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/ranges.hpp"
#include "transport/verbs/host/rdma_core.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

// As `ip route get PEER from SOURCE` does, for IPv4. Returns the interface's index, or 0.
unsigned ask_for_route(const SocketAddress& source, const SocketAddress& peer) {
  struct Attribute {
    rtattr head;
    std::uint32_t value;
  };
  const auto attribute = [](unsigned short type, const SocketAddress& address) {
    return Attribute{{sizeof(Attribute), type},
                     reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr.s_addr};
  };
  struct {
    nlmsghdr head;
    rtmsg route;
    std::array<Attribute, 2> ends;
  } const question{{sizeof question, RTM_GETROUTE, NLM_F_REQUEST, 0, 0},
                   {AF_INET, 32, 32, 0, 0, 0, 0, 0, 0},
                   {attribute(RTA_SRC, source), attribute(RTA_DST, peer)}};
  const auto kernel = Descriptor::open(
      [] { return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE); });
  std::array<std::byte, 1024> bytes{};
  if (!kernel || send(kernel.get(), &question, sizeof question, 0) < 0) return 0;
  const ssize_t size = recv(kernel.get(), bytes.data(), bytes.size(), 0);
  ByteReader answer(Bytes{bytes.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))});
  if (answer.get<nlmsghdr>().nlmsg_type != RTM_NEWROUTE) return 0;
  answer.get<rtmsg>();
  for (auto head = answer.get<rtattr>(); head.rta_len >= sizeof head; head = answer.get<rtattr>()) {
    if (head.rta_type == RTA_OIF) return answer.get<std::uint32_t>();
    answer.take(RTA_ALIGN(head.rta_len) - sizeof head);
  }
  return 0;
}

// An address of the subnet that is not this host's, since a route to one of those leads through `lo`.
std::optional<SocketAddress> neighbour_of(const InterfaceAddress& source) {
  const std::vector<InterfaceAddress> own = interface_addresses();
  for (std::uint32_t flipped = 1; flipped <= UINT8_MAX; ++flipped) {
    sockaddr_in raw = *reinterpret_cast<const sockaddr_in*>(source.address.get());
    raw.sin_addr.s_addr ^= htonl(flipped);
    const SocketAddress other(reinterpret_cast<const sockaddr*>(&raw));
    const auto holds_it = [&](const InterfaceAddress& each) { return each.address == other; };
    // The subnet's broadcast address would leave by the source's interface, whatever the rules.
    const bool may_be_special = (ntohl(raw.sin_addr.s_addr) + 1) % 4 < 2;
    if (source.subnet.contains(other) && !may_be_special && none_of(own, holds_it)) return other;
  }
  return std::nullopt;
}

class SystemHost final : public HostSource {
 public:
  std::string read(const std::string& path) const override {
    const auto file = Descriptor::open([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
    std::array<char, 256> chars{};
    if (!file || ::read(file.get(), chars.data(), chars.size() - 1) <= 0) return {};
    const std::string_view content = chars.data();
    return std::string(content.substr(0, content.find('\n')));
  }

  std::vector<std::string> list(const std::string& path) const override {
    std::vector<std::string> names;
    const Opening opening;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path, error), end; entry != end; entry.increment(error))
      names.push_back(entry->path().filename());
    std::sort(names.begin(), names.end());
    return names;
  }

  int open_error(const std::string& path) const override {
    const auto node = Descriptor::open([&] { return ::open(path.c_str(), O_RDWR | O_CLOEXEC); });
    return node ? 0 : errno;
  }

  std::vector<std::string> verbs_devices() const override {
    std::vector<std::string> names;
    if (!open_rdma_core().empty()) return names;
    const Opening opening;
    ibv_device** devices = ibv_get_device_list(nullptr);
    if (devices == nullptr) return names;
    for (ibv_device** device = devices; *device != nullptr; ++device)
      names.emplace_back(ibv_get_device_name(*device));
    ibv_free_device_list(devices);
    return names;
  }

  bool verbs_is_static() const override {
    const auto is_verbs = [](dl_phdr_info* object, std::size_t /*size*/, void* /*data*/) -> int {
      return std::string_view(object->dlpi_name).find("libibverbs") != std::string_view::npos;
    };
    return rdma_core_is_linked() && dl_iterate_phdr(is_verbs, nullptr) == 0;
  }

  std::string why_no_verbs() const override { return open_rdma_core(); }

  std::vector<InterfaceAddress> addresses() const override { return interface_addresses(); }

  Route route_to(const SocketAddress& peer) const override {
    const std::optional<SocketAddress> source = routed_source(peer);
    return source ? Route{.source = *source} : Route{.error = errno};
  }

  std::string exit_of(const InterfaceAddress& source) const override {
    const std::optional<SocketAddress> peer = neighbour_of(source);
    std::array<char, IF_NAMESIZE> name{};
    const Opening opening;  // libc asks through a socket
    return peer && if_indextoname(ask_for_route(source.address, *peer), name.data()) != nullptr ? name.data()
                                                                                                : "";
  }

  Memlock memlock() const override {
    rlimit limit{};
    const bool unlimited = getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY;
    if (unlimited) return {};
    return {limit.rlim_cur, holds_ipc_lock() && in_first_user_namespace()};
  }

 private:
  static bool holds_ipc_lock() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
  }

  // A rootless container's capabilities do not lift the limit. Only the first namespace maps every user.
  bool in_first_user_namespace() const {
    const std::string users = read("/proc/self/uid_map");
    return users.empty() || users.ends_with(" 4294967295");
  }
};

}  // namespace

const HostSource& this_host() {
  static const auto* const host = new SystemHost;  // outlives a static Runtime
  return *host;
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

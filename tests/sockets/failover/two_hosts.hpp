// Two hosts, made of network namespaces that are joined to each other and to nothing else.
#pragma once
#include <fcntl.h>
#include <sched.h>

#include <fstream>
#include <future>

#include "tests/sockets/hosts.hpp"

namespace verbline::test {

class Host {
 public:
  Host() {
    std::async(std::launch::async, [this] {
      REQUIRE_MESSAGE(unshare(CLONE_NEWNET) == 0, "run this under unshare --user --map-root-user");
      handle_.reset(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
    }).get();
    shell("ip link set lo up");
  }

  // Sockets, threads and processes that `work` makes belong to this host.
  template <class Work>
  auto run(Work work) const {
    return std::async(std::launch::async,
                      [&] {
                        REQUIRE(setns(handle_.get(), CLONE_NEWNET) == 0);
                        return work();
                      })
        .get();
  }
  void shell(const std::string& script) const {
    const auto status = [&] {
      return Process({"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; " + script}).wait();
    };
    REQUIRE_MESSAGE(run(status) == 0, script);
  }
  std::string path() const {
    return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(handle_.get());
  }

 private:
  detail::Descriptor handle_;
};

struct TwoHosts {
  explicit TwoHosts(const Tweak& tweak = {})
      : server(far.run([&] { return std::make_unique<FullRuntime>(tweak); })),
        client(near.run([&] { return std::make_unique<FullRuntime>(tweak); })) {
    near.shell("ip link add wire type veth peer name wire netns " + far.path());
    near.shell("ip address add 198.51.100.1/24 dev wire; ip link set wire up");
    far.shell("ip address add 198.51.100.2/24 dev wire; ip link set wire up");
    near.shell("ip address add 2001:db8::1/64 dev wire nodad");
    far.shell("ip address add 2001:db8::2/64 dev wire nodad");
  }
  Listener listen(const std::string& address) {
    return far.run([&] { return (*server)->listen(address); });
  }
  // Packets go to a station that is not there, so neither side is told.
  void blackhole() const {
    near.shell("ip neighbour replace 198.51.100.2 lladdr 02:00:00:00:00:99 dev wire");
    far.shell("ip neighbour replace 198.51.100.1 lladdr 02:00:00:00:00:99 dev wire");
  }
  void mend() const {
    near.shell("ip neighbour delete 198.51.100.2 dev wire");
    far.shell("ip neighbour delete 198.51.100.1 dev wire");
  }

  World world{make_host_fixture("tcp")};
  Host near;
  Host far;
  std::unique_ptr<FullRuntime> server;
  std::unique_ptr<FullRuntime> client;
};

// Inside Host::run: from now on, this thread and those that it starts see an /etc/hosts of their own.
inline void use_own_hosts_file() {
  REQUIRE(unshare(CLONE_NEWNS) == 0);
  REQUIRE(Process({"sh", "-ec",
                   "mount --make-rprivate /; mount -t tmpfs none /mnt; "
                   ": >/mnt/hosts; mount --bind /mnt/hosts /etc/hosts"})
              .wait() == 0);
}

// Writes over the old lines, so that a look-up never finds the file empty.
inline void set_names(std::string lines) {
  lines.resize(256, '\n');
  REQUIRE((std::fstream("/mnt/hosts") << lines << std::flush).good());
}

}  // namespace verbline::test

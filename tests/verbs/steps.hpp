// Steps that several tests of the transport take in a guest.
#pragma once
#include <future>
#include <thread>

#include "tests/verbs/guest.hpp"
#include "tests/verbs/link_rig.hpp"

namespace verbline::test {

inline std::vector<std::string> numbered_frames(unsigned count, const std::vector<std::size_t>& sizes) {
  std::vector<std::string> frames;
  for (unsigned number = 0; number < count; ++number) {
    frames.push_back(std::to_string(number));
    frames.back().resize(sizes[number % sizes.size()], static_cast<char>('a' + number % 26));
  }
  return frames;
}

// Each CQ has a channel of its own, and each device context one more descriptor of the same kind.
inline long event_descriptors() { return descriptors_of("infinibandevent"); }

// The command ends only once this process has let go of the device.
inline void remove_device(LinkRig& rig, int rail, const std::function<void()>& meanwhile) {
  std::atomic<bool> removed = false;
  auto command = std::async(std::launch::async, [&] {
    shell("rdma link delete " + device(rail));
    removed = true;
    rig.poller->wake();
  });
  meanwhile();
  rig.until([&] { return removed.load(); });
  command.get();
}

inline Pair connect_once_listening(LinkRig& rig, const SocketAddress& address) {
  const TimePoint deadline = rig.platform->now() + 30s;
  while (true) {
    End& dialler = rig.dial(address);
    auto request = rig.request_of(dialler);
    if (request || rig.platform->now() > deadline) return rig.accept(dialler, std::move(request));
    rig.retire(dialler);
    std::this_thread::sleep_for(100ms);
  }
}

inline Pair connect_at_depth(LinkRig& rig, const SocketAddress& address, unsigned depth,
                             unsigned receives = 2) {
  End& dialler = rig.dial(Target{.socket = address, .depth = depth});
  auto request = rig.request_of(dialler);
  if (request) request->depth = depth;
  return rig.accept(dialler, std::move(request), receives);
}

}  // namespace verbline::test

#pragma once
#include <atomic>
#include <list>

#include "transport/verbs/device/device.hpp"
#include "transport/verbs/host/diagnosis.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// What one transport's ports, listeners and connections share.
//
// Where it can, only the control thread has rdma-core list its devices. librdmacm 44 sorts them by a
// truncated difference of pointers, and loses one if they were allocated by threads whose heaps lie far
// apart.
class Fabric : Immovable {
 public:
  explicit Fabric(const TransportContext& given) : context(given) { load_providers_if_only_we_can(); }
  ~Fabric() { thread.stop(); }

  // From any thread. Starts the control thread, unless the host has never shown a device. Throws Failure.
  void wake();
  void start_thread();  // whatever the host has

  // On the control thread. open() throws Failure.
  void open();
  // For explanations, and so up to kReportLife old: a thousand failing links must not each read sysfs.
  const HostReport& host();
  const HostReport& fresh_host();
  const HostReport& last_host() const { return report_; }  // of any age
  bool has_ibacm() const { return has_ibacm_; }            // as of open()

  // Keeps count of the connections that outlive their links, waiting for a silent iWARP peer.
  void linger(Spare<SocketAddress>&, const SocketAddress& peer);
  void stop_lingering(const SocketAddress& peer);
  // Each may hold a helper thread, so a peer may have only so many. Its first dial is never refused.
  bool too_many_linger_for(const SocketAddress& peer) const;

  const TransportContext context;
  ControlThread thread{context.platform, context.log};
  CmChannel channel{thread, context.log};
  Devices devices{thread, channel, context.log};

 private:
  static void load_providers_if_only_we_can();

  static constexpr Duration kReportLife = 500ms;
  static constexpr std::size_t kMaxLingeringPerPeer = 32;
  static constexpr std::size_t kManyLingering = 512;  // in all; from there on, a peer may have one

  std::atomic<bool> awake_{false};
  bool has_ibacm_ = false;
  HostReport report_;
  TimePoint report_expiry_ = kAtOnce;
  std::list<SocketAddress> lingering_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

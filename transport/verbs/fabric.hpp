#pragma once
#include <optional>

#include "transport/transport.hpp"
#include "transport/verbs/device.hpp"
#include "transport/verbs/diagnosis.hpp"

namespace verbline::detail::verbs {

// What one transport's ports, listeners and connections share.
class Fabric : Immovable {
 public:
  explicit Fabric(const TransportContext& given) : context(given) {}
  ~Fabric() { thread.stop(); }

  // From any thread. Starts the control thread, unless the host has never shown a device. Throws Failure.
  void wake();

  // On the control thread. open() throws Failure.
  void open();
  // For explanations, and so up to kReportLife old: a thousand failing links must not each read sysfs.
  const HostReport& host();
  const HostReport& fresh_host();

  const TransportContext context;
  ControlThread thread{context.platform, context.log};
  CmChannel channel{thread, context.log};
  Devices devices{thread, channel, context.log};

 private:
  static constexpr Duration kReportLife = 500ms;

  std::atomic<bool> awake_{false};
  HostReport report_;
  TimePoint report_expiry_ = kAtOnce;
};

}  // namespace verbline::detail::verbs

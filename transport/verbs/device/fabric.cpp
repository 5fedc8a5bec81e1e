#include "transport/verbs/device/fabric.hpp"

#include <algorithm>
#include <cerrno>

#include "base/process/loader.hpp"
#include "transport/verbs/host/faults.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// The first listing opens the provider libraries, which the control thread cannot do while a plug-in's
// constructor waits for it.
void Fabric::load_providers_if_only_we_can() {
  if (has_rdma_device(this_host()) && is_called_by_loader()) (void)this_host().verbs_devices();
}

void Fabric::wake() {
  if (awake_.load(std::memory_order_acquire)) return;
  if (!has_rdma_device(this_host())) throw Failure(kernel_problem({})->fault());
  start_thread();
  awake_.store(true, std::memory_order_release);
}

void Fabric::start_thread() try {
  load_providers_if_only_we_can();
  thread.start();
} catch (const Error& error) {
  throw Failure({Cause::no_resources, error.errc(), error.what()});
}

void Fabric::open() {
  if (channel.is_open()) return;
  if (const auto problem = stack_problem(host())) throw Failure(problem->fault());
  if (!channel.open()) throw Failure(setup_fault("open the RDMA connection manager", errno));
  has_ibacm_ = ibacm_runs(this_host());
  for (const DeviceReport& device : host().devices) {
    if (const auto problem = device_problem(device))
      context.log.write(LogLevel::warning, "skipping an RDMA device: " + problem->sentence());
  }
  // Calling ibv_fork_init() would change the whole process, so that is left to the host.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
    context.log.write(
        LogLevel::warning,
        "on this kernel fork() can corrupt RDMA buffers; if the program forks, set RDMAV_FORK_SAFE=1");
  }
}

// Finding no device again costs next to nothing.
const HostReport& Fabric::host() {
  return context.platform.now() < report_expiry_ && !report_.devices.empty() ? report_ : fresh_host();
}

const HostReport& Fabric::fresh_host() {
  report_ = inspect(this_host());
  report_expiry_ = context.platform.now() + kReportLife;
  return report_;
}

void Fabric::linger(Spare<SocketAddress>& place, const SocketAddress& peer) {
  place.append_to(lingering_, peer);
  thread.hold();
}

void Fabric::stop_lingering(const SocketAddress& peer) {
  lingering_.erase(std::find(lingering_.begin(), lingering_.end(), peer));
  thread.release();
}

bool Fabric::too_many_linger_for(const SocketAddress& peer) const {
  const auto count = static_cast<std::size_t>(std::count(lingering_.begin(), lingering_.end(), peer));
  return count >= (lingering_.size() < kManyLingering ? kMaxLingeringPerPeer : 1);
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

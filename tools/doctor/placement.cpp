#include "tools/doctor/placement.hpp"

#include <charconv>

#include "base/descriptor.hpp"
#include "base/process/pages.hpp"
#include "base/text.hpp"

namespace verbline::doctor {
namespace {

std::string first_line_of(const std::string& path) {
  const std::string content = detail::read_kernel_file(path);
  return content.substr(0, content.find('\n'));
}

Finding examine_node(const std::string& device, const std::vector<int>& cores, const std::string& sysfs) {
  const std::string setting =
      first_line_of(fmt::format("{}/class/infiniband/{}/device/numa_node", sysfs, device));
  int node = -1;
  std::from_chars(setting.data(), setting.data() + setting.size(), node);
  if (node < 0) return {"numa", Verdict::ok, device + " belongs to no NUMA node"};

  std::vector<std::string> far;
  for (const int core : cores) {
    if (const int other = detail::node_of_core(core, sysfs); other >= 0 && other != node)
      far.push_back(fmt::format("core {} is on node {}", core, other));
  }
  if (far.empty())
    return {"numa", Verdict::ok,
            fmt::format("{} is on NUMA node {}, and no chosen core is on another", device, node)};
  const std::string near = first_line_of(fmt::format("{}/devices/system/node/node{}/cpulist", sysfs, node));
  return {"numa", Verdict::warning,
          fmt::format("{} is on NUMA node {}, but {}, so traffic crosses between nodes", device, node,
                      fmt::join(far, " and ")),
          near.empty() ? "that node has no cores, so use another device"
                       : fmt::format("to use this device, choose Config::cores from {}", near)};
}

}  // namespace

std::vector<Finding> examine_placement(const detail::verbs::HostReport& host, const std::vector<int>& cores,
                                       const std::string& sysfs) {
  std::vector<Finding> findings;
  for (const int core : cores) {
    if (access(fmt::format("{}/devices/system/cpu/cpu{}", sysfs, core).c_str(), F_OK) == 0) continue;
    findings.push_back(
        {"numa", Verdict::warning, fmt::format("this host has no core {}", core), "lscpu lists them"});
  }
  for (const detail::verbs::DeviceReport& device : host.devices)
    if (device.opens() && !cores.empty()) findings.push_back(examine_node(device.name, cores, sysfs));
  return findings;
}

}  // namespace verbline::doctor

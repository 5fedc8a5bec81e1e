#include "tools/doctor/report.hpp"

#include <link.h>
#include <sys/utsname.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/failure.hpp"
#include "tools/doctor/output.hpp"
#include "tools/doctor/trial.hpp"

namespace verbline::doctor {
namespace {

using Json = nlohmann::ordered_json;
namespace verbs = detail::verbs;

// The names of their files hold the versions.
Json rdma_libraries() {
  Json names = Json::array();
  const auto add = [](dl_phdr_info* object, std::size_t /*size*/, void* list) {
    std::error_code ignored;
    const std::string name = std::filesystem::canonical(object->dlpi_name, ignored).filename();
    if (name.starts_with("libibverbs") || name.starts_with("librdmacm"))
      static_cast<Json*>(list)->push_back(name);
    return 0;
  };
  dl_iterate_phdr(add, &names);
  return names;
}

Json describe(const verbs::DeviceReport& device) {
  const verbs::HostSource& source = verbs::this_host();
  const std::string path = "/sys/class/infiniband/" + device.name;
  std::error_code ignored;
  Json ports = Json::array();
  for (const verbs::PortReport& port : device.ports) {
    const auto read = [&](std::string_view file) {
      return source.read(fmt::format("{}/ports/{}/{}", path, port.number, file));
    };
    ports.push_back({{"number", port.number},
                     {"state", port.state},
                     {"link_layer", read("link_layer")},
                     {"rate", read("rate")}});
  }
  return {{"name", device.name},
          {"driver", std::filesystem::read_symlink(path + "/device/driver", ignored).filename().string()},
          {"pci_vendor", source.read(path + "/device/vendor")},
          {"pci_device", source.read(path + "/device/device")},
          {"firmware", source.read(path + "/fw_ver")},
          {"numa_node", source.read(path + "/device/numa_node")},
          {"bonded_ports", bonded_ports(source, path)},
          {"ports", ports}};
}

Json findings_of(const Examination& examination) {
  return Json::parse(as_json({examination})).at("examinations").at(0).at("findings");
}

// Each item is chosen here, so that neither the environment nor the command line can leak into the file.
Json describe_host(const Examination& host) {
  utsname system{};
  uname(&system);
  Json devices = Json::array();
  for (const verbs::DeviceReport& device : inspect(verbs::this_host()).devices)
    devices.push_back(describe(device));
  return {
      {"versions",
       {{"verbline", VERBLINE_DOCTOR_VERSION}, {"kernel", system.release}, {"rdma_core", rdma_libraries()}}},
      {"architecture", system.machine},
      {"cores", std::thread::hardware_concurrency()},
      {"devices", devices},
      {"findings", findings_of(host)}};
}

std::string text_of(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

// Null unless it is JSON of a modest size and depth.
Json parse_peer_host(const std::string& text) {
  constexpr std::size_t kMostBytes = 1 << 20;
  constexpr int kMostDepth = 16;
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth < kMostDepth;
  };
  const Json host = Json::parse(text.size() <= kMostBytes ? text : "", is_shallow, false);
  return host.is_object() ? host : Json();
}

Config trial_config(const WalkOptions& options) {
  Config config;
  config.name = "verbline-doctor";
  config.secret = options.secret;
  // With the default --timeout, the last two are the library's own defaults.
  config.connect_timeout = 2 * options.timeout;
  config.link_timeout = options.timeout * 2 / 5;
  config.recovery_timeout = 6 * options.timeout;
  return config;
}

}  // namespace

bool make_report(const std::string& peer, const std::string& file, Duration length, const Examination& host,
                 const WalkOptions& options) {
  constexpr std::size_t kMostLines = 200;
  (void)detail::parse_addresses(peer);  // before the file is emptied
  std::ofstream out(file);
  const auto unwritable = [&] {
    return detail::errorf(Errc::bad_config, "cannot write {}: {}", detail::quote(file),
                          detail::errno_text(errno));
  };
  if (!out) throw unwritable();
  std::vector<std::string> log;
  Config config = trial_config(options);
  config.log = [&](LogLevel level, std::string_view line) {
    if (level >= LogLevel::info && log.size() < kMostLines) log.emplace_back(line);
  };
  const Trial trial = run_trial(peer, config, length);
  const bool passed = trial.examination.first_failure() == nullptr;
  Json figures = Json::object();
  for (const auto& [name, value] : trial.figures) figures[name] = value;
  out << text_of({{"passed", passed},
                  {"path", trial.path},
                  {"figures", figures},
                  {"steps", findings_of(trial.examination)},
                  {"host", describe_host(host)},
                  {"peer", parse_peer_host(trial.peer_host)},
                  {"log", log},
                  {"metrics", trial.metrics}});
  if (!out.flush()) throw unwritable();
  std::cout << as_text(host) << as_text(trial.examination) << "The trial " << (passed ? "passed" : "failed")
            << (passed && !trial.path.starts_with("rdma://") ? ", but not over RDMA" : "")
            << ". The report is in " << file << ".\n";
  return passed;
}

bool serve_report(const std::string& address, const Examination& host, const WalkOptions& options) {
  Config config = trial_config(options);
  config.max_message_bytes = 2 << 20;
  const bool served =
      serve_trial(address, config, text_of(describe_host(host)), [](const std::string& listening) {
        std::cout << "On the other host, run: verbline-doctor --report " << listening << std::endl;
      });
  std::cout << (served ? "The other doctor has finished, and has the report.\n"
                       : "No doctor came within ten minutes, or it was lost on the way.\n");
  return served;
}

}  // namespace verbline::doctor

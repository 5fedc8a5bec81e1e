// The only file that names a concrete transport.
#include "runtime/assembly.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace verbline::inline VERBLINE_ABI {
namespace {

std::vector<std::unique_ptr<detail::Transport>> make_real_transports(
    const detail::TransportContext& context) {
  std::vector<std::unique_ptr<detail::Transport>> transports;
  transports.push_back(detail::make_shm_transport(context));
  transports.push_back(detail::make_verbs_transport(context));
  transports.push_back(detail::make_tcp_transport(context));
  return transports;
}

}  // namespace

Runtime::Runtime(Config config)
    : Runtime(detail::assemble_runtime(std::move(config), detail::make_system_platform(),
                                       make_real_transports)) {}

}  // namespace verbline

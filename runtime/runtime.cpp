// The only file that names a concrete transport.
#include "runtime/assembly.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

Runtime::Runtime(Config config)
    : Runtime(detail::assemble_runtime(
          std::move(config), detail::make_system_platform(), [](const auto& context) {
            std::vector<std::unique_ptr<detail::Transport>> transports;
            for (const auto make :
                 {detail::make_shm_transport, detail::make_verbs_transport, detail::make_tcp_transport})
              transports.push_back(make(context));
            return transports;
          })) {}

}  // namespace VERBLINE_ABI
}  // namespace verbline

#include "runtime/assembly.hpp"

#include <sched.h>

#include "base/failure.hpp"
#include "runtime/context/settings.hpp"
#include "runtime/wire/transfer_records.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kMaxThreads = 256;
constexpr std::size_t kMaxSecretBytes = 4096;
constexpr std::size_t kMaxAllowBlocks = 4096;
constexpr std::size_t kMaxEndpointsOrChannels = 1 << 20;

}  // namespace

// Neither a secret nor a name is shown, since the two may have been swapped.
void check_keys(const std::vector<Key>& keys) {
  constexpr std::size_t kMaxKeys = 64;
  require_within("Config::keys' length", keys.size(), 0, kMaxKeys);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    const Key& key = keys[index];
    require_within(fmt::format("Config::keys[{}].name's length", index), key.name.size(), 1, kMaxNameBytes);
    require_within(fmt::format("Config::keys[{}].secret's length", index), key.secret.size(), 1,
                   kMaxSecretBytes);
    for (std::size_t other = 0; other < index; ++other) {
      if (keys[other].name == key.name || keys[other].secret == key.secret)
        throw errorf(Errc::bad_config,
                     "Config::keys[{}] and [{}] have the same name or secret; each needs its own", other,
                     index);
    }
  }
}

Config checked_config(Config config, Platform& platform) {
  require_within("Config::name's length", config.name.size(), 0, kMaxNameBytes);
  if (config.name.empty()) config.name = platform.host_name();
  require_within("Config::cores' length", config.cores.size(), 0, kMaxThreads);
  for (const int core : config.cores)
    require_within("Config::cores has a core that", core, 0, CPU_SETSIZE - 1);
  if (!config.cores.empty()) config.threads = static_cast<unsigned>(config.cores.size());
  require_within("Config::threads", config.threads, 0, kMaxThreads);
  require_within("Config::spin", config.spin, 0s, forever);
  if (config.max_pool_bytes != 0)
    require_within("Config::max_pool_bytes", config.max_pool_bytes, 1 << 20, SIZE_MAX);
  require_within("Config::max_message_bytes", config.max_message_bytes, 1, std::size_t{1} << 40);
  if (config.max_decoded_bytes == 0) config.max_decoded_bytes = 8 * config.max_message_bytes;
  require_within("Config::max_endpoints", config.max_endpoints, 1, kMaxEndpointsOrChannels);
  require_within("Config::max_channels", config.max_channels, 1, kMaxEndpointsOrChannels);
  require_within("Config::max_streams", config.max_streams, 1, kMaxEndpointsOrChannels);
  check_keys(config.keys);
  require_within("Config::max_rails", config.max_rails, 1, kMaxRails);
  require_within("Config::connect_timeout", config.connect_timeout, 1ms, forever);
  check_timeouts(config, {"Config::link_timeout", "Config::heartbeat", "Config::recovery_timeout"});
  if (config.ack_timeout) require_within("Config::ack_timeout", *config.ack_timeout, 8us, 1h);
  require_within("Config::secret's length", config.secret.size(), 0, kMaxSecretBytes);
  if (config.encryption < Encryption::automatic || config.encryption > Encryption::off)
    throw Error(Errc::bad_config, "Config::encryption must be automatic, messages or off");
  require_within("Config::allow's length", config.allow.size(), 0, kMaxAllowBlocks);
  for (const std::string& block : config.allow) {
    if (Cidr::parse(block)) continue;
    throw errorf(Errc::bad_config,
                 "Config::allow has {}, which is neither an address nor a CIDR block such as 192.0.2.0/24",
                 quote(block));
  }
  return config;
}

}  // namespace verbline::VERBLINE_ABI::detail

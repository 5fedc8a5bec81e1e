#pragma once
#include <memory>

#include "base/failure.hpp"
#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline std::string setting_text(Duration value) { return duration_text(value); }
std::string setting_text(std::integral auto value) { return fmt::to_string(value); }

// Throws bad_config.
template <class Value>
void require_within(std::string_view setting, Value value, std::type_identity_t<Value> least,
                    std::type_identity_t<Value> most) {
  if (value >= least && value <= most) return;
  throw errorf(Errc::bad_config, "{} is {}; it must be from {} to {}", setting, setting_text(value),
               setting_text(least), setting_text(most));
}

// `names` are those of the link, heartbeat and recovery timeouts, as the user wrote them.
inline void check_timeouts(const Config& config, const std::array<std::string_view, 3>& names) {
  require_within(names[0], config.link_timeout, 10ms, 24h);
  require_within(names[1], config.heartbeat, 1ms, forever);
  require_within(names[2], config.recovery_timeout, 0s, forever);
}

// The Config of some endpoints, or null if the runtime's will do. Throws bad_config.
using OwnConfig = std::shared_ptr<const Config>;
inline OwnConfig with_timeouts(const Config& runtime, const Timeouts& timeouts) {
  if (!timeouts.link && !timeouts.heartbeat && !timeouts.recovery) return nullptr;
  auto own = std::make_shared<Config>(runtime);
  // No endpoint reads these, and they may be large.
  own->log = nullptr;
  own->keys = std::vector<Key>();
  own->allow = std::vector<std::string>();
  if (own->tls) own->tls = Tls();
  own->link_timeout = timeouts.link.value_or(runtime.link_timeout);
  own->heartbeat = timeouts.heartbeat.value_or(runtime.heartbeat);
  own->recovery_timeout = timeouts.recovery.value_or(runtime.recovery_timeout);
  check_timeouts(*own, {"Timeouts::link", "Timeouts::heartbeat", "Timeouts::recovery"});
  return own;
}

}  // namespace verbline::VERBLINE_ABI::detail

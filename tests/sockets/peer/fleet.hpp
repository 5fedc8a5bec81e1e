// What the members of a fleet tell the test that upgrades them.
#pragma once
#include <verbline/verbline.hpp>

namespace verbline::fleet {

enum class Fate : std::uint8_t { ran, ran_wrongly, succeeded, failed_not_run, failed_maybe_run };

// A life is one process, and the top half of the id of each call that it makes.
struct Event {
  static constexpr std::string_view message_name = "fleet.Event";
  std::uint64_t call = 0;
  std::uint32_t callee_life = 0;
  Fate fate{};
  static constexpr auto message_fields = std::tuple{&Event::call, &Event::callee_life, &Event::fate};
};

inline constexpr std::uint32_t kMembers = 3;
inline bool is_upgraded(std::uint64_t life) { return life >= kMembers; }

}  // namespace verbline::fleet

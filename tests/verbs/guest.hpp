// What the tests know of the guest that tools/lab/rxe-vm boots.
#pragma once
#include <doctest/doctest.h>

#include <cstdlib>
#include <string>

namespace verbline::test {

inline const std::string kGuest = std::getenv("HOST") != nullptr ? std::getenv("HOST") : "1";
inline const std::string kRail0 = "192.0.2." + kGuest;
inline const std::string kRail1 = "198.51.100." + kGuest;

inline std::string setting(const char* name) {
  const char* value = std::getenv(name);
  REQUIRE_MESSAGE(value != nullptr, "run this through tests/verbs/CMakeLists.txt, which sets ", name);
  return value;
}

inline bool on_iwarp() { return setting("DRIVER") == "siw"; }
inline std::string device(int rail) { return setting("DRIVER") + std::to_string(rail); }

inline void shell(const std::string& command) { REQUIRE_MESSAGE(std::system(command.c_str()) == 0, command); }

inline std::string add_device_command(int rail) {
  return "rdma link add " + device(rail) + " type $DRIVER netdev rail" + std::to_string(rail);
}

// Changes the guest for as long as it lives.
class Change {
 public:
  Change(const std::string& command, std::string undo) : undo_(std::move(undo)) { shell(command); }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() { CHECK_MESSAGE(std::system(undo_.c_str()) == 0, undo_); }

 private:
  std::string undo_;
};

}  // namespace verbline::test

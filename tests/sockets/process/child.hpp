#pragma once
#include "tests/sockets/hosts.hpp"

namespace verbline::test {

// Runs `work` in a child of fork(), which ends at its first failed check, or if it hangs.
class Child : detail::Immovable {
 public:
  explicit Child(const std::function<void()>& work);
  ~Child();

  int wait();  // until it ends or stops itself; 0 for success
  void resume() const;

 private:
  pid_t pid_;
};

inline void in_child(const std::function<void()>& work) { REQUIRE(Child(work).wait() == 0); }

// For a child. It becomes root of a user namespace if it is not root already.
void unshare_mounts();
void write_file(const std::string& path, std::string_view content);  // and its folders

}  // namespace verbline::test

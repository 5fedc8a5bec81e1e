// What a test can ask of tools/lab/strict_verbs, which is preloaded.
#pragma once
#include <dlfcn.h>
#include <doctest/doctest.h>

namespace verbline::test::checker {

template <class Function>
Function* entry(const char* name) {
  void* found = dlsym(RTLD_DEFAULT, name);
  REQUIRE_MESSAGE(found != nullptr, "preload strict_verbs.so");
  return reinterpret_cast<Function*>(found);
}

inline unsigned long count(const char* total) {
  return entry<unsigned long(const char*)>("strict_verbs_count")(total);
}
inline void play(const char* personality) { entry<void(const char*)>("strict_verbs_play")(personality); }
inline void fail_a_poll() { entry<void()>("strict_verbs_fail_a_poll")(); }
inline void unplug() { entry<void()>("strict_verbs_unplug")(); }

// How far one of the totals has risen since this was made.
class Rise {
 public:
  explicit Rise(const char* total) : total_(total), before_(count(total)) {}
  unsigned long operator()() const { return count(total_) - before_; }

 private:
  const char* total_;
  unsigned long before_;
};

}  // namespace verbline::test::checker

// Work that a Loop does later. Each belongs to one loop's thread, and destroying it cancels it.
#pragma once
#include <boost/intrusive/set.hpp>

#include "runtime/base/interface.hpp"
#include "runtime/base/list.hpp"
#include "runtime/base/time.hpp"
#include "verbline/detail/function.hpp"

namespace verbline::detail {

// Runs at the end of the current pass. Its task may destroy it, as its last act.
struct Job : ListHook<>, Immovable {
  explicit Job(Task work) : task(std::move(work)) {}
  Task task;
};

struct Timer : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>,
               Immovable {
  explicit Timer(Task work) : task(std::move(work)) {}
  void cancel() { unlink(); }
  bool operator<(const Timer& other) const { return due < other.due; }

  Task task;
  TimePoint due = kNever;
};
using TimerSet = boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>>;

// Always kDelay ahead, so it waits in a list and is cheap enough to start and cancel for every message.
struct ShortTimer : ListHook<>, Immovable {
  static constexpr Duration kDelay = 1ms;

  explicit ShortTimer(Task work) : task(std::move(work)) {}
  void cancel() { unlink(); }

  Task task;
  TimePoint due = kNever;
};

// Something that another thread writes without telling the loop, which therefore looks on every pass.
class Watch : public ListHook<Watch>, public Interface {
 public:
  virtual void look() = 0;
  // The loop is about to sleep: have the writer announce its next write, and leave the list.
  virtual void stand_down() = 0;
};

}  // namespace verbline::detail

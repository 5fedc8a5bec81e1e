// Work that a Loop does later. Each belongs to one loop's thread, and destroying it cancels it.
#pragma once
#include <boost/intrusive/set.hpp>
#include <memory>

#include "base/list.hpp"
#include "base/time.hpp"
#include "verbline/detail/function.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What a job does. Every channel has many jobs, and each captures little more than its owner, so this takes a
// third of the room of a Task.
class Action {
 public:
  template <class Work>
  requires(std::is_trivially_copyable_v<Work> && !std::is_same_v<Work, Action>)
      Action(Work work)  // NOLINT(google-explicit-constructor): converts as std::function does
      : run_([](void* kept) { (*std::launder(static_cast<Work*>(kept)))(); }) {
    static_assert(sizeof(Work) <= sizeof(captures_) && alignof(Work) <= alignof(void*));
    new (captures_.data()) Work(work);
  }
  void operator()() { run_(captures_.data()); }

 private:
  void (*run_)(void*);
  alignas(void*) std::array<std::byte, 2 * sizeof(void*)> captures_{};
};

// Runs at the end of the current pass. Its task may destroy it, as its last act.
struct Job : ListHook<>, Immovable {
  explicit Job(Action work) : task(work) {}
  Action task;
};

struct Timer : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>,
               Immovable {
  explicit Timer(Action work) : task(work) {}
  void cancel() { unlink(); }
  bool operator<(const Timer& other) const { return due < other.due; }

  Action task;
  TimePoint due = kNever;
  bool fires_at_shutdown = false;
};
using TimerSet = boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>>;

// Always kDelay ahead, so it waits in a list and is cheap enough to start and cancel for every message.
struct ShortTimer : Job {
  using Job::Job;
  static constexpr Duration kDelay = 1ms;
  void cancel() { unlink(); }
  TimePoint due = kNever;
};

// A Job that may call the application, and so waits until the protocol's work is done.
struct Callback : Job {
  using Job::Job;
  std::shared_ptr<void> owner;  // kept until it has run
  bool is_internal = false;     // it leaves the application to the progress thread, so a borrower may run it
};

// Something that another thread writes without telling the loop, which therefore looks on every pass.
class Watch : public ListHook<Watch>, public Interface {
 public:
  virtual void look() = 0;
  virtual void ask_writer_to_announce() = 0;  // its next write

  std::uint64_t since_pass = 0;
};

// Answers for a part of a loop's work, so that an exception there fails that part and nothing else.
class Supervisor : public Interface {
 public:
  virtual void on_exception() noexcept = 0;  // from a catch block

  template <class Work>
  void guard(Work work) noexcept try {
    work();
  } catch (...) {
    on_exception();
  }
  template <class Work>
  Action guarded(Work work) {
    return [this, work] { guard(work); };
  }
};

}  // namespace verbline::VERBLINE_ABI::detail

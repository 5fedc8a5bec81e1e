// Virtual time. Everything in a simulation happens in an event of one World, on one thread.
#pragma once
#include <cstdint>
#include <memory>
#include <queue>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "tests/sim/machine/allocation_faults.hpp"
#include "tests/sim/machine/random.hpp"
#include "verbline/detail/function.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::sim {

// Prints the broken rule and aborts: an exception could be swallowed by the runtime under test.
[[noreturn]] void violation(const std::string& rule);

template <class Part>
std::string shown(const Part& part) {
  return fmt::format("{}", part);
}
inline std::string shown(Duration part) { return duration_text(part); }

template <class... Parts>
void require(bool holds, const Parts&... rule) {
  if (!holds) violation((shown(rule) + ...));
}

// Events scheduled in a Scope are dropped once it is destroyed.
class Scope : Immovable {
 private:
  friend class World;
  std::shared_ptr<const bool> alive_ = std::make_shared<bool>();
};

class World : Immovable {
 public:
  explicit World(std::uint64_t seed, bool tracing = false);

  Random& random() { return random_; }
  TimePoint now() const { return now_; }
  void spend(Duration time) { now_ += time; }

  void at(TimePoint, const Scope&, Task);
  void after(Duration delay, const Scope& scope, Task task) { at(now_ + delay, scope, std::move(task)); }

  // Runs events until `done` holds (true) or the deadline passes (false). Only the test's own flow may wait
  // like this, never an event.
  template <class Done>
  bool run_until(Done done, TimePoint deadline) {
    while (!done()) {
      if (!run_next(deadline)) return done();
    }
    return true;
  }
  void run_for(Duration time);
  bool in_event() const { return in_event_; }

  // Adds to the trace: two runs are the same if their hashes are.
  void note(std::string_view what, std::uint64_t subject, std::uint64_t detail = 0);
  void note_text(std::string_view who, std::string_view line);
  std::uint64_t trace_hash() const { return hash_; }
  std::uint64_t events_run() const { return events_run_; }

  // Past either of these, the run counts as one that never ends.
  void limit(Duration time, std::uint64_t events);

 private:
  struct Due {
    TimePoint time;
    std::uint64_t order;
    std::size_t slot;
    bool operator>(const Due& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };
  struct Event {
    std::weak_ptr<const bool> scope;
    Task task;
  };

  bool run_next(TimePoint deadline);
  double seconds() const;

  static constexpr TimePoint kStart{1h};

  Random random_;
  bool tracing_;
  bool in_event_ = false;
  TimePoint now_ = kStart;
  TimePoint last_moment_ = kStart + 24h;
  std::uint64_t last_event_ = 200'000'000;
  std::uint64_t events_run_ = 0;
  std::uint64_t scheduled_ = 0;
  std::uint64_t hash_ = 0;
  std::priority_queue<Due, std::vector<Due>, std::greater<>> due_;
  std::vector<Event> events_;
  std::vector<std::size_t> free_slots_;
};

}  // namespace verbline::sim

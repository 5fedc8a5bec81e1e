#include "tests/sim/machine/world.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace verbline::sim {

void violation(const std::string& rule) {
  const Shield shield;
  (void)std::fflush(stdout);
  (void)std::fprintf(stderr, "violation: %s\n", rule.c_str());
  std::abort();
}

World::World(std::uint64_t seed, bool tracing) : random_(seed), tracing_(tracing) {}

void World::at(TimePoint time, const Scope& scope, Task task) {
  const Shield shield;
  if (free_slots_.empty()) {
    free_slots_.push_back(events_.size());
    events_.emplace_back();
  }
  const std::size_t slot = free_slots_.back();
  free_slots_.pop_back();
  events_[slot] = {scope.alive_, std::move(task)};
  due_.push({std::max(time, now_), scheduled_++, slot});
}

bool World::run_next(TimePoint deadline) {
  require(!in_event_, "a callback or a progress thread blocked");
  if (due_.empty() || due_.top().time > deadline) {
    require(deadline != kNever, "deadlock: a call waits for ever, and nothing is left to happen");
    now_ = std::max(now_, deadline);
    return false;
  }
  const Due next = due_.top();
  due_.pop();
  Event event = std::move(events_[next.slot]);
  free_slots_.push_back(next.slot);
  if (event.scope.expired()) return true;
  now_ = std::max(now_, next.time);
  require(now_ < last_moment_, "the run does not end: its time is up");
  require(++events_run_ < last_event_, "the run does not end: something spins");
  in_event_ = true;
  event.task();
  event.task = {};
  in_event_ = false;
  return true;
}

void World::run_for(Duration time) {
  run_until([] { return false; }, now_ + time);
}

void World::note(std::string_view what, std::uint64_t subject, std::uint64_t detail) {
  const auto time = static_cast<std::uint64_t>(now_.time_since_epoch().count());
  hash_ = Random::mix(hash_ + time + (subject << 40U) + (detail << 8U) + what.size());
  if (!tracing_) return;
  std::printf("%12.6f %.*s %" PRIu64 " %" PRIu64 "\n", seconds(), static_cast<int>(what.size()), what.data(),
              subject, detail);
}

void World::note_text(std::string_view who, std::string_view line) {
  hash_ = Random::mix(hash_ + std::hash<std::string_view>()(line));
  if (tracing_) std::printf("%12.6f %s\n", seconds(), fmt::format("{}: {}", who, line).c_str());
}

void World::limit(Duration time, std::uint64_t events) {
  last_moment_ = now_ + time;
  last_event_ = events_run_ + events;
}

double World::seconds() const { return std::chrono::duration<double>(now_ - kStart).count(); }

}  // namespace verbline::sim

// The choice of personality, the totals, and what a program can ask for through dlsym.
#include "checker.hpp"

#include <cstdio>
#include <cstdlib>
#include <string>

namespace strict {
namespace {

constexpr std::array kAlwaysReported{&totals.qps,   &totals.doorbells, &totals.requests, &totals.signalled,
                                     &totals.reads, &totals.breaks,    &totals.rnr,      &totals.leaked_qps};
constexpr std::array kQuirks{&totals.ignored_inline,  &totals.raced_polls,    &totals.relaxed_regions,
                             &totals.refused_regions, &totals.failed_polls,   &totals.pinned_queues,
                             &totals.failed_destroys, &totals.refusals,       &totals.resets,
                             &totals.echoes,          &totals.padded_events,  &totals.hidden_depths,
                             &totals.refused_ipv6,    &totals.silent_refusals};

const Personality* personality_named(const char* name) {
  for (const Personality& each : kPersonalities)
    if (each.name == (name == nullptr ? "" : name)) return &each;
  require(false, "STRICT_PLAY is mana, mlx5, bnxt_re, irdma, erdma or cxgb4");
  return nullptr;
}

std::atomic<const Personality*> current{personality_named(getenv("STRICT_PLAY"))};

std::string total_text(const Total& total) {
  return std::string(" ") + total.name + "=" + std::to_string(total);
}

[[gnu::destructor]] void report() {
  if (totals.qps == 0) return;
  std::string line = "strict-verbs:";
  for (const Total* total : kAlwaysReported) line += total_text(*total);
  for (const Total* total : kQuirks)
    if (*total != 0 && playing().vendor) line += total_text(*total);
  fprintf(stderr, "%s\n", line.c_str());
}

}  // namespace

const Personality& playing() { return *current; }

void require(bool holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "strict-verbs: broken rule: %s\n", rule);
  abort();
}

extern "C" unsigned long strict_verbs_count(const char* name) {
  for (const Total* total : kAlwaysReported)
    if (total->name == std::string_view(name)) return *total;
  for (const Total* total : kQuirks)
    if (total->name == std::string_view(name)) return *total;
  require(false, "no total has that name");
  return 0;
}

extern "C" unsigned long strict_verbs_breaks() { return totals.breaks; }

// What a program has already learnt of a device stays as it was. "" is the plain checker.
extern "C" void strict_verbs_play(const char* name) {
  current = personality_named(name);
  poll_must_fail = unplugged = false;
}

// The next poll that finds completions loses them.
extern "C" void strict_verbs_fail_a_poll() {
  require(playing().poll_can_fail, "this personality's polls do not fail");
  poll_must_fail = true;
}

// From now on, destroys fail as if the device had gone.
extern "C" void strict_verbs_unplug() {
  require(playing().destroy_can_fail, "this personality's destroys do not fail");
  unplugged = true;
}

}  // namespace strict

// Calls that are counted where they run, for tests that restart and kill a group's servers. A life is one
// server process. Lives are numbered from 1.
#pragma once
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <set>
#include <span>

#include "verbline/verbline.hpp"

namespace verbline::test {

using Life = std::uint32_t;

inline std::string name_of_life(Life life) { return "life-" + std::to_string(life) + "."; }

// A word for each call, in a file that all servers of a host map, so that it outlasts a kill.
class Ledger : detail::Immovable {
 public:
  using Entry = std::uint32_t;
  static constexpr std::size_t kCalls = 1 << 25;

  explicit Ledger(const std::string& path) {
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void* memory = ftruncate(file, kBytes) == 0
                       ? mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                       : MAP_FAILED;
    close(file);
    if (memory == MAP_FAILED) throw std::runtime_error("cannot map " + path);
    entries_ = static_cast<Entry*>(memory);
  }
  ~Ledger() { munmap(entries_, kBytes); }

  void note(std::uint64_t call, Life life) {
    if (call >= kCalls) throw std::length_error("the ledger is full");
    std::atomic_ref(entries_[call]) += life << 8 | 1;
  }
  std::span<const Entry> first(std::size_t calls) const { return {entries_, std::min(calls, kCalls)}; }
  static unsigned runs(Entry entry) { return entry & 255; }
  static Life life(Entry entry) { return entry >> 8; }

 private:
  static constexpr std::size_t kBytes = kCalls * sizeof(Entry);
  Entry* entries_;
};

// Holds each call for one or two ticks, so that a drain or a kill meets calls in flight. The runtime has one
// progress thread.
class Replica {
 public:
  Replica(Runtime& runtime, const std::string& ledger, Life life, Duration tick)
      : ledger_(ledger),
        work_(runtime.serve<std::uint64_t, Life>("work",
                                                 [this, life](auto& call) {
                                                   ledger_.note(*call, life);
                                                   newer_.push_back(std::move(call));
                                                 })),
        audit_(runtime.serve<std::uint64_t, std::vector<Ledger::Entry>>(
            "ledger",
            [this](auto& calls) {
              const auto entries = ledger_.first(*calls);
              return std::vector(entries.begin(), entries.end());
            })),
        answers_(runtime.every(tick, [this, life] {
          for (auto& call : older_) call.reply(life);
          older_ = std::exchange(newer_, {});
        })) {}

 private:
  Ledger ledger_;
  std::vector<Request<std::uint64_t, Life>> newer_;
  std::vector<Request<std::uint64_t, Life>> older_;
  Registration work_;
  Registration audit_;
  Registration answers_;
};

// Keeps kDepth calls in flight through a group, and keeps their outcomes. Thread-safe. It must outlive its
// calls, so declare it before the runtime.
class Load {
 public:
  static constexpr std::size_t kDepth = 40;

  void start(const Group& group) {
    const std::lock_guard lock(mutex_);
    work_ = group.caller<std::uint64_t, Life>("work");
    ledger_ = group.caller<std::uint64_t, std::vector<Ledger::Entry>>("ledger");
    work_.on_writable([this] {
      const std::lock_guard inner(mutex_);
      top_up();
    });
    top_up();
  }
  // Makes no more calls. True once all have ended.
  bool stop() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    return in_flight_ == 0;
  }

  struct Tally {
    std::uint64_t answered = 0;
    std::set<Life> lives;  // that have answered
    std::vector<std::pair<std::uint64_t, Error>> failures;
  };
  Tally tally() const {
    const std::lock_guard lock(mutex_);
    return tally_;
  }

  // After the stop: the first call whose outcome the servers' ledger does not bear out, or nothing.
  std::string audit(Timeout timeout) const {
    const std::vector<Ledger::Entry> entries = ledger_.call(answerers_.size(), timeout);
    for (std::size_t call = 0; call < answerers_.size(); ++call) {
      const Ledger::Entry entry = entries.at(call);
      if (Ledger::runs(entry) > 1) return "call " + std::to_string(call) + " ran more than once";
      if (answerers_[call] != 0 && answerers_[call] != Ledger::life(entry))
        return "call " + std::to_string(call) + " did not run where it was answered";
    }
    for (const auto& [call, error] : tally_.failures) {
      const bool by_death = error.errc() == Errc::peer_lost || error.errc() == Errc::peer_restarted;
      if (!by_death || !error.may_have_run()) return std::string("a call failed needlessly: ") + error.what();
      if (entries[call] != 0 && !blames(error, Ledger::life(entries[call])))
        return std::string("a call ran elsewhere than it failed: ") + error.what();
    }
    return {};
  }
  static bool blames(const Error& error, Life life) {
    return std::string_view(error.what()).find(name_of_life(life)) != std::string_view::npos;
  }

 private:
  void top_up() {
    for (; !stopping_ && in_flight_ < kDepth; ++in_flight_) {
      const std::uint64_t call = answerers_.size();
      if (work_.try_call(call, forever, [this, call](Message<Life>& reply) { end(call, reply); }) !=
          SendResult::sent)
        return;
      answerers_.push_back(0);
    }
  }

  void end(std::uint64_t call, Message<Life>& reply) {
    const std::lock_guard lock(mutex_);
    --in_flight_;
    if (reply) {
      ++tally_.answered;
      tally_.lives.insert(answerers_[call] = *reply);
    } else {
      tally_.failures.emplace_back(call, reply.error());
    }
    top_up();
  }

  mutable std::mutex mutex_;
  Caller<std::uint64_t, Life> work_;
  Caller<std::uint64_t, std::vector<Ledger::Entry>> ledger_;
  std::vector<Life> answerers_;  // by call; 0 for none
  Tally tally_;
  std::size_t in_flight_ = 0;
  bool stopping_ = false;
};

}  // namespace verbline::test

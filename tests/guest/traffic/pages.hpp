// Paged transfers: a mover writes scattered pages into an owner's memory, and reads others back. Every page
// of every round is checked.
#pragma once
#include <sys/mman.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "payload.hpp"
#include "status.hpp"

namespace traffic {

// Mapped twice, so that the mapping which the runtime knows can be made untouchable.
class Pages {
 public:
  static constexpr std::size_t kCount = 251;  // a prime, so that any step visits all
  static constexpr std::size_t kPageBytes = 16 << 10;
  static constexpr std::size_t kBytes = kCount * kPageBytes;

  Pages(verbline::Runtime& runtime, bool sealed) {
    const int file = memfd_create("pages", MFD_CLOEXEC);
    if (ftruncate(file, kBytes) != 0) fail("no memory for the pages");
    const auto map = [file] {
      return static_cast<std::byte*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    };
    view_ = map();
    buffer = runtime.register_memory({map(), kBytes}, {}, {.pin = true, .cpu_access = !sealed});
    close(file);
    if (sealed && mprotect(buffer.data(), kBytes, PROT_NONE) != 0) fail("the pages cannot be sealed");
  }

  static std::vector<verbline::Extent> extents(std::uint64_t turn) {
    std::vector<verbline::Extent> all;
    const std::size_t step = 2 + mix(turn) % (kCount - 2);
    for (std::size_t page = 0; page < kCount; ++page)
      all.push_back({page * kPageBytes, (page * step + turn) % kCount * kPageBytes, kPageBytes});
    return all;
  }

  void fill(std::uint64_t turn) const {
    for (std::size_t at = 0; at < kBytes; at += kPageBytes)
      pattern_.fill(turn * kBytes + at, view_ + at, kPageBytes);
  }

  // Even turns are writes, and odd ones reads.
  void check(std::uint64_t turn) const {
    for (const verbline::Extent& extent : extents(turn)) {
      const auto [from, to] =
          turn % 2 == 0 ? std::pair(extent.local, extent.remote) : std::pair(extent.remote, extent.local);
      if (pattern_.matches(turn * kBytes + from, view_ + to, kPageBytes)) continue;
      fail("in turn " + std::to_string(turn) + ", " +
           pattern_.damage(turn * kBytes + from, {reinterpret_cast<const char*>(view_ + to), kPageBytes}));
    }
  }

  verbline::Buffer buffer;

 private:
  std::byte* view_;
  Pattern pattern_;
};

inline void report_pages(verbline::Runtime& runtime, const verbline::Endpoint& peer, std::uint64_t rounds,
                         Status& status) {
  status.set("pages", rounds * Pages::kCount);
  status.set("state", std::string(to_string(peer.state())));
  status.set("recoveries", peer.stats().recoveries);
  status.read_metrics(runtime);
  status.write();
}

// Ends with its one peer.
inline void run_owner(verbline::Runtime& runtime, const std::string& address, bool sealed, Status& status) {
  const Pages pages(runtime, sealed);
  std::mutex mutex;
  verbline::Endpoint mover;
  verbline::Share share;
  std::atomic<std::uint64_t> rounds{0};
  const auto sharer = runtime.serve<int, verbline::RemoteMemory>("share", [&](auto& request) {
    const std::lock_guard guard(mutex);
    mover = request.sender();
    share = mover.share(pages.buffer, verbline::Permit::read_write);
    return share.remote();
  });
  const auto checker = runtime.serve<std::uint64_t, int>("written", [&](auto& turn) {
    pages.check(*turn);
    pages.fill(*turn + 1);
    ++rounds;
    return 0;
  });
  const verbline::Listener listener = runtime.listen(address);
  for (bool ended = false; !ended; std::this_thread::sleep_for(kTick)) {
    std::unique_lock guard(mutex);
    verbline::Endpoint peer;
    peer = mover;
    guard.unlock();
    ended = peer.id() != 0 && peer.state() >= verbline::State::closed;
    report_pages(runtime, peer, rounds, status);
  }
}

// Goes on until the cue.
inline void run_mover(verbline::Runtime& runtime, const std::string& address, bool sealed, const Cue& cue,
                      Status& status) {
  const Pages pages(runtime, sealed);
  const verbline::Endpoint owner = runtime.connect(address);
  std::atomic<std::uint64_t> rounds{0};
  std::jthread mover([&](const std::stop_token& stop) {
    try {
      const auto remote = owner.caller<int, verbline::RemoteMemory>("share").call(0, verbline::forever);
      const auto written = owner.caller<std::uint64_t, int>("written");
      for (std::uint64_t turn = 0; !stop.stop_requested(); turn += 2, ++rounds) {
        pages.fill(turn);
        owner.write(pages.buffer, remote, Pages::extents(turn)).wait();
        written.call(turn, verbline::forever);
        owner.read(pages.buffer, remote, Pages::extents(turn + 1)).wait();
        pages.check(turn + 1);
      }
      owner.close(std::chrono::minutes(2));
    } catch (const std::exception& error) {
      fail(error.what());
    }
  });
  for (bool ended = false; !ended;) {
    if (cue.came()) mover.request_stop();
    ended = owner.state() >= verbline::State::closed;
    report_pages(runtime, owner, rounds, status);
  }
}

}  // namespace traffic

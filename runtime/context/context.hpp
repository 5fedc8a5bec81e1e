#pragma once
#include <atomic>
#include <exception>

#include "base/log.hpp"
#include "runtime/context/call_ledger.hpp"
#include "runtime/context/counters.hpp"
#include "runtime/context/key_ring.hpp"
#include "runtime/context/loss_ledger.hpp"
#include "runtime/context/rail_ledger.hpp"
#include "runtime/pool/buffer_pool.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Loop;

// What all of a runtime's threads share. Handles keep it alive after the runtime is gone.
struct Context : Immovable {
  Context(Config checked_config, std::shared_ptr<Platform> its_platform);

  // With threads = 0: the application drives the loop, and one thread at a time uses everything.
  bool manual() const { return config.threads == 0; }

  // Runs the application's code. An exception is logged and counted.
  template <class Callback>
  void guard(std::string_view what, Callback&& callback) {
    try {
      callback();
    } catch (...) {
      report_exception(what);
    }
  }
  void report_exception(std::string_view what) noexcept;  // from a catch block

  // The keys of a Buffer. The first use with a domain pins it on a helper thread, because that can take
  // seconds: `pending` means that the task from `make_retry` will run, on any thread, perhaps inside this
  // call. That task must not throw. If this call throws std::bad_alloc, nothing has begun.
  struct Pinned {
    enum class Status : std::uint8_t { ready, pending, impossible } status;
    Keys keys{};
  };
  using MakeRetry = Function<Task()>;  // most Buffers are pinned already, and need none
  Pinned pin(const Buffer&, const std::shared_ptr<ProtectionDomain>&, Access, MakeRetry);
  // For an extra rail, which must not take the pins that others need to be read at all.
  Pinned pin_if_spare(const Buffer&, const std::shared_ptr<ProtectionDomain>&, Access, MakeRetry);

  // Unpinning can block, so it is left to a helper thread.
  void discard(std::vector<std::shared_ptr<MemoryRange>>) noexcept;

  const ForkStamp stamp;
  const Config config;
  const std::shared_ptr<Platform> platform;
  Log log;
  const std::shared_ptr<Budget> budget;
  const std::shared_ptr<BufferPool> buffers;
  std::uint64_t instance = 0;
  const std::uint64_t host = platform->host_id();
  std::unique_ptr<Mark> mark;   // until its loops have ended, if the host allows one
  Loop* manual_loop = nullptr;  // until shutdown
  std::atomic<std::uint64_t> callback_exceptions{0};
  TransferCounters transfers;
  RailLedger rails;
  CallLedger calls;
  bool is_named = false;  // the application has set Config::name
  LossLedger losses;
  std::atomic<bool> shutting_down{false};
  KeyRing keys{config};
  std::atomic<std::ptrdiff_t> posted_tasks{0};
  std::atomic<std::uint64_t> strangers{0};  // links that were made before their peer's identity was known

 private:
  bool try_pin(MemoryRange&, const std::shared_ptr<ProtectionDomain>&, Access) noexcept;
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once

#include "runtime/assembly.hpp"
#include "runtime/endpoint/endpoint_table.hpp"
#include "runtime/listen/listener_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Runtime: owns the parts, starts the threads, and takes it all down in order.
class RuntimeCore : Immovable {
 public:
  RuntimeCore(Config, const std::shared_ptr<Platform>&, const MakeTransports&);
  ~RuntimeCore();

  static Runtime wrap(std::shared_ptr<RuntimeCore> core) { return {std::in_place, std::move(core)}; }
  // Drops a Runtime's reference, on whatever thread its destructor runs.
  static void let_go(std::shared_ptr<RuntimeCore>) noexcept;

  std::optional<Error> shutdown(Linger);
  void pin_on_every_device(MemoryRange&);
  std::string metrics() const;                          // in metrics.cpp
  std::string status() const;                           // in status.cpp
  Loop& manual_loop(std::string_view operation) const;  // throws unless threads = 0

  const std::shared_ptr<Context> context;
  EndpointTable endpoints;
  const std::shared_ptr<ListenerTable> listeners;

 private:
  static void leave_callback();
  void stop_threads();

  std::shared_ptr<MailboxState> probe_;
  std::vector<std::unique_ptr<Thread>> threads_;
  std::shared_ptr<RuntimeCore> self_;    // on its way to the thread that destroys it
  std::recursive_mutex shutdown_mutex_;  // a handler's captures may shut down again as they are destroyed
  bool shut_down_ = false;
  ForkHook on_fork_{&leave_callback};
};

}  // namespace verbline::VERBLINE_ABI::detail

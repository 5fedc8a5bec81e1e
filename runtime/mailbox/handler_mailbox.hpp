#pragma once
#include "runtime/mailbox/destination.hpp"
#include "runtime/mailbox/turns.hpp"

namespace verbline::detail {

// Behind Runtime::on and Runtime::serve: runs the handler on each sender's loop, straight from the frame.
// What it cannot take at once waits in that sender's backlog.
class HandlerMailbox final : public Destination, public RegistrationCore {
 public:
  // `pausable`: a send into a full outbox pauses the sender, rather than throwing would_deadlock.
  HandlerMailbox(std::shared_ptr<Context>, Spec, Consumer handler, bool pausable);

  void accept(Inlet&, Arrival&) override;
  void resume(Inlet&) override;
  void detach(Inlet&) override;
  void close() override;
  void set_paused(bool) override;
  void release() noexcept override { close(); }

 private:
  bool may_run(const Inlet&) const;
  bool handle(Inlet&, Arrival&);
  bool try_run(Inlet&, Arrival&, Run&);
  void note_duration(Duration);

  Consumer handler_;
  const std::string description_;
  const bool pausable_;
  Gate gate_;
  Turns turns_;
  std::atomic<bool> paused_{false};
  std::atomic<bool> closing_{false};
};

}  // namespace verbline::detail

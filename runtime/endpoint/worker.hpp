#pragma once

#include "runtime/endpoint/session.hpp"
#include "runtime/link/dialling/dialler.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What one progress thread owns: its loop, sessions, frames and dial queues. Used on that thread, apart from
// loop().
class Worker : Immovable {
 public:
  Worker(const std::shared_ptr<Context>& context, unsigned index, Directory& directory,
         const ShareTable& shares, Function<void(std::uint64_t)> on_removed)
      : loop_(std::make_shared<Loop>(context, index)),
        directory_(directory),
        shares_(shares),
        on_removed_(std::move(on_removed)) {}

  Loop& loop() const { return *loop_; }
  FrameStores& frames() { return frames_; }
  Directory& directory() { return directory_; }
  const ShareTable& shares() const { return shares_; }
  DialQueues& dial_queues() { return dial_queues_; }

  Session& add(std::uint64_t id, std::unique_ptr<Session>);
  void remove(std::uint64_t id);  // destroys the session

 private:
  void keep_house();

  const std::shared_ptr<Loop> loop_;
  Directory& directory_;
  const ShareTable& shares_;
  Function<void(std::uint64_t)> on_removed_;
  FrameStores frames_{loop_->context().budget, loop_->counters.reserved_bytes, loop_->counters.shared_bytes};
  DialQueues dial_queues_;
  std::map<std::uint64_t, std::unique_ptr<Session>> sessions_;
  Timer housekeeping_{[this] { keep_house(); }};
  unsigned rounds_ = 0;
  unsigned quiet_rounds_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail

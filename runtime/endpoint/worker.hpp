#pragma once
#include <list>
#include <map>
#include <memory>
#include <string>

#include "runtime/pool/frame_pool.hpp"
#include "runtime/progress/loop.hpp"

namespace verbline::detail {

class Session;
class Dialler;

// The dials of one thread to one peer. Only a few run at once, so that they do not time each other out.
struct DialQueue {
  List<Dialler> waiting;
  unsigned running = 0;
  unsigned users = 0;
  TimePoint last_success{};
};

// What one progress thread owns besides its loop: its connections, frames and dial queues.
class Worker : Immovable {
 public:
  explicit Worker(const std::shared_ptr<Context>&);
  ~Worker();

  Loop& loop() const { return *loop_; }

  // On the loop.
  Session& add(std::uint64_t id, std::unique_ptr<Session>);
  void remove(std::uint64_t id);
  FrameStore& frames(const std::shared_ptr<ProtectionDomain>&, std::uint32_t frame_bytes);
  // Whether some thread has lately been refused a frame.
  bool frames_are_short() const { return short_; }
  DialQueue& join_dial_queue(const std::string& peer);
  void leave_dial_queue(const std::string& peer);
  void dismantle() { stores_.clear(); }  // once its loop has stopped

 private:
  void keep_house();

  const std::shared_ptr<Loop> loop_;
  std::list<FrameStore> stores_;
  std::map<std::string, DialQueue> dial_queues_;
  std::map<std::uint64_t, std::unique_ptr<Session>> sessions_;
  Timer housekeeping_;
  std::uint64_t shortages_seen_ = 0;
  unsigned rounds_ = 0;
  unsigned quiet_rounds_ = 0;
  bool short_ = false;
};

}  // namespace verbline::detail

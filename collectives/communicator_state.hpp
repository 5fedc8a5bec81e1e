#pragma once
#include <condition_variable>
#include <deque>
#include <mutex>

#include "collectives/ranks.hpp"

namespace verbline::VERBLINE_ABI::detail::collectives {

// Runs the operations of a Communicator, on whichever thread waits for one. Thread-safe.
class CommunicatorState : Immovable, public std::enable_shared_from_this<CommunicatorState> {
 public:
  CommunicatorState(Runtime&, std::string_view name, int its_rank, std::span<const std::string> addresses);
  ~CommunicatorState();

  std::shared_ptr<Operation> begin(Operation);
  bool test(const Operation&, Duration patience);  // throws why it failed
  void time_out(const Operation&);
  void give_up(const Operation&) noexcept;  // unless it has ended
  void abort(const Error&) noexcept;
  void close() noexcept;

  const int rank;
  const int size;
  const Planner planner{rank, size};

 private:
  // What keeps a closed communicator alive. A task that never runs owns it, so a shutdown ends it last.
  using Keeper = std::shared_ptr<CommunicatorState>;

  void watch();
  // The rest are called with the lock.
  void read_mailbox(std::unique_lock<std::recursive_mutex>&, Duration patience);
  bool may_still_join() const { return time_to_join_.load() != Duration::zero(); }
  bool is_needed() const;
  void take(Message<Piece>&) noexcept;
  void advance(Ranks::Arrival* = nullptr);
  void end(Operation&);
  void check_hope();
  template <class Step>
  void or_fail(Step) noexcept;
  void fail(const Error&) noexcept;
  void read_to_the_end() noexcept;

  Mailbox<Piece> mailbox_;
  std::recursive_mutex mutex_;  // after a shutdown, on_readable runs its callback at once
  std::condition_variable_any changed_;
  Ranks ranks_;
  std::deque<std::shared_ptr<Operation>> collectives_;  // only the first is running
  std::list<std::shared_ptr<Operation>> exchanges_;  // sends and receives, in the order in which they began
  std::uint64_t collectives_begun_ = 0;
  std::optional<Error> failure_;
  const Error no_memory_{Errc::out_of_memory, "rank " + std::to_string(rank) + " ran out of memory"};
  bool has_reader_ = false;  // some thread waits at the mailbox
  bool is_reading_to_the_end_ = false;
  std::atomic<Duration> time_to_join_;
  std::atomic<bool> is_closed_{false};
  std::weak_ptr<Keeper> keeper_;
  Registration owner_of_keeper_;
  Registration watch_;
};

}  // namespace verbline::VERBLINE_ABI::detail::collectives

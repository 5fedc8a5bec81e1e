#pragma once
#include <map>
#include <mutex>

#include "runtime/mailbox/batch_queue.hpp"
#include "runtime/progress/condition.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind MailboxOptions::workers: the messages that wait for a handler, and the helper threads that run it on
// one at a time. Senders take turns, and a message keeps its credit until it has run. Thread-safe.
class WorkerPool : Immovable {
 public:
  static constexpr unsigned kMostWorkers = 1024;

  // What the pool needs of an inlet.
  class Sender : public Inlet {
   public:
    using Inlet::Inlet;
    // The first is called under the pool's lock, in the order of the messages. The second gets its result,
    // runs the handler and settles the message.
    virtual ByteVector on_taken_by_worker(const ReceivedBatch& /*message*/) noexcept { return {}; }
    virtual void run_on_worker(const ReceivedBatch&, ByteVector&, Consumer&);

   protected:
    MessageBatch view_of_one(const ReceivedBatch& message) const {
      static constinit const std::atomic<std::uint32_t> kNoInterruptions{0};
      return view_of(message, kNoInterruptions);
    }
    bool waits_for_worker() const { return waiting_.load(std::memory_order_relaxed) != 0; }

   private:
    friend WorkerPool;
    std::atomic<std::uint64_t> waiting_{0};  // messages
  };

  // It is a part of the mailbox. Throws bad_config.
  WorkerPool(Context&, MailboxState&, const std::string& description, Consumer handler);

  void add(Sender&, ReceivedBatch&);  // empties the batch, unless the mailbox is closed
  void drop(const Sender&);           // the calls or the stream that wait
  void set_paused(bool);

  // The rest is for after the mailbox has closed.
  // Waits until all messages have run, it is paused, or the deadline. With `may_stall`, it also gives up once
  // no message has ended for kStallLimit. True if workers are still at it after that.
  bool await_backlog(TimePoint deadline, bool may_stall);
  bool is_paused() const { return paused_; }
  std::uint64_t drop_all() noexcept;  // returns how many waited
  void end_when_idle() noexcept;      // has the last worker destroy the handler
  void end() noexcept;                // waits for the other threads that are in the handler, and destroys it

 private:
  // Messages that are taken in order: those of one peer if they also run in order, and else of one channel.
  struct Lane : ListHook<> {
    explicit Lane(std::uint64_t its_key) : key(its_key) {}
    const std::uint64_t key;
    BatchQueue queue;
    bool is_running = false;
  };
  using Lock = std::unique_lock<std::mutex>;

  bool has_work() const { return !paused_ && !is_stopped_ && !ready_.empty(); }
  void hire_if_needed(Lock&) noexcept;
  void work() noexcept;
  void run_next(Lock&) noexcept;
  void review(Lane&) noexcept;
  std::uint64_t discard(BatchQueue) noexcept;

  Context& context_;
  MailboxState& mailbox_;
  const std::string& description_;
  const bool keeps_order_;
  Consumer handler_;
  CallbackGate gate_;
  Condition changed_{context_};
  std::atomic<std::uint64_t> runs_{0};

  std::mutex mutex_;
  std::map<std::uint64_t, Lane> lanes_;
  List<Lane> ready_;
  unsigned workers_ = 0;
  std::atomic<bool> paused_{false};
  bool is_hiring_ = false;  // a worker has yet to begin, and hires the next if there is need
  bool is_stopped_ = false;
  bool ends_when_idle_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail

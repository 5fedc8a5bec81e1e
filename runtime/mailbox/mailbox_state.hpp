#pragma once
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/mailbox/batch_queue.hpp"
#include "runtime/progress/callback_gate.hpp"
#include "runtime/progress/context.hpp"
#include "runtime/protocol/mailbox_room.hpp"
#include "verbline/mailbox.hpp"

namespace verbline::detail {

// A mailbox as its channels see it, whether it is a queue or a handler: its type, its senders, and the memory
// that they share. Thread-safe.
class MailboxState : public Interface {
 public:
  struct Spec {
    std::string name;
    ChannelType type;
    MailboxOptions options;
  };
  struct Stats {
    std::atomic<std::uint64_t> messages{0};  // accepted and not yet taken
    std::atomic<std::uint64_t> bytes{0};
    std::atomic<std::uint64_t> granted{0};
    std::atomic<Duration::rep> slowest_handler{0};
  };

  MailboxState(std::shared_ptr<Context> context, Spec spec)
      : context_(std::move(context)),
        spec_(std::move(spec)),
        room_(spec_.options.window_bytes, spec_.options.max_bytes) {}

  const Spec& spec() const { return spec_; }
  bool closed() const { return closed_.load(std::memory_order_acquire); }
  virtual void close();
  void interrupt() { ++interruptions; }  // ends the runs that are being handled, for a fresh look

  // These run on the inlet's loop. accept() removes from the arrival what it took: all of it, unless closed.
  virtual void accept(MailboxSender&, ReceivedBatch&) = 0;
  virtual void resume(MailboxSender& /*inlet*/) {}  // its backlog may move again

  [[nodiscard]] bool attach(MailboxSender&);  // false once closed
  virtual void detach(MailboxSender&);

  // Calls MailboxOptions::allocate, one thread at a time, and never once the handle is gone.
  Buffer allocate(std::size_t bytes);

  // The calls of MailboxRoom. An inlet that has to wait is woken when it should ask again.
  struct Grant {
    std::uint64_t window;
    bool scarce;
  };
  std::uint64_t first_window() const { return room_.first_window(); }
  Grant resize_window(MailboxSender&, std::uint64_t outstanding, std::uint64_t wanted);
  void leave(MailboxSender&, std::uint64_t waiting);
  [[nodiscard]] bool claim_large(MailboxSender&, std::uint64_t bytes);
  void release_large(std::uint64_t bytes);

  void note_stored(const ReceivedBatch& arrival) {
    stats.messages.fetch_add(arrival.count, std::memory_order_relaxed);
    stats.bytes.fetch_add(arrival.size(), std::memory_order_relaxed);
  }
  void note_removed(const ReceivedBatch& arrival) {
    stats.messages.fetch_sub(arrival.count, std::memory_order_relaxed);
    stats.bytes.fetch_sub(arrival.size(), std::memory_order_relaxed);
  }

  Stats stats;

 protected:
  Context& context() const { return *context_; }
  void wake_senders();
  void end_allocate_calls() { allocate_gate_.close(); }

  std::atomic<std::uint32_t> interruptions{0};  // see MessageBatch

 private:
  void wake_changed();

  const std::shared_ptr<Context> context_;
  const Spec spec_;
  std::atomic<bool> closed_{false};

  std::mutex allocate_mutex_;
  CallbackGate allocate_gate_;

  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<MailboxSender>> senders_;
  std::uint64_t senders_seen_ = 0;
  MailboxRoom room_;
};

}  // namespace verbline::detail

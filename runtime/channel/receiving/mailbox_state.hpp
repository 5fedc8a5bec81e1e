#pragma once
#include <map>
#include <mutex>

#include "runtime/progress/callback_gate.hpp"
#include "runtime/progress/loop.hpp"
#include "runtime/protocol/flow/channel_credit.hpp"
#include "runtime/protocol/flow/mailbox_room.hpp"
#include "runtime/wire/channel_records.hpp"
#include "runtime/wire/records.hpp"
#include "verbline/mailbox.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ChannelUse;
class Inlet;
class OutboxState;
struct ChannelContext;

// What a mailbox gives a channel that it accepts.
struct Acceptance {
  std::shared_ptr<Inlet> inlet;
  std::shared_ptr<OutboxState> outbox{};  // if messages go back
  std::shared_ptr<ChannelUse> use{};      // likewise
};

// A large message that has arrived whole.
struct ReceivedLarge : std::enable_shared_from_this<ReceivedLarge> {
  Bytes body() const {
    return fetched_body.size() != 0 ? Bytes(fetched_body.data(), fetched_body.size())
                                    : Bytes(inline_body.data(), inline_body.size());
  }

  decltype(RendezvousRequest::inline_body) inline_body;
  Buffer fetched_body;
  std::vector<Buffer> attachments;
  std::uint64_t bytes = 0;  // which it has claimed from its mailbox
  std::uint64_t cost = 0;
  // In place of its channel's, for the message after a gap. That takes this form whatever its size.
  std::unique_ptr<const Origin> origin;
  enum class Decoding : std::uint8_t { not_begun, under_way, done };
  std::atomic<Decoding> decoding{Decoding::not_begun};  // ahead of its handler
  std::shared_ptr<void> decoded;                        // once that is done
};

// Messages of one channel on their way to the application. Everything is lent.
struct ReceivedBatch {
  const std::byte* data = nullptr;
  std::size_t length = 0;
  std::size_t count = 0;
  TimePoint time{};
  ReceivedLarge* large = nullptr;

  std::uint64_t cost() const { return large != nullptr ? large->cost : batch_cost(length, count); }
  std::uint64_t size() const { return large != nullptr ? large->bytes : length; }
  // Removes the first `messages`, and returns them. They are small ones.
  ReceivedBatch take_first(std::size_t messages, std::uint32_t stride) {
    MessageBatch rest{data, data + length, static_cast<std::uint32_t>(count)};
    for (BatchReader reader(rest); messages != 0; --messages) reader.next(stride);
    return take_up_to(rest);
  }
  // Removes what typed code has taken of these messages, and returns it.
  ReceivedBatch take_up_to(const MessageBatch& rest) {
    const auto taken = static_cast<std::size_t>(rest.next - data);
    const std::size_t messages = count - rest.count;
    length -= taken;
    count = rest.count;
    return {std::exchange(data, rest.next), taken, messages, time,
            messages != 0 ? std::exchange(large, nullptr) : nullptr};
  }
};

// A mailbox as its senders see it, whether it is a queue or a handler: its type, and the room that they
// share. Thread-safe.
class MailboxState : public Interface, public std::enable_shared_from_this<MailboxState> {
 public:
  struct Spec {
    std::string name;
    ChannelType type;
    MailboxOptions options;
    MessageFormat format{type.stride};
    std::size_t window_bytes = options.window_bytes.value_or(kDefaultWindowBytes);
    bool window_grows = !options.window_bytes;
    std::size_t max_large_bytes = options.max_bytes;  // of those, for large messages
  };
  struct Stats {
    std::atomic<std::uint64_t> messages{0};  // accepted and not yet taken
    std::atomic<std::uint64_t> bytes{0};
    std::atomic<std::uint64_t> granted{0};
    std::atomic<Duration::rep> slowest_handler{0};
  };
  // A sender, as far as the mailbox needs to know it.
  class Member : public MailboxRoom::Account, public Interface {
   public:
    virtual void wake() noexcept = 0;  // to look again at the mailbox's state and room
    std::uint64_t number = 0;
  };

  MailboxState(std::shared_ptr<Context> context, Spec spec)
      : context_(std::move(context)),
        spec_(std::move(spec)),
        room_(spec_.window_bytes, spec_.options.max_bytes, spec_.max_large_bytes) {}

  const Spec& spec() const { return spec_; }
  bool closed() const { return closed_.load(std::memory_order_acquire); }
  // A pushed message arrives before the application could say where it is to land.
  bool takes_pushes() const { return !spec_.options.allocate; }
  virtual void close();
  // The four steps of a shutdown. The first three come before the endpoints close: handlers of messages
  // finish in two steps, and then topics close, since those handlers may have published.
  virtual void begin_finishing() noexcept {}
  virtual void finish(TimePoint /*deadline*/) noexcept {}
  virtual void on_handlers_finished() noexcept {}
  virtual void close_for_shutdown() noexcept { close(); }
  virtual void trim() {}                    // gives back the memory that a burst has left
  std::atomic<unsigned> paused_senders{0};  // the sum of their `full_outboxes`
  void interrupt() { ++interruptions; }     // ends the batches that are being handled, for a fresh look

  virtual Acceptance accept_channel(const ChannelContext&, Metadata) = 0;
  [[nodiscard]] bool attach(const std::shared_ptr<Member>&);  // false once closed
  void detach(const Member&);

  // Calls MailboxOptions::allocate, one thread at a time, and never once the handle is gone.
  Buffer allocate(std::size_t bytes);
  bool admits(const Endpoint&) noexcept;  // likewise MailboxOptions::admit
  std::string_view name_of_admit() const {
    return spec_.type.carries == Carries::topic ? "TopicOptions::admit" : "MailboxOptions::admit";
  }

  // Calls `use` with the room locked, and wakes the senders that this has served.
  template <class Use>
  void with_room(Use use) {
    const std::lock_guard lock(mutex_);
    use(room_);
    stats.granted.store(room_.windows(), std::memory_order_relaxed);
    while (MailboxRoom::Account* sender = room_.take_changed()) static_cast<Member*>(sender)->wake();
  }
  std::uint64_t first_window() const { return room_.first_window(); }
  void release_large(std::uint64_t bytes) {
    with_room([&](MailboxRoom& room) { room.release_large(bytes); });
  }

  void note_stored(const ReceivedBatch& batch) {
    stats.messages.fetch_add(batch.count, std::memory_order_relaxed);
    stats.bytes.fetch_add(batch.size(), std::memory_order_relaxed);
  }
  void note_removed(const ReceivedBatch& batch) {
    stats.messages.fetch_sub(batch.count, std::memory_order_relaxed);
    stats.bytes.fetch_sub(batch.size(), std::memory_order_relaxed);
  }

  Stats stats;

 protected:
  Context& context() const { return *context_; }
  void end_allocate_calls() { allocate_gate_.close(); }

  std::atomic<std::uint32_t> interruptions{0};  // see MessageBatch

 private:
  const std::shared_ptr<Context> context_;
  const Spec spec_;
  std::atomic<bool> closed_{false};

  std::mutex allocate_mutex_;
  CallbackGate allocate_gate_;

  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Member>> senders_;
  std::uint64_t senders_seen_ = 0;
  MailboxRoom room_;
};

}  // namespace verbline::VERBLINE_ABI::detail

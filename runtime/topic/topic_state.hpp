#pragma once
#include "runtime/channel/receiving/paused_senders.hpp"
#include "runtime/progress/condition.hpp"
#include "runtime/progress/optional_mutex.hpp"
#include "runtime/topic/topic_log.hpp"
#include "verbline/topic.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Topic: its log, where each subscriber stands in it, and whether publishers must wait for them.
// Thread-safe.
class TopicState final : public MailboxState, public TopicCore {
  struct Idle;

 public:
  // One subscriber's place. Only the topic touches it, under its lock.
  class Reader : public ListHook<Reader>, public ListHook<Idle> {
    friend TopicState;
    Task wake_;
    TopicLog::Cursor cursor_;
    bool holds_up_ = false;  // the topic is full until it has caught up half way
    bool is_slow_ = false;   // it skips, and holds nobody up, until it has caught up
  };
  // What a reader is to send next.
  struct Next : TopicLog::Stretch {
    TopicLog::Cursor from;
    bool is_last = false;  // there is nothing, and never will be
    bool holds_up = false;
    bool others_wait = false;  // for want of messages, while it holds the topic up
  };

  // `home` runs its callback. Throws bad_config.
  TopicState(Loop& home, std::string_view name, ChannelType, TopicOptions);

  // The application.
  SendResult submit(const ErasedValue&, WhenFull) override;
  std::shared_ptr<Alarm> make_alarm() override {
    return room_made_.make_alarm(shared_from_this(), room_made_.here_or(*home_));
  }
  std::optional<Error> why_closed() const override;
  void on_writable(PlainFunction<>) override;
  std::size_t subscribers() const override { return inherited() ? 0 : subscribers_.load(); }
  void on_handle_destroyed() noexcept override;

  // The directory.
  Acceptance accept_channel(const ChannelContext&, Metadata) override;
  void close() noexcept override;
  void on_handlers_finished() noexcept override { close(); }

  // The feeds. `wake` runs on any thread, when a reader that had nothing has more, or should look at its
  // standing. Joining gives the number of the first message that it is owed, or nothing if the topic has
  // closed.
  std::optional<std::uint64_t> join(Reader&, Task wake);
  Next look(Reader&);
  // Of what look() gave. False if the reader does not hold the topic up now.
  bool advance(Reader&, const Next&, std::size_t count, std::size_t bytes);
  void let_skip(Reader&);
  void leave(Reader&) noexcept;
  std::uint64_t published() const;

  const WhenSlow when_slow;
  const std::size_t max_bytes;
  const Duration patience;

 private:
  class Locked;

  SendResult submit_slowly(const ErasedValue&, WhenFull);
  SendResult admit(WhenFull);
  SendResult refused(WhenFull) const;
  template <class Append>
  void put(const Measure&, Locked&, Append);
  void fill_if_far_behind();
  void skip_slow_readers(Locked&);
  void trim_history(Locked&);
  void wake_idle_readers();
  void stop_holding(Reader&, Locked&);
  std::uint64_t limit_of(const Reader&) const;
  void report_room() noexcept;
  void tell_writable();

  const std::shared_ptr<Loop> home_;
  const std::size_t history_length_;
  const std::string operation_;
  const MessageEncoder encoder_;
  const std::size_t longest_small_;

  mutable OptionalMutex books_mutex_{context()};
  TopicLog log_;
  TopicLog::Cursor history_;  // without a run if none is kept
  List<Reader, Reader> readers_;
  List<Reader, Idle> idle_;
  std::uint64_t review_at_ = UINT64_MAX;  // no reader is max_bytes behind until the log ends here
  std::atomic<std::size_t> holders_{0};   // readers that keep it full
  bool others_wait_ = false;
  PausedSenders paused_;
  bool writable_owed_ = false;
  std::shared_ptr<PlainFunction<>> on_writable_;

  std::atomic<std::size_t> subscribers_{0};
  Condition room_made_{context()};
  CallbackGate writable_gate_;
  Callback tell_writable_{[this] { tell_writable(); }};
  RemoteJob writable_due_{home_->remote(), [this] { home_->defer(tell_writable_, shared_from_this()); }};
};

}  // namespace verbline::VERBLINE_ABI::detail

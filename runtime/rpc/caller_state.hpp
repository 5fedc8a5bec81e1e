#pragma once
#include <set>

#include "runtime/channel/outbox_use.hpp"
#include "runtime/channel/receiving/mailbox_state.hpp"
#include "runtime/progress/optional_mutex.hpp"
#include "runtime/rpc/call_mover.hpp"
#include "runtime/rpc/call_table.hpp"
#include "runtime/rpc/caller_revival.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Caller<T, Reply>: starts calls from any thread, and on its loop ends each with its reply, its
// deadline or its channel's failure.
class CallerState final : public CallerCore,
                          OutboxState::Stamper,
                          public OutboxUse,
                          public std::enable_shared_from_this<CallerState> {
 public:
  struct Spec {
    std::string service;
    ChannelType type;
    CallerRole role;
    CallerHost& host;  // which the Endpoint keeps alive
    std::uint64_t peer_max_message_bytes;
  };

  CallerState(Loop&, Endpoint, std::shared_ptr<QueueArena>, Spec);

  const Spec& spec() const { return spec_; }
  CallerRevival& revival() { return revival_; }
  void on_endpoint_ended();

  // For a route. It keeps its mover alive, which comes before any call.
  void set_mover(std::shared_ptr<CallMover> mover, std::uint64_t tag) {
    mover_ = std::move(mover);
    tag_ = tag;
  }
  std::uint64_t tag() const { return tag_; }
  std::size_t in_flight() const { return calls_.size(); }
  bool has_answered() const { return has_answered_.load(std::memory_order_relaxed); }
  // For a request of at most SpareRequest::kMaxBytes that runs no Codec. If it fails, it goes to the mover.
  SendResult start_movable(const ErasedValue&, Duration timeout, std::uint64_t affinity, Completion&,
                           std::uint64_t& id);
  void cancel_movable(std::uint64_t id);  // on the loop; it then moves no more
  bool is_dropped = false;                // by its router, whose lock guards this
  // For the loop. It takes no more calls. It fails those that have not been sent, and perhaps the others too.
  void recall(bool also_sent, const Error& why);

  const std::shared_ptr<OutboxState>& requests() const { return outbox_; }
  SendResult start(const ErasedValue&, Duration timeout, Completion&&, std::uint64_t& id) override;
  SendResult start(const ErasedValue&, const CallOptions&, Completion&&, std::uint64_t& id) override;
  void cancel(std::uint64_t id) noexcept override;
  void call(const ErasedValue&, const CallOptions&, Completion&&) override;
  Error unsent_error(Errc errc) const override { return ending_error(errc, false); }
  std::shared_ptr<Alarm> make_alarm() override { return requests_->make_alarm(); }
  void on_writable(PlainFunction<>) override;
  std::optional<Error> error() const override;
  void on_handle_destroyed() noexcept override;

 private:
  class ReplyInlet;

  struct Deadline {
    TimePoint began;
    TimePoint earliest;  // what the service is told
    TimePoint latest;    // when the call fails
  };

  struct Extras {
    ByteVector metadata;
    const std::stop_token& stop;
  };

  // A Message is an ErasedValue or an EncodedMessage.
  template <class Message>
  SendResult start_until(Message&, Deadline, Completion&, std::uint64_t& id, const Extras* = nullptr);
  template <class Message>
  SendResult start_locked(Message&, Deadline, Completion&, std::uint64_t& id, const Extras* = nullptr);
  template <class Message>
  SendResult start_with(Message&, Deadline, const Extras&, Completion&, std::uint64_t& id);
  template <class Message>
  std::uint64_t start_when_room(Message&, Deadline, const Extras&, Completion&);
  template <class How>
  SendResult start_on_successor(const ErasedValue&, const How&, Completion&, std::uint64_t& id);
  void call_here(const ErasedValue&, const CallOptions&, Completion&);
  void time(std::uint64_t id);
  SpareRequest take_spare(std::uint64_t id);
  void count_failure(const Error& error) {
    if (spec_.role != CallerRole::route) account_.add_failure(error);  // its router knows whether it moves
  }
  [[noreturn]] void throw_unsent(const Error& error) {
    count_failure(error);
    throw Error(error);
  }
  static Extras extras_of(const CallOptions&);
  SendResult put_metadata(Bytes, std::size_t request_bytes);
  void note_callback() {
    if (!has_callbacks_.load(std::memory_order_relaxed)) has_callbacks_ = true;
  }
  void fail_as_stopped(std::uint64_t id);
  Duration time_left(Deadline) const;
  Deadline deadline_for(Duration timeout) const;
  Completion take(std::uint64_t id);
  void take_back(Loan&) noexcept;
  Error ending_error(Errc, bool may_have_run) const noexcept;

  // The loop.
  void attach(Channel*) override;
  void on_opened() override;
  void on_closed(const ClosedRecord&) override;
  std::shared_ptr<Inlet> on_accepted() override;
  void review() override;
  bool may_end() const override { return idle(); }
  bool loses_nothing() const override {
    return idle();
  }  // a reply may come before its request's confirmation
  void give_up_answers(const Error& why) override;
  void stamp(std::byte* first, std::size_t count, std::uint32_t stride, TimePoint now) override;
  void end_early();
  void end_cancelled(std::uint64_t id);

  void give_up(std::uint64_t first, std::uint64_t reached, const Error& cause) override;
  bool idle() const;
  bool is_most_of_all(std::uint32_t replies) const;
  void on_replies(MessageBatch&, const Origin&);
  void arm_timer();
  void expire();
  template <class Doomed>
  void fail_where(Doomed, std::uint64_t ran_below, const Error& maybe_run, const Error& not_run);
  void complete_failed();
  void complete(Completion&, const Outcome&);
  void after_completions();

  const Spec spec_;
  OutboxState* const requests_ = outbox_.get();
  Loop& loop_ = requests_->loop();
  Context& context_ = loop_.context();
  const Origin origin_;
  const Origin undecodable_{origin_.sender, origin_.mailbox, 0, nullptr, true};
  CallLedger::Account& account_ = context_.calls.account(spec_.service, loop_.index());
  CallerRevival revival_{*this};
  std::atomic<std::uint64_t> peer_max_message_bytes_{spec_.peer_max_message_bytes};
  std::atomic<bool> has_callbacks_{false};  // some call was not a blocking one
  std::atomic<bool> slots_wanted_{false};
  Condition slot_freed_{context_, &loop_};
  RemoteJob earlier_deadline_{loop_.remote(), [this] { arm_timer(); }};

  mutable OptionalMutex mutex_{context_};  // for the writer's side of `requests_`, and these:
  CallTable calls_;
  std::vector<SpareRequest> spares_;  // by slot
  TimePoint earliest_ = kNever;       // no later than any deadline
  unsigned untimed_ = 0;              // calls since the last one that was timed
  std::uint64_t timings_ = 0;
  TimePoint time_from_{};

  std::mutex cancels_mutex_;  // needed even with threads = 0
  std::vector<std::uint64_t> cancels_;
  RemoteJob cancel_asked_{loop_.remote(), [this] { end_early(); }};

  std::shared_ptr<CallMover> mover_;
  std::uint64_t tag_ = 0;
  std::atomic<bool> has_answered_{false};
  bool gave_up_answers_ = false;
  std::set<std::uint64_t> withdrawn_;     // calls that have ended while their requests still wait here
  ReceivedLarge* large_reply_ = nullptr;  // during on_replies(), if that has one
  Callback drop_callback_{[this] { revival_.drop_callback(); }};
  RemoteJob endpoint_ended_{loop_.remote(), [this] { loop_.defer(drop_callback_, shared_from_this()); }};
  Timer deadlines_{[this] { expire(); }};
  Callback complete_failed_{[this] { complete_failed(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail

// The two ends of the promise: a Stream numbers what it sends, and a Sink checks what arrives.
#pragma once
#include <deque>
#include <variant>

#include "tests/sim/workload/process.hpp"

namespace verbline::sim {

enum class Kind : std::uint8_t { tick, text, buffer, parcel };

template <template <class> class Handle>
using OfAnyKind = std::variant<Handle<Tick>, Handle<std::string>, Handle<Buffer>, Handle<Parcel>>;

// Calls make(T{}) with the message type of the kind.
template <class Make>
void with_type_of(Kind kind, Make make) {
  switch (kind) {
    case Kind::tick: return make(Tick{});
    case Kind::text: return make(std::string());
    case Kind::buffer: return make(Buffer());
    case Kind::parcel: return make(Parcel{});
  }
}

Parcel make_parcel(Process&, Label, std::size_t size);
bool is_intact(const Parcel&, Label, std::size_t size);

class Stream;

struct SinkPlan {
  Kind kind = Kind::text;
  bool handler = true;  // else the application pulls
  bool shared = false;  // by several streams, whose messages must then be long enough for a label
  bool keeps_buffers = false;
  MailboxOptions options{};
};

class Sink : Immovable {
 public:
  Sink(Process& home, std::string name, SinkPlan plan)
      : home_(home), name_(std::move(name)), plan_(std::move(plan)) {}

  Process& home() const { return home_; }
  const std::string& name() const { return name_; }
  const SinkPlan& plan() const { return plan_; }
  bool was_opened() const { return opened_ != kNever; }
  TimePoint opened() const { return opened_; }
  bool was_closed() const { return closed_; }
  // A handler's waiting messages go with it only if it was paused, or its process was in a hurry to end.
  bool may_have_dropped() const {
    return plan_.handler && (closed_while_paused_ ||
                             (!home_.running() && (was_ever_paused_ || !home_.stopped_without_limit())));
  }
  bool takes_more_streams() const { return plan_.shared || streams_.empty(); }

  void open();
  void close();
  void pause();
  void resume();
  void pause_for(Duration);
  bool take_one();  // from a mailbox that is pulled, also while it is paused
  // What has been confirmed and not yet taken may pass max_bytes only by an allowance for each of `senders`.
  void check_bound(std::size_t senders) const;
  std::size_t senders() const { return streams_.size(); }
  void attach(Stream& stream) { streams_.push_back(&stream); }
  void expect_messages();
  void take_what_waits();
  void receive_blocking(Duration timeout);

  Stream* relay = nullptr;  // the handler sends one message on for each that it takes

 private:
  template <class T>
  void accept(Message<T>&);
  Stream& stream_of(Bytes start) const;
  void pull(Duration interval);
  std::size_t take_some();

  Process& home_;
  std::string name_;
  SinkPlan plan_;
  std::vector<Stream*> streams_;
  OfAnyKind<Mailbox> mailbox_;
  Registration registration_;
  TimePoint opened_ = kNever;
  bool closed_ = false;
  bool closed_while_paused_ = false;
  bool handler_is_gone_ = false;
  bool was_ever_paused_ = false;
  bool pulling_ = false;
  std::size_t pauses_ = 0;
};

struct StreamPlan {
  std::optional<Kind> wrong_kind{};
  bool relay = false;              // only a handler sends
  bool sends_in_callback = false;  // from on_writable, on the progress thread
  bool reuses_buffers = false;     // overwrites each as soon as it is confirmed
  OutboxOptions options{};
};

class Stream : Immovable {
 public:
  Stream(std::uint32_t id, Process& home, const Endpoint&, Sink&, const StreamPlan&);

  std::uint32_t id() const { return id_; }
  Process& home() const { return home_; }
  const Endpoint& endpoint() const { return endpoint_; }
  Sink& sink() const { return sink_; }
  std::uint64_t sent() const { return sizes_.size(); }
  std::uint64_t delivered() const { return delivered_; }
  std::uint64_t confirmed();
  std::optional<Error> error() const;
  std::uint64_t waiting_bytes() const;  // in the mailbox, as far as the sender knows
  std::size_t largest() const { return largest_; }
  // Nothing has happened that would excuse it from making progress.
  bool healthy() const;
  bool is_relay() const { return plan_.relay; }
  // Whether what the two applications did accounts for this end of the outbox.
  bool explains(Errc) const;
  // Nothing more will happen to what was offered.
  bool settled();

  // Sends with try_send, and after `full` goes on only when on_writable says so.
  void offer(std::size_t size, std::size_t count = 1);
  void send_from_handler(std::size_t size) { put(size, How::send); }
  void send_blocking(std::size_t size);
  void flush(Duration timeout);
  void drop_outbox();
  void cancel();

  // For the sink: the message that must come next.
  Label next_label() const { return {id_, static_cast<std::uint32_t>(delivered_)}; }
  std::size_t take_next_size();
  // Once everything has ended.
  void check_outcome();

 private:
  enum class How : std::uint8_t { try_send, send };
  struct Offer {
    std::size_t size;
    std::size_t count;
  };

  void pump();
  SendResult put(std::size_t size, How);
  template <class T>
  SendResult put_as(Outbox<T>&, Label, std::size_t size, How);
  void on_confirmed(std::uint64_t);
  void check_memory_bounds();
  std::uint64_t bytes_before(std::uint64_t message) const { return message == 0 ? 0 : totals_[message - 1]; }

  std::uint32_t id_;
  Process& home_;
  Endpoint endpoint_;
  Sink& sink_;
  StreamPlan plan_;
  TimePoint made_;
  std::deque<Offer> offers_;
  std::vector<std::size_t> sizes_;
  std::vector<std::uint64_t> totals_;
  std::size_t largest_ = 0;
  bool sent_large_ = false;  // which counts against max_bytes, and not the window
  std::uint64_t delivered_ = 0;
  std::uint64_t confirmed_ = 0;
  std::uint64_t announced_ = 0;  // by on_confirmed
  std::deque<std::pair<std::uint64_t, Buffer>> lent_;
  bool full_ = false;
  bool in_use_ = false;
  bool dropped_ = false;
  bool cancelled_ = false;
  bool overshot_receiver_ = false;
  OfAnyKind<Outbox> outbox_;
};

}  // namespace verbline::sim

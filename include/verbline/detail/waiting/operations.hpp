// What can be awaited. An operation is attempted until it is done. It takes nothing before then, so one that
// is given up loses nothing.
#pragma once
#include <exception>

#include "verbline/runtime.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

struct Inner {
  template <class T>
  static std::shared_ptr<MailboxCore> inbox(const Mailbox<T>& mailbox) {
    return mailbox.core_.shared();
  }
  template <class T>
  static std::shared_ptr<OutboxCore> outbox(const Outbox<T>& outbox) {
    return outbox.core_.shared();
  }
  template <class Out, class In>
  static std::shared_ptr<MailboxCore> inbox(const Stream<Out, In>& stream) {
    return inbox(stream.in_);
  }
  template <class Out, class In>
  static std::shared_ptr<OutboxCore> outbox(const Stream<Out, In>& stream) {
    return outbox(stream.out_);
  }
  template <class T>
  static std::shared_ptr<MailboxCore> inbox(const Subscription<T>& subscription) {
    return inbox(subscription.in_);
  }
  template <class T>
  static std::shared_ptr<SubscriptionCore> core(const Subscription<T>& subscription) {
    return subscription.core_.shared();
  }
  template <class T>
  static std::shared_ptr<TopicCore> core(const Topic<T>& topic) {
    return topic.core_.shared();
  }
  static std::shared_ptr<GroupCore> core(const Group& group) {
    return group.owner_ ? group.owner_->shared() : nullptr;
  }
  template <class T, class Reply>
  static const auto& owner(const Caller<T, Reply>& caller) {
    return caller.owner_;
  }
  static std::shared_ptr<Alarm> make_alarm(const Transfer& transfer) {
    return transfer.core_ && !transfer.core_->stamp.inherited() ? transfer.core_->make_alarm() : nullptr;
  }
  static std::shared_ptr<Alarm> make_alarm(const Endpoint& endpoint) { return endpoint.make_alarm(); }
  template <class T, class Reply>
  static void report_exception(const Request<T, Reply>& request) noexcept {
    request.responder_->report_exception();
  }
  static Duration spin(const Runtime& runtime) { return runtime.spin(); }
  static std::size_t poll_unarmed(Runtime& runtime) { return runtime.poll_unarmed(); }
  static void make_fd_ready(const Runtime& runtime) { runtime.make_fd_ready(); }
  static bool is_connected(const Endpoint& endpoint) { return endpoint.is_connected(); }
};

enum class Progress : std::uint8_t { done, after_change, after_reply };

// The parts that most operations share. attempt() may throw, which ends the operation with that error.
template <class Result>
struct Operation {
  using Value = Result;
  static constexpr bool kTakesMessage = false;
  static constexpr bool kGetsReply = false;

  Duration patience(const Alarm& /*alarm*/) const { return forever; }
  Progress cancel() const { throw Error(Errc::cancelled, "the wait was cancelled"); }
  void abandon() const noexcept {}
  void fail() noexcept { error = std::current_exception(); }

  std::exception_ptr error{};
  std::optional<Sent<Result>> value{};
};

template <class SomeCore>
SomeCore& usable(const std::shared_ptr<SomeCore>& core) {
  if (!core) throw_error(empty_handle_error());
  core->refuse_if_inherited();
  return *core;
}

template <class SomeCore>
std::shared_ptr<Alarm> alarm_of(const std::shared_ptr<SomeCore>& core) {
  return core && !core->inherited() ? core->make_alarm() : nullptr;
}

template <class T>
ErasedValue erase_owned(T& value) {
  if constexpr (CanBeTakenOver<T>) {
    return erase_moved(value);
  } else {
    return erase_type(value, measure(value));
  }
}

inline Progress done_if(bool done) { return done ? Progress::done : Progress::after_change; }

// Its failures are messages without a value.
template <class T>
struct Receiving : Operation<Message<T>> {
  static constexpr bool kTakesMessage = true;

  explicit Receiving(std::shared_ptr<MailboxCore> mailbox) : core(std::move(mailbox)) {}

  Progress attempt() {
    if (!usable(core).ready()) return Progress::after_change;
    const Message<T>& got = this->value.emplace(receive_from<T>(*core, Duration::zero()));
    return done_if(got || got.error().errc() != Errc::timed_out);  // another reader may have been faster
  }
  void fail() noexcept try { throw; } catch (const Error& why) {
    this->value.emplace(share(why));
  } catch (...) {
    this->value.emplace(no_memory_error());
  }
  std::shared_ptr<Alarm> make_alarm() const { return alarm_of(core); }

  std::shared_ptr<MailboxCore> core;
};

template <class T>
struct Sending : Operation<void> {
  Sending(std::shared_ptr<SenderCore> outbox, T value) : core(std::move(outbox)), message(std::move(value)) {}

  Progress attempt() {
    const SendResult result = usable(core).submit(erase_owned(message), WhenFull::report);
    if (result == SendResult::closed) throw_error(core->why_closed().value_or(empty_handle_error()));
    return done_if(result == SendResult::sent);
  }
  std::shared_ptr<Alarm> make_alarm() const { return alarm_of(core); }

  std::shared_ptr<SenderCore> core;
  T message;
};

struct Flushing : Operation<void> {
  explicit Flushing(std::shared_ptr<OutboxCore> outbox) : core(std::move(outbox)) {}

  Progress attempt() {
    if (!sent) {
      sent = usable(core).producer.published.load();
      core->begin_flush();
    }
    const std::optional<Error> ended = core->error();
    if (core->confirmed() >= *sent) return Progress::done;
    if (ended) throw_error(*ended);
    if (!core->has_handle) throw Error(Errc::closed, "flush: its handle was destroyed");
    return Progress::after_change;
  }
  std::shared_ptr<Alarm> make_alarm() const { return alarm_of(core); }

  std::shared_ptr<OutboxCore> core;
  std::optional<std::uint64_t> sent{};
};

template <class Handle>
struct Awaiting : Operation<void> {
  explicit Awaiting(Handle awaited) : handle(std::move(awaited)) {}

  Progress attempt() const {
    if constexpr (std::is_same_v<Handle, Endpoint>) {
      return done_if(Inner::is_connected(handle));
    } else {
      if (!handle.done()) return Progress::after_change;
      handle.wait();
      return Progress::done;
    }
  }
  std::shared_ptr<Alarm> make_alarm() const { return Inner::make_alarm(handle); }

  Handle handle;
};

struct Subscribing : Operation<void> {
  explicit Subscribing(std::shared_ptr<SubscriptionCore> subscription) : core(std::move(subscription)) {}
  Progress attempt() const { return done_if(usable(core).is_subscribed()); }
  std::shared_ptr<Alarm> make_alarm() const { return alarm_of(core); }

  std::shared_ptr<SubscriptionCore> core;
};

struct AwaitingMembers : Operation<void> {
  AwaitingMembers(std::shared_ptr<GroupCore> group, std::size_t wanted)
      : core(std::move(group)), members(wanted) {}
  Progress attempt() const { return done_if(usable(core).is_ready(members)); }
  std::shared_ptr<Alarm> make_alarm() const { return alarm_of(core); }

  std::shared_ptr<GroupCore> core;
  std::size_t members;
};

using CallerOwner = std::shared_ptr<Owner<CallerCore>>;

// How a call ended, kept past its completion.
template <class Reply>
struct Replied : Operation<Reply> {
  static_assert(can_be_returned<Reply>, "a returned std::string_view would dangle: ask for std::string");

  void keep(const Outcome& outcome) noexcept try {
    if (outcome.error) return void(this->error = std::make_exception_ptr(*outcome.error));
    const Decoded decoded = decode_message(outcome.reply, outcome.origin.max_decoded_bytes, this->value);
    if (decoded != Decoded::whole) throw_error(*undecodable_error(outcome.origin, decoded));
  } catch (...) {
    this->fail();
  }
};

// It waits for room as the others wait, and then its reply comes by Wait::resume().
template <class T, class Reply>
class Calling : public Replied<Reply> {
 public:
  static constexpr bool kGetsReply = true;

  Calling(CallerOwner owner, T&& request, CallOptions&& options)
      : owner_(std::move(owner)), request_(std::move(request)), options_(std::move(options)) {}

  template <class Wait>
  Progress attempt(Wait& wait) {
    if (!owner_) throw_error(empty_handle_error());
    if (options_.stop.stop_requested()) return cancel();
    if (alarm_) shorten_timeout();
    const SendResult result = core().start(
        erase_owned(request_), options_,
        [this, wait = wait.shared_from_this()](const Outcome& outcome) {
          this->keep(outcome);
          wait->resume();
        },
        id_);
    if (result == SendResult::closed) throw_error(core().error().value_or(empty_handle_error()));
    if (result == SendResult::sent) return Progress::after_reply;
    id_ = 0;
    return Progress::after_change;
  }
  Progress cancel() const {
    throw_error(owner_ ? core().unsent_error(Errc::cancelled) : empty_handle_error());
  }
  void abandon() const noexcept {
    if (id_ != 0) core().cancel(id_);
  }

  std::shared_ptr<Alarm> make_alarm() { return owner_ ? alarm_of(owner_->shared()) : nullptr; }
  // The first time that there is no room.
  Duration patience(Alarm& alarm) {
    if (std::exchange(alarm_, &alarm) == nullptr) {
      counted_until_ = alarm.now();
      on_stop_ = std::make_unique<std::stop_callback<Ring>>(options_.stop, Ring{&alarm});
    }
    return options_.timeout;
  }

 private:
  struct Ring {
    void operator()() const { alarm->ring(); }
    Alarm* alarm;
  };

  CallerCore& core() const { return *owner_->get(); }
  void shorten_timeout() {
    const Duration now = alarm_->now();
    if (options_.timeout != forever) options_.timeout -= now - std::exchange(counted_until_, now);
    if (options_.timeout <= Duration::zero()) throw_error(core().unsent_error(Errc::timed_out));
  }

  CallerOwner owner_;
  T request_;
  CallOptions options_;
  std::uint64_t id_ = 0;
  Alarm* alarm_ = nullptr;
  Duration counted_until_{};
  std::unique_ptr<std::stop_callback<Ring>> on_stop_;
};

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

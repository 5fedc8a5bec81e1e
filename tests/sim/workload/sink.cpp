#include "tests/sim/workload/stream.hpp"

namespace verbline::sim {
namespace {

Bytes start_of(const Tick& tick) { return tick.payload; }
Bytes start_of(const std::string& chars) { return bytes_of(chars); }
Bytes start_of(const Buffer& buffer) { return bytes_in(buffer); }
Bytes start_of(const Parcel& parcel) { return bytes_of(parcel.note); }

template <class T>
bool is_intact(const T& message, Label label, std::size_t size) {
  return is_payload(start_of(message), label, size);
}

}  // namespace

void Sink::open() {
  if (closed_ || was_opened()) return;
  opened_ = home_.world().now();
  with_type_of(plan_.kind, [&]<class T>(const T& /*type*/) {
    if (plan_.handler) {
      registration_ = home_.runtime().on<T>(
          name_, [this](Message<T>& message) { accept(message); }, plan_.options);
    } else {
      mailbox_ = home_.runtime().mailbox<T>(name_, plan_.options);
    }
  });
  if (pauses_ > 0) registration_.pause();
  expect_messages();
}

void Sink::close() {
  home_.block_in([&] {
    closed_ = true;
    closed_while_paused_ |= pauses_ != 0;
    registration_ = {};
  });
  handler_is_gone_ = true;
  std::visit([](auto& mailbox) { mailbox.close(); }, mailbox_);
}

void Sink::pause() {
  was_ever_paused_ = true;
  if (pauses_++ == 0) registration_.pause();
}

void Sink::resume() {
  if (--pauses_ > 0) return;
  registration_.resume();
  expect_messages();
}

void Sink::pause_for(Duration time) {
  pause();
  home_.act(time, [this] { resume(); });
}

void Sink::check_bound(std::size_t senders) const {
  if (may_have_dropped()) return;
  std::uint64_t waiting = 0;
  std::size_t largest = 0;
  for (const Stream* stream : streams_) {
    waiting += stream->waiting_bytes();
    largest = std::max(largest, stream->largest());
  }
  const std::size_t allowance = (16 << 10) + std::min(largest, kMaxEagerBytes);
  require(waiting <= plan_.options.max_bytes + senders * allowance + largest, name_, " holds ", waiting,
          " bytes, with a max_bytes of ", plan_.options.max_bytes, " and ", senders, " senders at a time");
}

bool Sink::take_one() {
  const auto take = [this]<class T>(Mailbox<T>& mailbox) {
    Message<T> message = mailbox.try_receive();
    if (message) accept(message);
    return static_cast<bool>(message);
  };
  return std::visit(take, mailbox_);
}

Stream& Sink::stream_of(Bytes start) const {
  require(!streams_.empty(), name_, " got a message that nobody sent");
  if (!plan_.shared) return *streams_.front();
  const std::optional<Label> label = label_of(start);
  const auto found = std::find_if(streams_.begin(), streams_.end(), [&](const Stream* stream) {
    return label && stream->id() == label->stream;
  });
  require(found != streams_.end(), name_, " got a damaged message, or another mailbox's");
  return **found;
}

template <class T>
void Sink::accept(Message<T>& message) {
  require(static_cast<bool>(message), name_, " got a message that does not decode");
  require(!plan_.handler || (pauses_ == 0 && !handler_is_gone_), "the handler of ", name_,
          " ran while paused or closed");
  Stream& stream = stream_of(start_of(*message));
  const Label label = stream.next_label();
  const std::size_t size = stream.take_next_size();
  home_.world().note("deliver", label.stream, label.number);
  require(is_intact(*message, label, size), "stream ", label.stream, ": where message ", label.number, " of ",
          size, " bytes was due came a damaged one, or number ",
          label_of(start_of(*message)).value_or(Label{}).number);
  if (label.number == 0) {
    require(home_.peer(message.sender()).was_connected, "a message came before `connected`");
    require(message.sender().peer_name() == stream.home().config().name, "a message names the wrong sender");
  }
  if constexpr (std::is_same_v<T, Buffer>) {
    if (plan_.keeps_buffers) home_.keep(*message);
  } else if constexpr (std::is_same_v<T, Parcel>) {
    if (plan_.keeps_buffers) home_.keep(message->body);
  }
  if (relay != nullptr) relay->send_from_handler(size);
}

void Sink::expect_messages() {
  if (plan_.handler || !was_opened() || std::exchange(pulling_, true)) return;
  home_.act(1us, [this] { pull(10us); });
}

// Looks less and less often while nothing comes, and not at all while nothing is on its way.
void Sink::pull(Duration interval) {
  constexpr Duration kLongestInterval = 50ms;
  const auto expected = [](Stream* stream) {
    const bool ended = stream->error() || is_final(stream->endpoint().state());
    return stream->delivered() < (ended ? stream->confirmed() : stream->sent());
  };
  pulling_ = pauses_ == 0 && std::any_of(streams_.begin(), streams_.end(), expected);
  if (!pulling_) return;
  interval =
      take_some() > 0 ? home_.world().random().spread(1us, 200us) : std::min(interval * 3, kLongestInterval);
  home_.act(interval, [this, interval] { pull(interval); });
}

std::size_t Sink::take_some() {
  return std::visit(
      [this]<class T>(Mailbox<T>& mailbox) {
        std::size_t taken = 0;
        if (home_.world().random().one_in(2))
          return mailbox.drain([this](Message<T>& message) { accept(message); });
        for (const std::size_t most = home_.world().random().spread(1, 200); taken < most; ++taken) {
          Message<T> message = mailbox.try_receive();
          if (!message && message.error().errc() != Errc::malformed) break;
          accept(message);
        }
        return taken;
      },
      mailbox_);
}

void Sink::take_what_waits() {
  while (take_some() > 0) {
  }
}

void Sink::receive_blocking(Duration timeout) {
  if (plan_.handler || !was_opened()) return;
  ++pauses_;  // two readers would each see gaps
  const auto receive = [&]<class T>(Mailbox<T>& mailbox) {
    const TimePoint deadline = home_.world().now() + timeout;
    Message<T> message = mailbox.receive(timeout);
    if (message) return accept(message);
    const Errc errc = message.error().errc();
    require(closed_ ? errc == Errc::closed : errc == Errc::timed_out && home_.world().now() >= deadline,
            "receive gave up: ", message.error().what());
  };
  home_.block_in([&] { std::visit(receive, mailbox_); });
  --pauses_;
  expect_messages();
}

}  // namespace verbline::sim

#include "tests/sim/workload/stream.hpp"

namespace verbline::sim {
namespace {

constexpr std::size_t kMaxEncodingBytes = 64;  // what a Parcel adds to its fields

// Mostly a short note beside the body, but now and then a long one.
std::size_t note_size(std::size_t size) {
  return size % 5 == 0 ? std::max(size / 2, std::min(size, sizeof(Label))) : std::min(size, std::size_t{20});
}

}  // namespace

Parcel make_parcel(Process& home, Label label, std::size_t size) {
  const std::size_t body = size - note_size(size);
  return {text_payload(label, note_size(size)), body == 0 ? Buffer() : home.make_buffer(label, body), {}};
}

bool is_intact(const Parcel& parcel, Label label, std::size_t size) {
  return is_payload(bytes_of(parcel.note), label, note_size(size)) &&
         is_payload(bytes_in(parcel.body), label, size - note_size(size)) &&
         std::all_of(parcel.enclosures.begin(), parcel.enclosures.end(), is_some_payload);
}

Stream::Stream(std::uint32_t id, Process& home, const Endpoint& endpoint, Sink& sink, const StreamPlan& plan)
    : id_(id), home_(home), endpoint_(endpoint), sink_(sink), plan_(plan), made_(home.world().now()) {
  with_type_of(plan.wrong_kind.value_or(sink.plan().kind), [&]<class T>(const T& /*type*/) {
    Outbox<T> outbox = endpoint.outbox<T>(sink.name(), plan.options);
    outbox.on_confirmed([this](std::uint64_t count) { on_confirmed(count); });
    outbox.on_writable([this] {
      const Shield shield;
      full_ = false;
      plan_.sends_in_callback ? pump() : home_.act(1us, [this] { pump(); });
    });
    outbox_ = std::move(outbox);
  });
  sink.attach(*this);
}

std::uint64_t Stream::confirmed() {
  if (dropped_) return confirmed_;
  const std::uint64_t count = std::visit([](const auto& outbox) { return outbox.confirmed(); }, outbox_);
  require(count >= confirmed_, "stream ", id_, ": confirmed() fell from ", confirmed_, " to ", count);
  require(count <= sent(), "stream ", id_, ": confirmed() is ", count, " of ", sent(), " sent");
  return confirmed_ = count;
}

std::optional<Error> Stream::error() const {
  if (dropped_) return std::nullopt;
  return std::visit([](const auto& outbox) { return outbox.error(); }, outbox_);
}

void Stream::on_confirmed(std::uint64_t count) {
  const Shield shield;
  require(count >= announced_ && count <= confirmed(), "stream ", id_, ": on_confirmed announced ", count);
  announced_ = count;
  for (; !lent_.empty() && lent_.front().first < count; lent_.pop_front()) {
    const Buffer& buffer = lent_.front().second;
    std::fill_n(buffer.data(), buffer.size(), std::byte{0xcc});
  }
  check_memory_bounds();
}

// What the mailbox has accepted and the application has not taken is in the receiver's memory.
std::uint64_t Stream::waiting_bytes() const {
  return confirmed_ <= delivered_ ? 0 : bytes_before(confirmed_) - bytes_before(delivered_);
}

bool Stream::healthy() const {
  const State state = endpoint_.state();
  return home_.running() && sink_.home().running() && !error() && state != State::closing && !is_final(state);
}

void Stream::check_memory_bounds() {
  sink_.check_bound(sink_.senders());
  const MailboxOptions& options = sink_.plan().options;
  const std::size_t large = sent_large_ ? options.max_bytes : 0;
  const std::uint64_t waiting = waiting_bytes();
  const std::size_t least = options.window_bytes.value_or(256 << 10);
  const bool may_have_grown = !options.window_bytes && delivered_ != 0;
  constexpr std::size_t kFirstWindow = 16 << 10;  // which comes on top of max_bytes
  const std::size_t window =
      may_have_grown ? std::min(home_.widest_window(), options.max_bytes + kFirstWindow) : 0;
  require(waiting <= std::max<std::size_t>({least, window, kFirstWindow}) + large + 2 * largest_, "stream ",
          id_, ": ", waiting, " bytes wait in a mailbox with a window of ", least);
}

void Stream::offer(std::size_t size, std::size_t count) {
  offers_.push_back({size, count});
  pump();
}

void Stream::pump() {
  while (!offers_.empty() && !full_ && !in_use_) {
    const SendResult result = put(offers_.front().size, How::try_send);
    full_ = result == SendResult::full;
    if (result == SendResult::closed) return offers_.clear();
    if (!full_ && --offers_.front().count == 0) offers_.pop_front();
  }
}

void Stream::send_blocking(std::size_t size) {
  home_.block_in([&] { put(size, How::send); });
  pump();
}

SendResult Stream::put(std::size_t size, How how) {
  if (dropped_ || !home_.running()) return SendResult::closed;
  if (sink_.plan().shared) size = std::max(size, sizeof(Label));
  if (sink_.plan().kind == Kind::tick) size = sizeof(Tick);
  const Label label{id_, static_cast<std::uint32_t>(sent())};
  totals_.push_back(bytes_before(sent()) + size);
  sizes_.push_back(size);
  in_use_ = true;
  const SendResult result =
      std::visit([&](auto& outbox) { return put_as(outbox, label, size, how); }, outbox_);
  in_use_ = false;
  if (std::visit([](const auto& outbox) { return outbox.sent(); }, outbox_) < sent()) {
    require(result != SendResult::sent || size + kMaxEncodingBytes > home_.config().max_message_bytes,
            "stream ", id_, ": sent() left out a message");
    sizes_.pop_back();
    totals_.pop_back();
    return result;
  }
  require(result != SendResult::full, "stream ", id_, ": sent() counted a message that was refused");
  const std::uint64_t unconfirmed =
      bytes_before(label.number) - bytes_before(std::min<std::uint64_t>(confirmed(), label.number));
  require(plan_.relay || unconfirmed <= plan_.options.max_bytes, "stream ", id_,
          ": the outbox took a message with ", unconfirmed, " bytes unconfirmed");
  const auto is_about_us = [&](const std::string& line) {
    return line.find("a handler has sent past") != std::string::npos;
  };
  require(unconfirmed <= plan_.options.max_bytes ||
              std::any_of(home_.warnings().begin(), home_.warnings().end(), is_about_us),
          "stream ", id_, ": a handler sent past max_bytes with no warning");
  largest_ = std::max(largest_, size);
  overshot_receiver_ =
      overshot_receiver_ || size + kMaxEncodingBytes > sink_.home().config().max_message_bytes;
  sink_.expect_messages();
  return result;
}

template <class T>
SendResult Stream::put_as(Outbox<T>& outbox, Label label, std::size_t size, How how) {
  T message{};
  Buffer shared;
  std::size_t enclosed = 0;
  if constexpr (std::is_same_v<T, Tick>) {
    write_payload(message.payload, label);
  } else if constexpr (std::is_same_v<T, std::string>) {
    message = text_payload(label, size);
  } else if constexpr (std::is_same_v<T, Buffer>) {
    shared = message = home_.make_buffer(label, size);
  } else {
    message = make_parcel(home_, label, size);
    shared = message.body;
    const std::size_t limit =
        std::min(home_.config().max_message_bytes, sink_.home().config().max_message_bytes);
    if (limit == Config().max_message_bytes) message.enclosures = home_.some_kept();
    for (const Buffer& enclosure : message.enclosures) enclosed += enclosure.size();
  }
  // Set first, since the message may be confirmed while a blocking send waits.
  const bool sent_large_before =
      std::exchange(sent_large_, sent_large_ || size + enclosed + kMaxEncodingBytes > kMaxEagerBytes);
  try {
    const SendResult result =
        how == How::send ? (outbox.send(message), SendResult::sent) : outbox.try_send(message);
    require(result != SendResult::closed || outbox.why_closed(), "a closed outbox does not say why");
    require(result != SendResult::closed || outbox.error() || outbox.confirmed() < outbox.sent(),
            "a closed outbox has no error()");
    if (result != SendResult::sent) sent_large_ = sent_large_before;
    if (result != SendResult::sent || shared.size() == 0) return result;
    if (plan_.reuses_buffers) {
      lent_.emplace_back(label.number, std::move(shared));
    } else if (sink_.plan().keeps_buffers) {
      home_.keep(shared);
    }
    return result;
  } catch (const Error& error) {
    if (error.errc() == Errc::too_large && size + kMaxEncodingBytes > home_.config().max_message_bytes)
      return SendResult::sent;
    require(how == How::send && error.errc() != Errc::would_deadlock, "a send threw: ", error.what());
    return SendResult::closed;
  }
}

void Stream::flush(Duration timeout) {
  if (dropped_) return;
  in_use_ = true;
  home_.block_in([&] {
    const TimePoint deadline = after(home_.world().now(), timeout);
    try {
      std::visit([&](auto& outbox) { outbox.flush(timeout); }, outbox_);
      require(confirmed() == sent(), "stream ", id_, ": flush returned with ", confirmed_, " of ", sent(),
              " confirmed");
    } catch (const Error& failure) {
      require(error() || (failure.errc() == Errc::timed_out && home_.world().now() >= deadline),
              "flush threw: ", failure.what());
    }
  });
  in_use_ = false;
  pump();
}

void Stream::drop_outbox() {
  if (dropped_ || in_use_) return;
  confirmed();
  dropped_ = true;
  offers_.clear();
  lent_.clear();
  outbox_ = {};
}

void Stream::cancel() {
  cancelled_ |= !dropped_;
  std::visit([](auto& outbox) { outbox.cancel(); }, outbox_);
}

std::size_t Stream::take_next_size() {
  require(delivered_ < sent(), "stream ", id_, ": a message arrived twice, or was never sent");
  return sizes_[delivered_++];
}

bool Stream::explains(Errc errc) const {
  const bool gone = sink_.was_closed() || !sink_.home().running();
  switch (errc) {
    case Errc::no_such_mailbox:
      return gone || sink_.opened() > made_ + home_.config().connect_timeout - Platform::kCoarseLag;
    case Errc::mailbox_closed: return gone;
    case Errc::cancelled: return cancelled_;
    case Errc::type_mismatch: return plan_.wrong_kind.has_value();
    case Errc::too_large: return overshot_receiver_;
    case Errc::out_of_memory:
      return gone || AllocationFaults::have_struck() ||
             sink_.home().config().max_channels < Config().max_channels;
    default: return false;
  }
}

bool Stream::settled() {
  const bool cut_short = !home_.running() || !sink_.home().running() || is_final(endpoint_.state());
  if (delivered_ < confirmed() && sink_.home().running() && !sink_.may_have_dropped()) return false;
  if (cut_short || error()) return true;
  if (dropped_) {
    return delivered_ == sent() || cancelled_ || explains(Errc::no_such_mailbox) ||
           explains(Errc::type_mismatch) || explains(Errc::too_large) || explains(Errc::out_of_memory);
  }
  return offers_.empty() && announced_ == sent() && (delivered_ == sent() || sink_.may_have_dropped());
}

void Stream::check_outcome() {
  sink_.take_what_waits();
  require(delivered_ >= confirmed() || sink_.may_have_dropped(), "stream ", id_, ": ", confirmed_,
          " messages were confirmed, but only ", delivered_, " arrived");
}

}  // namespace verbline::sim

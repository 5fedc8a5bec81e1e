#include "tests/sim/workload/broadcast.hpp"

namespace verbline::sim {

Broadcast::Broadcast(std::uint32_t id, Process& home, const TopicOptions& options)
    : id_(id),
      home_(home),
      options_(options),
      name_(fmt::format("topic{}", id)),
      topic_(home.runtime().topic<Parcel>(name_, options)) {
  topic_.on_writable([this] {
    full_ = false;
    pump();
  });
}

void Broadcast::offer(std::size_t size, std::size_t count) {
  if (closed_ || !home_.running()) return;
  offers_.insert(offers_.end(), count,
                 std::clamp(size, sizeof(Label), home_.config().max_message_bytes - 100));
  pump();
}

void Broadcast::pump() {
  const Shield shield;
  while (!offers_.empty() && !full_ && home_.running()) {
    const Label label{id_, static_cast<std::uint32_t>(published())};
    const SendResult result = topic_.try_publish(make_parcel(home_, label, offers_.front()));
    if (result == SendResult::closed) return offers_.clear();
    full_ = result == SendResult::full;
    if (full_) return;
    sizes_.push_back(offers_.front());
    offers_.pop_front();
  }
}

void Broadcast::close() {
  closed_ = true;
  offers_.clear();
  topic_ = {};
}

std::size_t Broadcast::add_follower(Process& home, const Endpoint& endpoint) {
  Follower& follower = followers_.emplace_back(
      Follower{home, endpoint, endpoint.subscribe<Parcel>(name_), start_of_history()});
  follower.subscription.on_readable([this, &follower] { read(follower); });
  return followers_.size() - 1;
}

void Broadcast::wait_subscribed(std::size_t number, Duration timeout) {
  Follower& follower = followers_[number];
  follower.home.block_in([&] {
    try {
      follower.subscription.wait_subscribed(timeout);
      follower.latest_start = start_of_history();
    } catch (const Error& error) {  // any other cause also ends the subscription, and is judged there
      home_.world().note_text(name_, error.what());
    }
  });
}

void Broadcast::pause(std::size_t number, Duration time) {
  Follower& follower = followers_[number];
  ++follower.pauses;
  follower.home.act(time, [this, &follower] {
    --follower.pauses;
    read(follower);
  });
}

void Broadcast::unsubscribe(std::size_t number) {
  followers_[number].has_left = true;
  followers_[number].subscription = {};
}

void Broadcast::read(Follower& follower) {
  const Shield shield;
  if (follower.pauses != 0 || follower.has_left) return;
  Message<Parcel> message;
  while ((message = follower.subscription.try_receive())) check_message(follower, message);
  if (message.error().errc() == Errc::timed_out && !is_final(follower.endpoint.state())) return;
  follower.end = message.error();
  check_end(follower);
}

void Broadcast::check_message(Follower& follower, const Message<Parcel>& message) {
  const Label label = label_of(bytes_of(message->note)).value_or(Label{~0U, 0});
  home_.world().note("follow", id_, label.number);
  require(
      label.stream == id_ && label.number < published() && is_intact(*message, label, sizes_[label.number]),
      name_, " delivered a damaged message");
  require(!follower.end || follower.end->errc() == Errc::timed_out, name_,
          " delivered a message after its end");
  require(message.missed() <= label.number, name_, " reported more missed messages than there were");
  const std::size_t start = label.number - message.missed();
  require(start >= follower.next.value_or(follower.earliest_start), name_, " repeated message ", start,
          ", or reported it missed although it was not");
  require(start <= follower.next.value_or(follower.latest_start.value_or(start)), name_,
          " left a gap unreported before message ", label.number);
  const bool may_miss = options_.when_slow == WhenSlow::skip || (!follower.next && options_.history != 0);
  require(message.missed() == 0 || (may_miss && may_have_filled_topic(follower)), name_,
          " skipped messages without cause");
  follower.next = label.number + 1;
  ++delivered_;
}

bool Broadcast::may_have_filled_topic(const Follower& follower) const {
  constexpr std::size_t kMostOverhead = 256;  // of a stored message
  std::size_t behind = 0;
  for (const std::size_t size : std::span(sizes_).subspan(follower.next.value_or(follower.earliest_start)))
    behind += size + kMostOverhead;
  return behind >= options_.max_bytes / 2;
}

bool Broadcast::lacks_messages(const Follower& follower) const {
  return follower.next.value_or(follower.latest_start.value_or(published())) < published();
}

void Broadcast::check_end(const Follower& follower) const {
  const Errc errc = follower.end->errc();
  require(errc != Errc::closed || !lacks_messages(follower), name_,
          " left a gap unreported: it is closed before its last message");
  require(errc != Errc::too_slow || options_.when_slow == WhenSlow::disconnect, name_,
          " cut off a subscriber although it was told not to");
}

bool Broadcast::settled() const {
  return (offers_.empty() || !home_.running()) && all_of(followers_, [&](const Follower& follower) {
           return follower.end || follower.has_left || !follower.home.running() ||
                  (!closed_ && home_.running() && !lacks_messages(follower));
         });
}

void Broadcast::check_failures_have_causes() const {
  for (const Follower& follower : followers_) {
    if (!follower.end || follower.endpoint.state() != State::connected || !home_.running()) continue;
    const Errc errc = follower.end->errc();
    const auto is_closed_to_it = [&](const auto& entry) {  // which it may not have learnt yet
      const Endpoint& endpoint = entry.second.endpoint;
      return endpoint.peer_name() == follower.home.config().name &&
             (endpoint.state() == State::closing || is_final(endpoint.state()));
    };
    const bool has_cause =
        (errc == Errc::peer_closed && any_of(home_.peers(), is_closed_to_it)) ||
        ((errc == Errc::closed || errc == Errc::no_such_mailbox || errc == Errc::mailbox_closed) &&
         closed_) ||
        (errc == Errc::too_slow && may_have_filled_topic(follower)) ||
        (errc == Errc::too_large && follower.home.config().max_message_bytes < Config().max_message_bytes) ||
        (errc == Errc::out_of_memory && AllocationFaults::have_struck());
    require(has_cause, "a subscription to ", name_, " ended without cause: ", follower.end->what());
  }
}

void Broadcast::drop_handles() {
  close();
  for (std::size_t follower = 0; follower < followers(); ++follower) unsubscribe(follower);
}

}  // namespace verbline::sim

// Topics and their subscriptions.
#include "tests/conformance/tampering.hpp"

namespace verbline::test {
namespace {

struct Bulletin {
  Number number = 0;
  std::string bytes;
  static constexpr std::string_view message_name = "news.Bulletin";
  static constexpr auto message_fields = std::tuple{&Bulletin::number, &Bulletin::bytes};
};

struct LaterBulletin {
  Number number = 0;
  std::string bytes;
  std::uint16_t page = 7;
  static constexpr std::string_view message_name = "news.Bulletin";
  static constexpr auto message_fields =
      std::tuple{&LaterBulletin::number, &LaterBulletin::bytes, &LaterBulletin::page};
  static constexpr std::size_t message_required = 2;
};

Bulletin bulletin(Number number, std::size_t size = 1000) { return {number, pattern(size, number)}; }
Number number_of(Number number) { return number; }
Number number_of(const auto& news) { return news.number; }

// Reads a subscription as messages come, and checks that each number is received or else reported as missed.
template <class T = Bulletin>
class Follower {
 public:
  explicit Follower(Subscription<T> subscription, Number first = 0)
      : next(first), subscription_(std::move(subscription)) {
    subscription_.on_readable([this] { read(); });
  }

  std::atomic<Number> next;
  std::atomic<Number> missed{0};
  std::atomic<Number> faults{0};
  Collected<Error> end;

 private:
  void read() {
    Message<T> message;
    while ((message = subscription_.try_receive())) {
      if (number_of(*message) != next + message.missed()) ++faults;
      if constexpr (!std::is_same_v<T, Number>)
        faults += has_pattern(message->bytes, message->bytes.size(), message->number) ? 0 : 1;
      missed += message.missed();
      next = number_of(*message) + 1;
    }
    if (message.error().errc() != Errc::timed_out) end.add(message.error());
  }

  Subscription<T> subscription_;
};

struct News : Pair {
  using Pair::Pair;

  template <class T = Bulletin>
  Subscription<T> subscribe(const Endpoint& from) {
    Subscription<T> subscription = from.subscribe<T>("news");
    subscription.wait_subscribed(patience());
    return subscription;
  }
  template <class T = Bulletin>
  Subscription<T> subscribe() {
    return subscribe<T>(endpoint);
  }

  void publish(Topic<Bulletin>& topic, Number count, std::size_t size = 1000) {
    for (; count != 0; --count) topic.publish(bulletin(published++, size));
  }
  // Until it has stayed full for a moment.
  void saturate(Topic<Bulletin>& topic) {
    REQUIRE(eventually([&] {
      sleep(moment());
      const Number before = published;
      while (topic.try_publish(bulletin(published)) == SendResult::sent) ++published;
      return published == before;
    }));
  }
  template <class T>
  void check_has_all(const Follower<T>& follower) {
    CHECK(eventually([&] { return follower.next == published; }));
    CHECK(follower.faults == 0);
  }
  template <class T>
  Failure end_of(const Follower<T>& follower) {
    REQUIRE(eventually([&] { return follower.end.size() != 0; }));
    return std::optional(follower.end.items().front());
  }

  Number published = 0;
};

TEST_CASE_FIXTURE(News,
                  "every subscriber gets messages of any size once and in order, and then the topic's end") {
  auto topic = server.topic<Bulletin>("news");
  topic.publish(bulletin(99));  // to nobody
  const Follower first(subscribe());
  const Follower second(subscribe());
  const Follower elsewhere(subscribe(client.connect(address)));
  CHECK(topic.subscribers() == 3);
  for (const std::size_t size : {0 * KiB, 1 * KiB, 300 * KiB, 20 * KiB, 33 * KiB, 40 * KiB, 31 * KiB})
    publish(topic, 5, size);
  topic = {};
  for (const auto* follower : {&first, &second, &elsewhere}) {
    CHECK(end_of(*follower) == Errc::closed);
    check_has_all(*follower);
    CHECK(follower->missed == 0);
  }
  CHECK(server.topic<Number>("news").subscribers() == 0);  // the name is free
}

TEST_CASE("subscribers on several progress threads lose nothing through broken links") {
  News news({[](Config& config) { config.threads = 3; }});
  auto topic = news.server.topic<Bulletin>("news", {.when_slow = WhenSlow::wait, .max_bytes = 200 * KiB});
  const Endpoint other = news.client.connect(news.address);
  const Follower first(news.subscribe());
  const Follower second(news.subscribe(other));
  for (Number round = 0; round < 8; ++round) {
    const Endpoint& broken = round % 2 == 0 ? news.endpoint : other;
    const Number before = broken.stats().recoveries;
    news.publish(topic, news.thinned(500));
    news.publish(topic, 1, 100 * KiB);
    broken.replace_link();
    news.publish(topic, news.thinned(500), 10);
    REQUIRE(news.eventually([&] { return broken.stats().recoveries > before; }));
  }
  news.check_has_all(first);
  news.check_has_all(second);
  CHECK(first.missed + second.missed == 0);
}

TEST_CASE_FIXTURE(News,
                  "history joins the live messages without a gap, and what does not fit counts as missed") {
  TopicOptions options{.history = 10};
  Number missed = 0;
  SUBCASE("all fits") {}
  SUBCASE("four fit") {
    options.max_bytes = 4500;
    missed = 6;
  }
  options.when_slow = WhenSlow::wait;
  auto topic = server.topic<Bulletin>("news", options);
  publish(topic, 1, 100 * KiB);
  publish(topic, 29);
  const Follower follower(subscribe(), 20);
  publish(topic, 100);
  check_has_all(follower);
  CHECK(follower.missed == missed);
}

TEST_CASE_FIXTURE(News, "a history that is too large for the topic still tells of its gap") {
  auto topic = server.topic<Bulletin>("news", {.max_bytes = 1, .history = 5});
  publish(topic, 3, 50 * KiB);
  const Follower follower(subscribe());
  topic = {};
  CHECK(end_of(follower) == Errc::closed);
  check_has_all(follower);
  CHECK(follower.missed == 2);
}

TEST_CASE_FIXTURE(
    News, "a subscriber that reads nothing is cut off after all that it was sent, and the others go on") {
  auto topic = server.topic<Bulletin>("news", {.max_bytes = 256 * KiB, .patience = a_while()});
  const Follower healthy(subscribe());
  auto idle = subscribe();
  publish(topic, 2000);
  check_has_all(healthy);
  CHECK(topic.subscribers() == 1);
  CHECK(logged("cut off its subscriber") == 1);

  const Follower late(std::move(idle));
  CHECK(end_of(late) == Errc::too_slow);
  CHECK(late.next > 50);
  CHECK(late.faults + late.missed == 0);
}

TEST_CASE_FIXTURE(News, "a handler that publishes is not silenced by a subscriber whose link has gone dead") {
  const auto tampering = std::make_shared<Tampering>();
  Runtime frozen = runtime("frozen", {.tampering = tampering});
  auto topic = server.topic<Bulletin>("news", {.max_bytes = 256 * KiB, .patience = a_while()});
  const auto fan =
      server.on<Bulletin>("publish", [&](Message<Bulletin>& message) { topic.publish(*message); });
  const Follower healthy(subscribe());
  const Endpoint doomed = frozen.connect(address);
  const Follower unheard(subscribe(doomed));
  tampering->lose_frames = true;

  auto source = endpoint.outbox<Bulletin>("publish");
  while (published < 2000) source.send(bulletin(published++));
  check_has_all(healthy);
  CHECK(topic.subscribers() == 1);
  CHECK(doomed.state() == State::connected);

  tampering->lose_frames = false;
  doomed.replace_link();
  CHECK(end_of(unheard) == Errc::too_slow);
  CHECK(unheard.faults == 0);
}

TEST_CASE_FIXTURE(News, "a subscriber that keeps another waiting again and again counts as slow") {
  auto topic = server.topic<Bulletin>("news", {.max_bytes = 256 * KiB, .patience = a_while()});
  const Follower healthy(subscribe());
  auto sluggish = subscribe();
  CHECK(eventually([&] {
    while (topic.try_publish(bulletin(published)) == SendResult::sent) ++published;
    sleep(moment());
    (void)sluggish.drain([](auto&) {});
    return topic.subscribers() == 1;
  }));
  publish(topic, 1);
  check_has_all(healthy);
}

template <class T>
void check_skipping(News& news, const std::function<void(Number)>& publish, Number count) {
  auto idle = news.subscribe<T>();
  Number next = 0;
  Number missed = 0;
  for (int round = 0; round < 2; ++round) {
    for (const Number end = news.published + count; news.published < end;) publish(news.published++);
    const Number missed_before = missed;
    while (next < news.published) {
      const auto note = [&](const Message<T>& message) {
        if (number_of(*message) != next + message.missed()) FAIL("a gap was not reported as it was");
        missed += message.missed();
        next += message.missed() + 1;
      };
      if (round == 0) {
        note(idle.receive(news.patience()));
      } else {
        REQUIRE(idle.drain(note, news.patience()) != 0);
      }
    }
    CHECK(missed > missed_before);
  }
}

TEST_CASE_FIXTURE(News, "a subscriber that skips is told of each gap by the message after it") {
  const TopicOptions options{.when_slow = WhenSlow::skip, .max_bytes = 32 * KiB, .patience = moment()};
  SUBCASE("of messages with one size") {
    auto topic = server.topic<Number>("news", options);
    check_skipping<Number>(
        *this, [&](Number number) { topic.publish(number); }, 400'000);
  }
  SUBCASE("of messages with lengths") {
    auto topic = server.topic<Bulletin>("news", options);
    check_skipping<Bulletin>(
        *this, [&](Number number) { topic.publish(bulletin(number)); }, 3000);
  }
  SUBCASE("of large messages") {
    auto topic = server.topic<Bulletin>("news", options);
    check_skipping<Bulletin>(
        *this, [&](Number number) { topic.publish(bulletin(number, 200 * KiB)); }, 50);
  }
  SUBCASE("of another version of the type") {
    auto topic = server.topic<Bulletin>("news", options);
    check_skipping<LaterBulletin>(
        *this, [&](Number number) { topic.publish(bulletin(number)); }, 3000);
  }
}

TEST_CASE_FIXTURE(News, "a topic that waits stays full and bounded until its subscriber reads or leaves") {
  auto topic =
      server.topic<Bulletin>("news", {.when_slow = WhenSlow::wait, .max_bytes = 100 * KiB, .patience = 0s});
  auto idle = subscribe();
  saturate(topic);
  CHECK(published * 1000 > 100 * KiB / 2);
  CHECK(published * 1000 < 300 * KiB);
  std::atomic<int> writable{0};
  topic.on_writable([&] { ++writable; });

  Collected<Failure> in_callback;
  server.post(0, [&] { in_callback.add(thrown([&] { topic.publish({}); })); });
  REQUIRE(eventually([&] { return in_callback.size() == 1; }));
  CHECK(in_callback.items().front() == Errc::would_deadlock);
  CHECK(writable == 0);

  SUBCASE("it reads") {
    const Follower follower(std::move(idle));
    check_has_all(follower);
  }
  SUBCASE("it unsubscribes") {
    idle = {};
    CHECK(eventually([&] { return topic.subscribers() == 0; }));
  }
  SUBCASE("it closes its endpoint") {
    endpoint.close();
    CHECK(reaches(endpoint, State::closed));
    CHECK(eventually([&] { return topic.subscribers() == 0; }));
  }
  CHECK(eventually([&] { return writable == 1; }));
  CHECK(topic.try_publish({}) == SendResult::sent);
}

TEST_CASE_FIXTURE(News, "a full topic pauses the sender of the handler that publishes") {
  auto topic = server.topic<Bulletin>("news", {.when_slow = WhenSlow::wait, .max_bytes = 100 * KiB});
  const auto fan =
      server.on<Bulletin>("publish", [&](Message<Bulletin>& message) { topic.publish(*message); });
  auto idle = subscribe();
  auto source = endpoint.outbox<Bulletin>("publish");
  published = World::saturate(source, [](Number number) { return bulletin(number); });
  CHECK(published * 1000 < 4 * MiB);
  const Follower follower(std::move(idle));
  check_has_all(follower);
}

TEST_CASE_FIXTURE(News, "a subscriber gets the backlog before it learns why the topic has ended") {
  auto topic = server.topic<Bulletin>("news");
  auto subscription = subscribe();
  publish(topic, 1500);
  std::optional<Follower<>> follower;
  const auto follow = [&]() -> Follower<>& { return follower.emplace(std::move(subscription)); };
  SUBCASE("it is destroyed") {
    topic = {};
    CHECK(end_of(follow()) == Errc::closed);
  }
  SUBCASE("its runtime shuts down") {
    follow();
    publish(topic, 1500);
    CHECK_FALSE(server.shutdown());
    CHECK(end_of(*follower) == Errc::closed);
    CHECK_FAILS(Errc::closed, topic.publish({}));
    CHECK(topic.try_publish({}) == SendResult::closed);
  }
  SUBCASE("its side closes the endpoint") {
    accepted().close();
    CHECK(end_of(follow()) == Errc::peer_closed);
    CHECK(reaches(endpoint, State::closed));
  }
  check_has_all(*follower);
}

TEST_CASE_FIXTURE(News, "a shutdown that cannot deliver a topic's backlog says so on both sides") {
  auto topic = server.topic<Bulletin>("news");
  auto idle = subscribe();
  publish(topic, 1500);
  CHECK(Failure(server.shutdown(moment())) == Errc::timed_out);
  const Follower follower(std::move(idle));
  CHECK_FALSE(end_of(follower) == Errc::closed);
}

TEST_CASE_FIXTURE(News, "a subscription waits for its topic, and may be given up meanwhile") {
  auto given_up = endpoint.subscribe<Bulletin>("news");
  auto early = endpoint.subscribe<Bulletin>("news");
  CHECK_FAILS(Errc::timed_out, early.wait_subscribed(moment()));
  given_up = {};
  check_alive();
  auto topic = server.topic<Bulletin>("news");
  early.wait_subscribed(patience());
  CHECK(topic.subscribers() == 1);
  publish(topic, 1);
  CHECK(early.receive(patience())->number == 0);
}

TEST_CASE_FIXTURE(News, "a subscription that is turned down says why") {
  const auto topic = server.topic<Bulletin>("news");
  const auto guarded = server.topic<Number>("secrets", {.admit = [](const Endpoint&) { return false; }});
  const auto mailbox = server.mailbox<Number>("plain");
  CHECK_FAILS(Errc::type_mismatch, endpoint.subscribe<Number>("news").wait_subscribed(patience()));
  CHECK(Failure(endpoint.subscribe<Number>("plain").receive(patience()))
            .mentions("subscribe() goes with topic()"));
  CHECK(Failure(endpoint.stream<bool, Bulletin>("news").receive(patience())) == Errc::type_mismatch);
  const Failure refusal = thrown([&] { endpoint.subscribe<Number>("secrets").wait_subscribed(patience()); });
  CHECK(refusal == Errc::refused);
  CHECK(refusal.mentions("TopicOptions::admit"));
  CHECK(topic.subscribers() + guarded.subscribers() == 0);

  endpoint.close();
  CHECK_FAILS(Errc::cancelled, endpoint.subscribe<Bulletin>("news").wait_subscribed(patience()));
}

TEST_CASE_FIXTURE(News, "a topic's mistakes are refused at once") {
  const auto topic = server.topic<Number>("news");
  CHECK_FAILS(Errc::mailbox_exists, server.mailbox<Number>("news"));
  CHECK_FAILS(Errc::bad_config, server.topic<Number>(""));
  CHECK_FAILS(Errc::bad_config, server.topic<Number>("other", {.max_bytes = 0}));
  CHECK_FAILS(Errc::bad_config, server.topic<Number>("other", {.patience = -1s}));
  CHECK_FAILS(Errc::bad_config, endpoint.subscribe<Number>(""));
  CHECK_FAILS(Errc::closed, Topic<Number>().publish(1));
  CHECK_FAILS(Errc::closed, Subscription<Number>().wait_subscribed());
}

TEST_CASE(
    "a message over the publisher's limit is refused, and one over a subscriber's ends that subscription") {
  News news({[](Config& config) { config.max_message_bytes = 100 * KiB; }},
            {[](Config& config) { config.max_message_bytes = 10 * KiB; }});
  auto topic = news.server.topic<Bulletin>("news");
  const Follower follower(news.subscribe());
  CHECK_FAILS(Errc::too_large, topic.publish(bulletin(0, 101 * KiB)));
  news.publish(topic, 3);
  topic.publish(bulletin(3, 20 * KiB));
  CHECK(news.end_of(follower) == Errc::too_large);
  news.check_has_all(follower);
  CHECK(news.eventually([&] { return topic.subscribers() == 0; }));
}

TEST_CASE("subscriptions count as streams, and one that has ended frees its place") {
  News news({}, {[](Config& config) { config.max_streams = 1; }});
  const auto topic = news.server.topic<Bulletin>("news");
  auto only = news.subscribe();
  CHECK_FAILS(Errc::out_of_memory, news.subscribe());
  only = {};
  CHECK(news.eventually([&] { return !thrown([&] { only = news.subscribe(); }).error; }));
}

TEST_CASE("a topic and a subscription work without progress threads") {
  World world;
  Runtime driven = world.runtime("driven", {[](Config& config) { config.threads = 0; }});
  const std::string address = world.fresh_address();
  const Listener listener = driven.listen(address);
  auto topic = driven.topic<Number>("news", {.when_slow = WhenSlow::wait, .max_bytes = 4 * KiB});
  auto subscription = driven.connect(address).subscribe<Number>("news");
  subscription.wait_subscribed(world.patience());
  const Follower<Number> follower(std::move(subscription));
  for (Number number = 0; number < 20'000; ++number) topic.publish(number);
  CHECK(world.eventually([&] { return follower.next == 20'000; }, &driven));
  CHECK(follower.faults == 0);
}

TEST_CASE_FIXTURE(News,
                  "a published Buffer is shared by eight subscribers, and given back once all have it") {
  auto topic = server.topic<Buffer>("news");
  std::vector<Subscription<Buffer>> subscriptions;
  while (subscriptions.size() < 8) subscriptions.push_back(subscribe<Buffer>(client.connect(address)));
  const auto held = [&] {
    return metric(server, "verbline_pool_used_bytes{use=\"buffers\"") +
           metric(server, "verbline_heap_buffer_bytes");
  };
  constexpr Number kCount = 6;
  std::atomic<Number> released{0};
  for (Number number = 0; number < kCount; ++number) {
    topic.publish(patterned_buffer(server, MiB, number).slice(0, MiB, [&] { ++released; }));
    CHECK(held() <= static_cast<double>((number + 1) * MiB));
  }
  for (auto& subscription : subscriptions) {
    CHECK(released < kCount);  // a copy would have let them go
    CHECK(held() <= kCount * MiB);
    for (Number number = 0; number < kCount; ++number)
      REQUIRE(has_pattern(chars(*subscription.receive(patience())), MiB, number));
  }
  CHECK(eventually([&] { return released == kCount; }));
}

}  // namespace
}  // namespace verbline::test

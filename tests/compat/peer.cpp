// One end of a conversation between two builds of the library. Both ends take the same steps at the same
// time, so each step runs in both directions. It is compiled against every release: use only what the first
// one offers.
#include <unistd.h>

#include <array>
#include <cstring>
#include <iostream>
#include <random>
#include <span>
#include <thread>
#include <verbline/verbline.hpp>

namespace {

using namespace std::chrono_literals;
using verbline::Buffer;
using verbline::Endpoint;
using verbline::Errc;
using verbline::State;
using Number = std::uint64_t;

constexpr auto kPatience = 120s;
constexpr unsigned kLifetimeSeconds = 280;

// One size for each way to travel: whole, in fragments, and announced; on both sides of the limit between the
// last two.
constexpr std::array<std::size_t, 9> kSizes = {0, 1, 100, 5000, 20'000, 32'768, 32'769, 300'000, 1'100'001};

struct Parcel {
  static constexpr std::string_view message_name = "compat.Parcel";
  Number number = 0;
  std::string text;
  Buffer buffer;
  static constexpr auto message_fields = std::tuple{&Parcel::number, &Parcel::text, &Parcel::buffer};
};

// Today's build has a field more than the first release.
struct Item {
  static constexpr std::string_view message_name = "compat.Item";
  Number number = 0;
#if __has_include(<verbline/stream.hpp>)
  std::string colour = "plain";
  static constexpr auto message_fields = std::tuple{&Item::number, &Item::colour};
  static constexpr std::size_t message_required = 1;
#else
  static constexpr auto message_fields = std::tuple{&Item::number};
#endif
};

// Ends the process at once, since other threads may be waiting for a peer that has failed.
[[noreturn]] void fail(const std::string& why) {
  std::cerr << "FAILED: " + why + "\n";
  _exit(1);
}

void check(bool holds, const std::string& claim) {
  if (!holds) fail("expected that " + claim);
}

template <class Condition>
void await(const std::string& claim, Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!holds()) {
    check(std::chrono::steady_clock::now() < deadline, claim);
    std::this_thread::sleep_for(1ms);
  }
}

template <class Work>
void check_throws(Errc errc, std::string_view words, Work work) {
  const std::string claim =
      "the error is " + std::string(to_string(errc)) + " and says " + std::string(words);
  try {
    work();
  } catch (const verbline::Error& error) {
    const std::string sentence = error.what();
    return check(error.errc() == errc && sentence.find(words) != std::string::npos, claim + ": " + sentence);
  }
  fail("nothing failed, but expected that " + claim);
}

template <class Work>
void run_or_fail(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

template <class Send, class Receive>
void both_at_once(Send send, Receive receive) {
  const std::jthread sender([&] { run_or_fail(send); });
  run_or_fail(receive);
}

// Differs from message to message, and is the same in both processes.
std::string_view content(Number number, std::size_t size) {
  constexpr std::size_t kOffsets = 4093;
  static const std::vector<Number> noise = [] {
    std::vector<Number> words((kSizes.back() + kOffsets) / sizeof(Number) + 1);
    std::mt19937_64 random;
    for (Number& word : words) word = random();
    return words;
  }();
  return {reinterpret_cast<const char*>(noise.data()) + number % kOffsets, size};
}

std::string_view content(Number number) { return content(number, kSizes[number % kSizes.size()]); }
std::string_view view(const Buffer& buffer) {
  return {reinterpret_cast<const char*>(buffer.data()), buffer.size()};
}

bool is_intact(Number got, Number number) { return got == number; }
bool is_intact(const std::string& got, Number number) { return got == content(number); }
bool is_intact(const Buffer& got, Number number) { return view(got) == content(number); }
bool is_intact(const Parcel& got, Number number) {
  return got.number == number && got.text == content(number) && view(got.buffer) == content(number + 4);
}

template <class T>
void receive_in_order(verbline::Mailbox<T>& mailbox, Number count) {
  for (Number number = 0; number < count; ++number) {
    if (!is_intact(*mailbox.receive(kPatience), number))
      fail("message " + std::to_string(number) + " is lost, doubled or damaged");
  }
}

verbline::Config config_with(const std::string& secret) {
  verbline::Config config;
  config.secret = secret;
  config.spin = 0s;
  config.connect_timeout = kPatience;
  config.recovery_timeout = kPatience;
  return config;
}

class Peer {
 public:
  explicit Peer(std::string secret) : secret_(std::move(secret)) {}

  void listen(const std::string& address) {
    const auto listener = runtime_.listen(address);
    std::cout << "listening on " << listener.address() << std::endl;
    converse([&] { return arrivals_.receive(kPatience).sender(); });
  }

  void dial(const std::string& address) {
    dials_ = true;
    verbline::Runtime stranger(config_with(secret_ + "wrong"));
    check_throws(Errc::refused, "secret", [&] { stranger.connect(address).wait_connected(kPatience); });
    converse([&] {
      Endpoint endpoint = runtime_.connect(address);
      endpoint.outbox<Number>("arrivals").send(0);
      return endpoint;
    });
  }

 private:
  void converse(const std::function<Endpoint()>& next_endpoint) {
    talk_to(next_endpoint());
    meet("messages");
    exchange(numbers_, "numbers", 20'000, [](Number number) { return number; });
    exchange(texts_, "texts", kSizes.size(), [](Number number) { return std::string(content(number)); });
    exchange(buffers_, "buffers", kSizes.size(), [&](Number number) { return buffer(number); });
    exchange(parcels_, "parcels", kSizes.size(), [&](Number number) { return parcel(number); });
    meet("calls");
    call();
    meet("wrong types");
    use_wrong_types();
    meet("transfers");
    try_a_transfer();
    meet("services");
    try_services();
    meet("idle windows");
    share_a_small_mailbox();
    meet("the dialler breaks links");
    ride_out_breaks(dials_);
    meet("the listener breaks links");
    ride_out_breaks(!dials_);
    meet("the dialler closes");
    close(dials_);
    talk_to(next_endpoint());
    meet("the listener closes");
    close(!dials_);
    check(!numbers_.try_receive() && !texts_.try_receive() && !buffers_.try_receive() &&
              !parcels_.try_receive() && !shared_.try_receive() && !arrivals_.try_receive(),
          "no message came twice");
  }

  void talk_to(const Endpoint& endpoint) {
    endpoint_ = endpoint;
    to_steps_ = endpoint.outbox<std::string>("steps");
  }

  // Returns once the other end has come to the same step.
  void meet(const std::string& step) {
    if (dials_) std::cerr << "  " + step + "\n";
    to_steps_.send(step);
    check(*steps_.receive(kPatience) == step, "both ends are at: " + step);
  }

  Buffer buffer(Number number) {
    const std::string_view bytes = content(number);
    if (bytes.empty()) return {};
    Buffer made = runtime_.allocate(bytes.size());
    std::memcpy(made.data(), bytes.data(), bytes.size());
    return made;
  }
  Parcel parcel(Number number) { return {number, std::string(content(number)), buffer(number + 4)}; }

  template <class T, class Make>
  void exchange(verbline::Mailbox<T>& mailbox, std::string_view name, Number count, Make make) {
    both_at_once(
        [&] {
          auto outbox = endpoint_.outbox<T>(name);
          for (Number number = 0; number < count; ++number) outbox.send(make(number));
          outbox.flush(kPatience);
          check(outbox.confirmed() == count, "every message is confirmed");
        },
        [&] { receive_in_order(mailbox, count); });
  }

  void call() {
    const auto echo = endpoint_.caller<Parcel, Parcel>("echo");
    for (Number number = 0; number < kSizes.size(); ++number)
      check(is_intact(echo.call(parcel(number), kPatience), number), "a reply is intact");
    check_throws(Errc::remote_error, "out of stock",
                 [&] { endpoint_.caller<std::string, Number>("refuse").call("out of stock", kPatience); });
  }

  void use_wrong_types() {
    check_throws(Errc::type_mismatch, "uint64", [&] {
      auto outbox = endpoint_.outbox<std::string>("numbers");
      outbox.send("seven");
      outbox.flush(kPatience);
    });
    check_throws(Errc::type_mismatch, "compat.Parcel",
                 [&] { endpoint_.caller<Parcel, Number>("echo").call({}, kPatience); });
  }

  // The other end is the first release, which has none.
  void try_a_transfer() {
#if __has_include(<verbline/transfer.hpp>)
    check_throws(Errc::unsupported, "upgrade", [&] { endpoint_.read({}, {}, {}).wait(kPatience); });
#endif
  }

#if __has_include(<verbline/stream.hpp>)
  void try_services() {
    check(items_.receive(kPatience)->colour == "plain", "an appended field has its default");
    check_throws(Errc::type_mismatch, "upgrade", [&] {
      auto outbox = endpoint_.outbox<Item>("items");
      outbox.send({});
      outbox.flush(kPatience);
    });
    check_throws(Errc::unsupported, "upgrade", [&] { *endpoint_.stream<Number, Number>("talk").receive(); });
    const auto count = endpoint_.caller<Number, Number>("count");  // a later step notices if it ran
    check_throws(Errc::unsupported, "upgrade", [&] { count.call(0, {.metadata = {{"trace", "1"}}}); });

    std::stop_source stop;
    const auto keep = endpoint_.caller<Number, Number>("keep");
    const std::jthread stopper([&] {
      (void)items_.receive(kPatience);
      stop.request_stop();
    });
    check_throws(Errc::cancelled, "may have run", [&] { keep.call(0, {.stop = stop.get_token()}); });
  }
#else
  void try_services() {
    endpoint_.outbox<Item>("items").send({});
    check(endpoint_.caller<Item, Number>("weigh").call({7}, kPatience) == 7, "an original request is served");
    check_throws(Errc::type_mismatch, "upgrade",
                 [&] { endpoint_.caller<Number, Item>("fetch").call(0, kPatience); });
  }
#endif

  // The early senders take all of the mailbox's room and go idle; then a latecomer wants some, and then all
  // do. However a mailbox gets that room back, it may use only records that the sender's release knows.
  void share_a_small_mailbox() {
    std::vector<Sharer> sharers;
    for (Number id = 0; id < kSharers; ++id) {
      sharers.push_back({id, endpoint_.outbox<Parcel>("shared")});
      if (id + 2 == kSharers) fill_windows_and_go_idle(sharers);
    }
    fill_windows_and_go_idle(std::span(sharers).last(1));
    fill_windows_and_go_idle(sharers);
  }

  struct Sharer {
    Number id;
    verbline::Outbox<Parcel> outbox;

    Parcel next() const { return {id, std::string(content(outbox.sent(), kShareBytes)), {}}; }
  };

  void fill_windows_and_go_idle(std::span<Sharer> sharers) {
    constexpr Number kEach = 128;  // twice what an outbox and its window hold
    for (Sharer& sharer : sharers) {
      while (sharer.outbox.try_send(sharer.next()) == verbline::SendResult::sent)
        check(sharer.outbox.sent() % kEach != 0, "an unread mailbox stops its senders");
    }
    meet("the windows are full");
    both_at_once(
        [&] {
          for (Sharer& sharer : sharers) {
            do sharer.outbox.send(sharer.next());
            while (sharer.outbox.sent() % kEach != 0);
            sharer.outbox.flush(kPatience);
          }
        },
        [&] {
          for (Number left = kEach * sharers.size(); left > 0; --left) {
            const auto got = shared_.receive(kPatience);
            check(got->text == content(shares_received_.at(got->number)++, kShareBytes),
                  "each sender's messages come once and in order");
          }
        });
    meet("the senders are idle");
    std::this_thread::sleep_for(500ms);
  }

  // Both ends send and call. Each break comes straight after sends, large ones among them, that are not yet
  // confirmed.
  void ride_out_breaks(bool breaks) {
    constexpr Number kBreaks = 3;
    constexpr Number kCount = kBreaks * kSizes.size();
    const auto recoveries = [&] { return endpoint_.stats().recoveries; };
    both_at_once(
        [&] {
          auto outbox = endpoint_.outbox<Parcel>("parcels");
          const auto count = endpoint_.caller<Number, Number>("count");
          for (Number round = 0; round < kBreaks; ++round) {
            const Number before = recoveries();
            meet("the link is up");
            for (std::size_t sent = 0; sent < kSizes.size(); ++sent) outbox.send(parcel(outbox.sent()));
            if (breaks) endpoint_.replace_link();
            check(count.call(0, kPatience) == ++counts_asked_, "each call runs once");
            await("the link is replaced", [&] { return recoveries() > before; });
          }
          outbox.flush(kPatience);
        },
        [&] { receive_in_order(parcels_, kCount); });
  }

  // Nothing is flushed: the close itself must deliver what was sent.
  void close(bool closes) {
    constexpr Number kCount = 5000;
    if (closes) {
      auto outbox = endpoint_.outbox<Number>("numbers");
      for (Number number = 0; number < kCount; ++number) outbox.send(number);
      endpoint_.close(kPatience);
    } else {
      receive_in_order(numbers_, kCount);
    }
    await("the endpoint closes", [&] { return endpoint_.state() == State::closed; });
  }

  static constexpr Number kSharers = 5;
  static constexpr std::size_t kShareBytes = 6000;

  std::string secret_;
  bool dials_ = false;
  Number counts_asked_ = 0;
  std::array<Number, kSharers> shares_received_{};

  verbline::Runtime runtime_{config_with(secret_)};
  verbline::Registration failures_ = runtime_.on_state_change([](const Endpoint& endpoint, State) {
    if (const auto error = endpoint.error(); error && endpoint.state() == State::failed)
      fail(std::string(to_string(error->errc())) + ": " + error->what());
  });
  verbline::Mailbox<Number> arrivals_ = runtime_.mailbox<Number>("arrivals");
  verbline::Mailbox<std::string> steps_ = runtime_.mailbox<std::string>("steps");
  verbline::Mailbox<Number> numbers_ = runtime_.mailbox<Number>("numbers");
  verbline::Mailbox<std::string> texts_ = runtime_.mailbox<std::string>("texts");
  verbline::Mailbox<Buffer> buffers_ = runtime_.mailbox<Buffer>("buffers");
  verbline::Mailbox<Parcel> parcels_ = runtime_.mailbox<Parcel>("parcels");
  verbline::Mailbox<Parcel> shared_ =
      runtime_.mailbox<Parcel>("shared", {.window_bytes = 64 << 10, .max_bytes = 128 << 10});
  verbline::Registration echo_ =
      runtime_.serve<Parcel, Parcel>("echo", [](auto& request) { request.reply(*request); });
  verbline::Registration refuse_ =
      runtime_.serve<std::string, Number>("refuse", [](auto& request) { request.fail(*request); });
  verbline::Registration count_ = runtime_.serve<Number, Number>(
      "count", [runs = Number{0}](auto& request) mutable { request.reply(++runs); });
  verbline::Mailbox<Item> items_ = runtime_.mailbox<Item>("items");
  verbline::Registration weigh_ =
      runtime_.serve<Item, Number>("weigh", [](auto& request) { request.reply(request->number); });
  verbline::Registration fetch_ =
      runtime_.serve<Number, Item>("fetch", [](auto& request) { request.reply({}); });
  verbline::Registration keep_ = runtime_.serve<Number, Number>(
      "keep", [kept = verbline::Request<Number, Number>()](auto& request) mutable {
        request.sender().template outbox<Item>("items").send({});
        kept = std::move(request);
      });
  Endpoint endpoint_;
  verbline::Outbox<std::string> to_steps_;
};

}  // namespace

int main(int argc, char** argv) {
  const std::string role = argc == 4 ? argv[1] : "";
  if (role != "listen" && role != "dial") fail("usage: compat_peer listen|dial ADDRESS SECRET");
  alarm(kLifetimeSeconds);
  Peer peer(argv[3]);
  run_or_fail([&] { role == "listen" ? peer.listen(argv[2]) : peer.dial(argv[2]); });
}

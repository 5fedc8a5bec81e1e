#include "tests/conformance/ordeals.hpp"

#include <algorithm>
#include <cstring>
#include <deque>

namespace verbline::test {
namespace {

std::size_t parcel_bytes(Number number) {
  if (number % 2003 == 100) return 100 * KiB + number % 1000;  // pulled
  if (number % 499 == 50) return 20 * KiB + number % 1000;     // pushed, across frames
  return number % 67;
}

// Runs traffic(share) until `total` is spent, and breaks the link `breaks` times on the way.
void with_breaks(Pair& pair, Number total, Number breaks, const std::function<void(Number)>& traffic) {
  const std::array<Endpoint, 2> ends{pair.endpoint, pair.accepted()};
  const Number share = total / (2 * breaks + 1);
  for (Number done = 0; done < breaks; ++done) {
    const std::array before{ends[0].stats().recoveries, ends[1].stats().recoveries};
    traffic(share);
    ends[done % 2].replace_link();
    INFO("break ", done, ": the dialler is ", std::string(to_string(ends[0].state())), ", the acceptor ",
         std::string(to_string(ends[1].state())));
    traffic(share);
    REQUIRE(pair.eventually([&] {
      return ends[0].stats().recoveries > before[0] && ends[1].stats().recoveries > before[1] &&
             ends[0].state() == State::connected && ends[1].state() == State::connected;
    }));
  }
  traffic(total - 2 * breaks * share);
}

using Talk = Stream<std::string, std::string>;

// Echoes a stream until it is finished, or floods it. All but the constructor runs on the stream's thread.
class Answerer {
 public:
  static constexpr std::size_t kFloodBytes = 1000;

  Answerer(Talk talk, std::atomic<Number>& flooded) : talk_(std::move(talk)), flooded_(flooded) {
    if (talk_.metadata().empty()) {
      talk_.on_readable([this] { echo(); });
    } else {
      talk_.on_writable([this] { flood(); });
      flood();
    }
  }

 private:
  void echo() {
    Message<std::string> line;
    while ((line = talk_.try_receive())) talk_.send(*line);
    if (Failure(line) == Errc::closed) talk_.finish();
  }
  void flood() {
    while (talk_.try_send(pattern(kFloodBytes)) == SendResult::sent) ++flooded_;
  }

  Talk talk_;
  std::atomic<Number>& flooded_;
};

struct Asker {
  std::string line(Number number) const { return pattern(number % 90, seed + number); }
  void read() {
    Message<std::string> echo;
    while ((echo = talk.try_receive())) echoes.note(echoes.count(), *echo == line(echoes.count()));
    if (Failure(echo) == Errc::closed) finished = true;
  }

  Number seed = 0;
  Number sent = 0;
  Sequence echoes{};
  std::atomic<bool> finished{false};
  Talk talk{};
};

}  // namespace

Feed::Feed(const Endpoint& from, Runtime& to, const std::string& name)
    : handler_(to.on<Parcel>(name,
                             [this](Message<Parcel>& parcel) {
                               const Number number = parcel->number;
                               sequence_.note(number,
                                              has_pattern(parcel->bytes, parcel_bytes(number), number));
                             })),
      outbox_(from.outbox<Parcel>(name)) {}

void Feed::send(Number count) {
  for (Number number = outbox_.sent(), end = number + count; number < end; ++number) {
    outbox_.send({number, pattern(parcel_bytes(number), number)});
  }
}

void Feed::check_all_arrive(World& world) {
  outbox_.flush(world.patience());
  CHECK(outbox_.confirmed() == outbox_.sent());
  CHECK(world.eventually([&] { return arrived() >= outbox_.sent(); }));
  CHECK(arrived() == outbox_.sent());
  CHECK(sequence_.faults() == 0);
}

void stream_through_breaks(Pair& pair, Number messages, Number breaks) {
  Feed out(pair.endpoint, pair.server, "out");
  Feed back(pair.accepted(), pair.client, "back");
  with_breaks(pair, messages / 2, breaks, [&](Number count) {
    out.send(count);
    back.send(count);
  });
  out.check_all_arrive(pair);
  back.check_all_arrive(pair);
  const EndpointStats near = pair.endpoint.stats();
  const EndpointStats far = pair.accepted().stats();
  CHECK(near.messages_sent + far.messages_sent == messages);
  CHECK(near.messages_received + far.messages_received == messages);
}

void call_through_breaks(Pair& pair, Number calls, Number breaks) {
  Sequence runs;
  const auto service = pair.server.serve<Number, Number>("triple", [&](Request<Number, Number>& request) {
    runs.note(*request);
    request.reply(3 * *request);
  });
  const auto caller = pair.endpoint.caller<Number, Number>("triple");
  const auto answers = std::make_shared<Sequence>();  // a failed test leaves calls in flight
  Number started = 0;
  const auto try_one = [&] {
    const auto done = [answers, number = started](Message<Number>& reply) {
      answers->note(number, reply && *reply == 3 * number);
    };
    return caller.try_call(started, 2 * pair.patience(), done) == SendResult::sent;
  };
  with_breaks(pair, calls, breaks, [&](Number count) {
    for (const Number end = started + count; started < end; ++started) {
      if (!try_one()) REQUIRE(pair.eventually(try_one));
    }
  });
  CHECK(pair.eventually([&] { return answers->count() >= calls; }));
  CHECK(answers->count() == calls);
  CHECK(answers->faults() == 0);
  CHECK(runs.count() == calls);
  CHECK(runs.faults() == 0);
}

void converse_through_breaks(Pair& pair, Number streams, Number breaks,
                             const std::function<void()>& at_peak) {
  constexpr Number kLinesEach = 10;
  std::atomic<Number> flooded{0};
  std::deque<Answerer> answerers;
  const auto acceptor = pair.server.accept<std::string, std::string>(
      "talk", [&](Talk talk) { answerers.emplace_back(std::move(talk), flooded); });
  std::vector<Talk> unread;
  std::deque<Asker> askers;
  for (Number index = 0; index < streams; ++index) {
    if (index % 10 == 0) {
      unread.push_back(pair.endpoint.stream<std::string, std::string>("talk", {{"flood", ""}}));
      continue;
    }
    Asker& asker = askers.emplace_back();
    asker.seed = index;
    asker.talk = pair.endpoint.stream<std::string, std::string>("talk");
    asker.talk.on_readable([&asker] { asker.read(); });
  }
  Number turn = 0;
  with_breaks(pair, kLinesEach * askers.size(), breaks, [&](Number count) {
    for (; count != 0; --count) {
      Asker& asker = askers[turn++ % askers.size()];
      asker.talk.send(asker.line(asker.sent++));
    }
  });
  const auto flooded_each = [&] { return flooded * Answerer::kFloodBytes / unread.size(); };
  CHECK(pair.eventually([&] { return flooded_each() > 120 * KiB; }));
  if (at_peak) at_peak();
  for (Asker& asker : askers) asker.talk.finish();
  CHECK(pair.eventually([&] { return std::ranges::all_of(askers, &Asker::finished); }));
  CHECK(std::ranges::all_of(askers, [](const Asker& asker) {
    return asker.echoes.count() == kLinesEach && asker.echoes.faults() == 0;
  }));
  CHECK(flooded_each() < 2 * 68 * KiB);
}

namespace {

constexpr std::size_t kStoredPage = 16 * KiB;

std::span<Number> words_of_page(const Buffer& memory, std::size_t page) {
  return {reinterpret_cast<Number*>(memory.data() + page * kStoredPage), kStoredPage / sizeof(Number)};
}

// Reads every page whose number is `first` and some multiple of `step`.
struct StoreClient {
  StoreClient(World& world, const std::string& address, Number first, Number step, Number pages)
      : runtime(world.runtime("client")), endpoint(runtime.connect(address)) {
    for (Number page = first; page < pages; page += step)
      extents.push_back({extents.size() * kStoredPage, page * kStoredPage, kStoredPage});
    memory = runtime.allocate(extents.size() * kStoredPage);
  }

  bool has_its_pages(const std::string& filler) const {
    return std::ranges::all_of(extents, [&](const Extent& extent) {
      const std::size_t page = extent.local / kStoredPage;
      const std::span<const Number> words = words_of_page(memory, page);
      return words.front() == extent.remote && words.back() == extent.remote &&
             chars(memory).substr(extent.local + sizeof(Number), filler.size()) == filler;
    });
  }

  Runtime runtime;
  Endpoint endpoint;
  std::vector<Extent> extents;
  Buffer memory;
  Transfer transfer;
};

}  // namespace

void read_one_share(World& world, Number clients, std::size_t share_bytes) {
  Runtime owner = world.runtime("owner", {[](Config& config) { config.threads = 2; }});
  const Listener listener = owner.listen(world.fresh_address());
  const Buffer arena = owner.allocate_uninitialised(share_bytes);
  const std::string filler = pattern(kStoredPage - 2 * sizeof(Number));
  for (std::size_t page = 0; page < share_bytes / kStoredPage; ++page) {
    const std::span<Number> words = words_of_page(arena, page);
    words.front() = words.back() = page * kStoredPage;
    std::memcpy(&words[1], filler.data(), filler.size());
  }
  Share share = owner.share(arena, Permit::read);

  std::deque<StoreClient> all;
  for (Number index = 0; index < clients; ++index)
    all.emplace_back(world, listener.address(), index, clients, share_bytes / kStoredPage);
  const auto begin_reads = [&] {
    for (StoreClient& client : all) {
      client.endpoint.wait_connected(world.patience());
      client.transfer = client.endpoint.read(client.memory, share.remote(), client.extents);
      client.endpoint.replace_link();
    }
  };

  begin_reads();
  for (StoreClient& client : all) {
    client.transfer.wait(world.patience());
    REQUIRE(client.has_its_pages(filler));
    REQUIRE(world.eventually([&] { return client.endpoint.stats().recoveries != 0; }));
    std::memset(client.memory.data(), 0, client.memory.size());
  }

  begin_reads();
  const auto is_still = std::make_shared<std::atomic<bool>>();
  share.revoke([is_still] { *is_still = true; });
  REQUIRE(world.eventually([&] { return is_still->load(); }));
  std::memset(arena.data(), 0xff, arena.size());
  for (StoreClient& client : all) {
    const Failure failure = thrown([&] { client.transfer.wait(world.patience()); });
    REQUIRE((failure.error ? failure == Errc::revoked : client.has_its_pages(filler)));
    CHECK_FAILS(Errc::revoked,
                client.endpoint.read(client.memory, share.remote(), client.extents).wait(world.patience()));
  }
}

}  // namespace verbline::test

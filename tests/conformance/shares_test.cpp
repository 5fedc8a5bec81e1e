// What a cache store needs of paged transfers: one Share for all peers, limits, and fair turns.
#include "tests/conformance/ordeals.hpp"
#include "tests/conformance/tampering.hpp"

namespace verbline::test {
namespace {

constexpr std::array kOnePage{Extent{0, 0, 4 * KiB}};

struct ArenaOwner : Pair {
  explicit ArenaOwner(const Setup& for_server = {}, const Setup& for_client = {})
      : Pair(for_server, for_client) {}

  Failure end_of(const Transfer& transfer) const {
    return thrown([&] { transfer.wait(patience()); });
  }
  bool nothing_has_moved() const {
    return has_pattern(chars(arena), arena.size(), 1) && has_pattern(chars(local), local.size(), 2);
  }

  Buffer arena = patterned_buffer(server, 64 * KiB, 1);
  Buffer local = patterned_buffer(client, 64 * KiB, 2);
};

TEST_CASE("clients read one Share of the runtime through broken links and a revoke") {
  World world;
  read_one_share(world, 4, 2 * MiB);
}

TEST_CASE_FIXTURE(ArenaOwner, "a Share of the runtime keeps to its permit, and works at no other runtime") {
  const Share share = server.share(arena, Permit::read);
  CHECK(end_of(endpoint.write(local, share.remote(), kOnePage)) == Errc::refused);
  CHECK(end_of(accepted().read(arena, share.remote(), kOnePage)) == Errc::refused);
  CHECK(nothing_has_moved());
  CHECK_FAILS(Errc::bad_config, server.share(arena, static_cast<Permit>(7)));

  const Share writable = server.share(arena, Permit::write);
  endpoint.write(local, writable.remote(), kOnePage).wait(patience());
  const Buffer copy = client.allocate(4 * KiB);
  endpoint.read(copy, share.remote(), kOnePage).wait(patience());
  CHECK((chars(copy) == chars(local).substr(0, 4 * KiB)));
}

TEST_CASE_FIXTURE(ArenaOwner, "admit is asked for each transfer, and one that it refuses moves no byte") {
  enum class Answer : std::uint8_t { no, exception, yes };
  std::atomic<Answer> answer{};
  Collected<std::string> asked;
  const Share share =
      server.share(arena, Permit::read_write, [&, move_only = std::make_unique<int>()](const Endpoint& peer) {
        asked.add(peer.peer_name());
        if (answer == Answer::exception) throw std::runtime_error("undecided");
        return answer == Answer::yes;
      });

  for (const Answer each : {Answer::no, Answer::exception}) {
    answer = each;
    CHECK(end_of(endpoint.read(local, share.remote(), kOnePage)) == Errc::refused);
    CHECK(end_of(endpoint.write(local, share.remote(), kOnePage)) == Errc::refused);
    CHECK(end_of(endpoint.read(local, share.remote(), {})) == Errc::refused);
  }
  CHECK(nothing_has_moved());
  CHECK(asked.take() == std::vector<std::string>(6, "client"));

  answer = Answer::yes;
  for (int round = 0; round < 4; ++round) endpoint.read(local, share.remote(), kOnePage).wait(patience());
  CHECK((chars(local).substr(0, 4 * KiB) == chars(arena).substr(0, 4 * KiB)));
  endpoint.write(local, share.remote(), kOnePage).wait(patience());
  CHECK(asked.take().size() >= 5);

  answer = Answer::no;  // earlier reads must have left the peer no way round it
  CHECK(end_of(endpoint.read(local, share.remote(), kOnePage)) == Errc::refused);
}

TEST_CASE_FIXTURE(ArenaOwner,
                  "a transfer whose time is up, or that is stopped, before it begins moves no byte") {
  const Share share = server.share(arena, Permit::read_write);
  std::stop_source stopped;
  stopped.request_stop();
  CHECK(end_of(endpoint.read(local, share.remote(), kOnePage, {.timeout = 0s})) == Errc::timed_out);
  CHECK(end_of(endpoint.write(local, share.remote(), kOnePage, {.timeout = -1s})) == Errc::timed_out);
  CHECK(end_of(endpoint.read(local, share.remote(), kOnePage, {.stop = stopped.get_token()})) ==
        Errc::cancelled);
  CHECK(end_of(endpoint.write(local, share.remote(), kOnePage, {.stop = stopped.get_token()})) ==
        Errc::cancelled);
  CHECK(nothing_has_moved());

  std::stop_source late;
  const Transfer transfer = endpoint.read(local, share.remote(), kOnePage, {patience(), late.get_token()});
  transfer.wait(patience());
  late.request_stop();
  CHECK_FALSE(end_of(transfer).error);
}

TEST_CASE("a deadline and a stop token each end a read from a silent peer") {
  const auto tampering = std::make_shared<Tampering>();
  ArenaOwner store({.tampering = tampering});
  const Share share = store.server.share(store.arena, Permit::read);
  store.check_alive();
  tampering->lose_frames = true;

  std::stop_source source;
  const Transfer stopped =
      store.endpoint.read(store.local, share.remote(), kOnePage, {.stop = source.get_token()});
  const Transfer timed =
      store.endpoint.read(store.local, share.remote(), kOnePage, {.timeout = store.moment()});
  const Failure failure = store.end_of(timed);
  CHECK(failure == Errc::timed_out);
  CHECK(failure.mentions("TransferOptions::timeout"));
  CHECK(timed.done());
  CHECK_FALSE(stopped.done());
  source.request_stop();
  CHECK(store.end_of(stopped) == Errc::cancelled);

  tampering->lose_frames = false;
  store.endpoint.replace_link();
  store.check_alive();
}

TEST_CASE_FIXTURE(Pair, "a page passes more large transfers than can be open at once") {
  constexpr std::size_t kLarge = 2 * MiB;
  constexpr std::array kWhole{Extent{0, 0, kLarge}};
  const Buffer ours = client.allocate(kLarge + 4 * KiB);
  const Share share = server.share(server.allocate(kLarge + 4 * KiB), Permit::read_write);
  for (const bool writes : {false, true}) {
    const auto begin = [&](std::span<const Extent> extents) {
      return writes ? endpoint.write(ours, share.remote(), extents)
                    : endpoint.read(ours, share.remote(), extents);
    };
    begin(kWhole).wait(patience());  // pins both sides

    // All begin on the progress thread, so that none has a head start.
    Collected<Transfer> large;
    std::atomic<std::ptrdiff_t> passed_by{-1};
    client.post(0, [&] {
      for (int count = 0; count < 300; ++count) large.add(begin(kWhole));
      begin(std::array{Extent{kLarge, kLarge, 4 * KiB}}).on_done([&](const std::optional<Error>& error) {
        const std::vector<Transfer> all = large.items();
        const std::ptrdiff_t done = error ? 300 : std::ranges::count_if(all, &Transfer::done);
        for (const Transfer& each : all) each.cancel();
        passed_by = done;
      });
    });
    REQUIRE(eventually([&] { return passed_by >= 0; }));
    CHECK(passed_by < 100);
    REQUIRE(eventually([&] { return std::ranges::all_of(large.items(), &Transfer::done); }));
  }
}

}  // namespace
}  // namespace verbline::test

// Paged transfers: share, read and write.
#include "tests/conformance/tampering.hpp"
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

// Each local page belongs with a remote one far from its neighbours'.
std::vector<Extent> scattered(std::size_t pages, std::size_t page_bytes) {
  std::vector<Extent> extents;
  for (std::size_t page = 0; page < pages; ++page)
    extents.push_back({page * page_bytes, page * 7919 % pages * page_bytes, page_bytes});
  return extents;
}

bool pages_agree(const Buffer& local, const Buffer& remote, std::span<const Extent> extents) {
  return std::ranges::all_of(extents, [&](const Extent& extent) {
    return chars(local).substr(extent.local, extent.size) == chars(remote).substr(extent.remote, extent.size);
  });
}

Buffer own_memory(Runtime& runtime, std::size_t size, Number seed, MemoryOptions options = {}) {
  const auto bytes = std::make_shared<std::string>(pattern(size, seed));
  return runtime.register_memory(
      std::as_writable_bytes(std::span(*bytes)), [bytes] {}, options);
}

// The server's memory, shared with the client.
struct Sharing : Pair {
  explicit Sharing(std::size_t size, const Setup& for_server = {}, const Setup& for_client = {})
      : Pair(for_server, for_client),
        theirs(patterned_buffer(server, size, 1)),
        ours(patterned_buffer(client, size, 2)),
        share(accepted().share(theirs, Permit::read_write)) {}

  Transfer begin(bool writes, const RemoteMemory& remote, std::span<const Extent> extents) const {
    return writes ? endpoint.write(ours, remote, extents) : endpoint.read(ours, remote, extents);
  }
  Failure outcome(const Transfer& transfer) const {
    return thrown([&] { transfer.wait(patience()); });
  }
  // TSan sees no order through a ring that is mapped twice, so this meets the server's thread first.
  bool agree(std::span<const Extent> extents) {
    const auto met = std::make_shared<std::atomic<bool>>();
    server.post(0, [met] { *met = true; });
    return eventually([&] { return met->load(); }) && pages_agree(ours, theirs, extents);
  }
  bool untouched() const {
    return has_pattern(chars(theirs), theirs.size(), 1) && has_pattern(chars(ours), ours.size(), 2);
  }

  Buffer theirs;
  Buffer ours;
  Share share;
};

constexpr std::array kFirstPage{Extent{0, 0, 4 * KiB}};

TEST_CASE(
    "extents that land on the same bytes fail their transfer, and those that only share a source do not") {
  Sharing pair(MiB);
  const std::vector<std::vector<Extent>> overlapping{{{0, 0, 4096}, {8192, 0, 4096}},
                                                     {{0, 8192, 4096}, {4096, 0, 8192 + 4096}},
                                                     {{0, 500'001, 7}, {100, 3, 5}, {200, 500'007, 9}},
                                                     {{0, 0, 4096}, {4096, 4096, 4096}, {0, 4095, 1}}};
  for (std::vector<Extent> extents : overlapping) {
    CHECK(pair.outcome(pair.begin(true, pair.share.remote(), extents)) == Errc::bad_config);
    for (Extent& extent : extents) std::swap(extent.local, extent.remote);
    CHECK(pair.outcome(pair.begin(false, pair.share.remote(), extents)) == Errc::bad_config);
  }
  CHECK(pair.untouched());
  const std::array<Extent, 4> one_source{{{0, 500'001, 7}, {0, 3, 5}, {0, 500'008, 9}, {0, 4, 0}}};
  CHECK(!pair.outcome(pair.begin(true, pair.share.remote(), one_source)).error);
  CHECK(pair.agree(one_source));
}

TEST_CASE("a write ends as cancelled only once its destination has confirmed that") {
  const Setup stalls{[](Config& config) { config.threads = 0; }};
  Duration link_timeout{};
  bool answers = false;
  SUBCASE("it answers late") { answers = true; }
  SUBCASE("it stays silent") { link_timeout = 1s; }
  Pair pair(stalls, {[&](Config& config) {
              config.link_timeout = answers ? Duration(config.link_timeout) : link_timeout;
            }});
  REQUIRE(pair.eventually([&] { return !pair.server_states.endpoints().empty(); }, &pair.server));
  REQUIRE(pair.eventually([&] { return pair.endpoint.state() == State::connected; }, &pair.server));
  const Share share = pair.accepted().share(pair.server.allocate(MiB), Permit::write);
  const double frames = metric(pair.client, "verbline_frames_sent_total");
  const Transfer transfer =
      pair.endpoint.write(patterned_buffer(pair.client, MiB), share.remote(), scattered(64, 16 * KiB));
  pair.sleep(pair.moment());
  REQUIRE(pair.eventually([&] { return metric(pair.client, "verbline_frames_sent_total") > frames; }));
  transfer.cancel();
  if (answers) CHECK_FAILS(Errc::timed_out, transfer.wait(pair.moment()));
  REQUIRE(pair.eventually([&] { return transfer.done(); }, answers ? &pair.server : nullptr));
  const Failure failure = thrown([&] { transfer.wait(); });
  CHECK(failure == (answers ? Errc::cancelled : Errc::unreachable));
  CHECK(failure.mentions("has not confirmed") == !answers);
}

TEST_CASE(
    "scattered pages are read and written, from the pool or the application's memory, and nothing else is") {
  Sharing pair(MiB);
  for (unsigned variant = 0; variant < 12; ++variant) {
    CAPTURE(variant);
    const bool writes = variant % 2 != 0;
    const std::size_t page_bytes = variant / 2 % 2 == 0 ? 16 * KiB : 1000;
    const auto memory = [&](Runtime& runtime, Number seed) {
      return variant < 4 ? patterned_buffer(runtime, MiB, seed)
                         : own_memory(runtime, MiB, seed, {.pin = variant >= 8});
    };
    pair.theirs = memory(pair.server, 1).slice(64, MiB - 64);
    pair.ours = memory(pair.client, 2).slice(64, MiB - 64);
    pair.share = pair.accepted().share(pair.theirs, writes ? Permit::write : Permit::read);
    CHECK(pair.share.remote().size() == MiB - 64);
    std::vector<Extent> extents = scattered(MiB / page_bytes - 1, page_bytes);
    const Extent left_out = extents.back();
    extents.back().size = 0;
    pair.begin(writes, pair.share.remote(), extents).wait(pair.patience());
    CHECK(pair.agree(extents));
    CHECK(chars(pair.ours).substr(left_out.local, page_bytes) ==
          pattern(MiB, 2).substr(64 + left_out.local, page_bytes));
    CHECK(chars(pair.theirs).substr(left_out.remote, page_bytes) ==
          pattern(MiB, 1).substr(64 + left_out.remote, page_bytes));
    if (variant == 3 && pair.properties().reads)
      CHECK(metric(pair.client, "verbline_transfer_bytes_total{via=\"frames\"}") == 0);
  }
  CHECK(metric(pair.client, "verbline_transfers_total{outcome=\"succeeded\"}") == 12);
}

TEST_CASE("a RemoteMemory travels inside a message, and a transfer can begin in a handler") {
  Sharing pair(64 * KiB);
  Collected<Failure> outcomes;
  const auto handler = pair.client.on<std::vector<RemoteMemory>>("offers", [&](auto& offer) {
    const Transfer transfer = offer.sender().read(pair.ours, offer->front(), kFirstPage);
    transfer.on_done([&](const std::optional<Error>& error) { outcomes.add(error); });
    outcomes.add(thrown([&] { transfer.wait(); }));
  });
  pair.accepted().outbox<std::vector<RemoteMemory>>("offers").send({pair.share.remote()});
  REQUIRE(pair.eventually([&] { return outcomes.size() == 2; }));
  CHECK(outcomes.items()[0] == Errc::would_deadlock);
  CHECK_FALSE(outcomes.items()[1].error);
  CHECK(pages_agree(pair.ours, pair.theirs, kFirstPage));
}

TEST_CASE("one transfer takes a million extents and no more, and thousands may wait at once") {
  const std::size_t pages = World().thinned(1 << 20);
  Sharing pair(2 * pages);
  const std::vector<Extent> extents = scattered(pages, 2);
  pair.begin(true, pair.share.remote(), extents).wait(4 * pair.patience());
  CHECK(pair.agree(extents));
  const Failure failure =
      pair.outcome(pair.begin(false, pair.share.remote(), std::vector<Extent>((1 << 20) + 1)));
  CHECK(failure == Errc::bad_config);
  CHECK(failure.mentions("1048576"));

  std::vector<Transfer> transfers;
  for (std::size_t index = 0; index < 1000; ++index)
    transfers.push_back(pair.begin(index % 2 != 0, pair.share.remote(),
                                   std::span(extents).subspan(index, index % 3 == 0 ? 0 : 1)));
  for (const Transfer& transfer : transfers) transfer.wait(pair.patience());
}

TEST_CASE(
    "a transfer that is out of range, or lacks a permit or a true name, fails alone and touches nothing") {
  Sharing pair(64 * KiB);
  const Share read_only = pair.accepted().share(pair.theirs, Permit::read);
  const Share write_only = pair.accepted().share(pair.theirs, Permit::write);
  const RemoteMemory stale = pair.accepted().share(pair.theirs, Permit::read_write).remote();
  const Endpoint other = pair.client.connect(pair.address);
  for (const bool writes : {false, true}) {
    for (const Extent& bad : {Extent{64 * KiB, 0, 1}, Extent{0, 1, 64 * KiB}, Extent{UINT64_MAX, 0, 2},
                              Extent{1, 1, UINT64_MAX}}) {
      const Failure failure =
          pair.outcome(pair.begin(writes, pair.share.remote(), std::array{kFirstPage[0], bad}));
      CHECK(failure == Errc::bad_config);
      CHECK(failure.mentions("extent 1"));
    }
    CHECK(pair.outcome(pair.begin(writes, (writes ? read_only : write_only).remote(), kFirstPage)) ==
          Errc::refused);
    CHECK(pair.outcome(pair.begin(writes, stale, kFirstPage)) == Errc::revoked);
    CHECK(pair.outcome(pair.begin(writes, {}, {})) == Errc::refused);
    for (std::size_t at = 0; at < sizeof(RemoteMemory); ++at) {
      auto bytes = std::bit_cast<std::array<std::byte, sizeof(RemoteMemory)>>(pair.share.remote());
      bytes[at] ^= std::byte{2};
      CHECK(pair.outcome(pair.begin(writes, std::bit_cast<RemoteMemory>(bytes), kFirstPage)).error);
    }
  }
  CHECK(pair.outcome(other.write(pair.ours, pair.share.remote(), kFirstPage)) == Errc::refused);
  CHECK(pair.outcome(pair.accepted().read(pair.theirs, pair.share.remote(), kFirstPage)) == Errc::refused);
  CHECK(pair.untouched());
  CHECK(pair.endpoint.stats().recoveries == 0);
  pair.begin(false, pair.share.remote(), kFirstPage).wait(pair.patience());
}

TEST_CASE("a Share that is read again and again gives the right bytes, and none once it is revoked") {
  Sharing pair(64 * KiB);
  for (int round = 0; round < 12; ++round) {
    if (round == 6) pair.endpoint.replace_link();
    const std::array page{Extent{0, static_cast<std::size_t>(round) * 4 * KiB, 4 * KiB}};
    pair.begin(false, pair.share.remote(), page).wait(pair.patience());
    CHECK(pair.agree(page));
  }
  std::atomic<bool> given_back{false};
  const RemoteMemory remote = pair.share.remote();
  pair.share.revoke([&] { given_back = true; });
  REQUIRE(pair.eventually([&] { return given_back.load(); }));
  for (int round = 0; round < 3; ++round)
    CHECK(pair.outcome(pair.begin(false, remote, kFirstPage)) == Errc::revoked);
  CHECK(pair.endpoint.stats().recoveries == 1);
}

TEST_CASE("short reads of a known Share go on beside cancels, new Buffers, a new link and a close") {
  constexpr std::size_t kPages = 16;
  Sharing pair(kPages * 4 * KiB);
  const std::vector<Extent> pages = scattered(kPages, 4 * KiB);
  for (Number round = 0; round < 6; ++round) {
    pair.ours = round == 3 ? own_memory(pair.client, kPages * 4 * KiB, 10)
                           : patterned_buffer(pair.client, kPages * 4 * KiB, 10 + round);
    std::vector<Transfer> reads;
    for (const Extent& page : pages) reads.push_back(pair.begin(false, pair.share.remote(), {&page, 1}));
    for (std::size_t page = 0; page < kPages; page += 4) reads[page].cancel();
    if (round == 2) pair.endpoint.replace_link();
    if (round == 5) pair.endpoint.close(pair.patience());
    for (std::size_t page = 0; page < kPages; ++page) {
      const Failure outcome = pair.outcome(reads[page]);
      if (page % 4 == 0 && outcome == Errc::cancelled) continue;
      CHECK_FALSE(outcome.error);
      CHECK(pages_agree(pair.ours, pair.theirs, {&pages[page], 1}));
    }
  }
  CHECK(pair.reaches(pair.endpoint, State::closed));
}

TEST_CASE("more Shares than one endpoint keeps keys for can each be read again and again") {
  Sharing pair(MiB);
  std::vector<Share> shares;
  for (std::size_t index = 0; index < 300; ++index) {
    const Share& share = shares.emplace_back(pair.accepted().share(pair.theirs, Permit::read));
    const std::array page{Extent{index * KiB, index * KiB, KiB}};
    for (int round = 0; round < 3; ++round) pair.begin(false, share.remote(), page).wait(pair.patience());
  }
  CHECK(pair.agree(std::array{Extent{0, 0, shares.size() * KiB}}));
}

TEST_CASE("extents of one byte arrive without a recovery, whatever their values") {
  constexpr std::size_t kExtents = 2000;
  Sharing pair(kExtents);
  const std::vector<Extent> extents = scattered(kExtents, 1);
  pair.begin(false, pair.share.remote(), extents).wait(pair.patience());
  CHECK(pair.agree(extents));
  CHECK(pair.endpoint.stats().recoveries == 0);
}

TEST_CASE("transfers go on through broken links") {
  Sharing pair(2 * MiB);
  const std::vector<Extent> extents = scattered(512, 4 * KiB);
  for (Number round = 0; round < 6; ++round) {
    pair.ours = patterned_buffer(pair.client, 2 * MiB, 10 + round);
    const Transfer transfer = pair.begin(round % 2 != 0, pair.share.remote(), extents);
    pair.sleep(round * 100us);
    (round < 3 ? pair.endpoint : pair.accepted()).replace_link();
    transfer.wait(pair.patience());
    CHECK(pair.agree(extents));
  }
}

TEST_CASE("against a deaf peer, a wait times out, and cancel and revoke give the memory back") {
  const auto deafness = std::make_shared<Tampering>();
  const Tweak brisk = [timeout = World().a_while() / 2](Config& config) { config.link_timeout = timeout; };
  Sharing pair(MiB, {brisk}, {brisk, deafness});
  deafness->lose_frames = true;
  const Transfer read = pair.begin(false, pair.share.remote(), kFirstPage);
  const Transfer written = pair.begin(true, pair.share.remote(), kFirstPage);
  CHECK_FAILS(Errc::timed_out, read.wait(pair.moment()));
  CHECK_FALSE(read.done());
  written.cancel();
  CHECK(pair.outcome(written) == Errc::unreachable);
  std::atomic<int> given_back{0};
  pair.theirs = {};
  for (int calls = 0; calls < 2; ++calls) pair.share.revoke([&] { ++given_back; });
  CHECK(pair.eventually([&] { return given_back == 2; }));
  CHECK(metric(pair.server, "verbline_pool_used_bytes{use=\"buffers\"}") == 0);
  deafness->lose_frames = false;
  CHECK(pair.outcome(read) == Errc::revoked);
  // The page may have been on its way before the revoke.
  CHECK((chars(pair.ours).substr(kFirstPage[0].size) == pattern(MiB, 2).substr(kFirstPage[0].size)));
}

TEST_CASE("a transfer that a close cuts short does not look as if it were still running") {
  const auto deafness = std::make_shared<Tampering>();
  Sharing pair(MiB, {}, {{}, deafness});
  deafness->lose_frames = true;
  const Transfer cut = pair.begin(false, pair.share.remote(), kFirstPage);
  pair.endpoint.close(0s);
  CHECK(pair.outcome(cut) == Errc::closed);
  REQUIRE(pair.reaches(pair.endpoint, State::failed));
  CHECK(Failure{pair.endpoint.error()}.mentions("not all transfers had finished"));
  CHECK(pair.outcome(pair.begin(false, pair.share.remote(), kFirstPage)) == Errc::closed);
}

TEST_CASE("a close lets transfers finish and refuses new ones, and their handles outlive the runtime") {
  Sharing pair(MiB);
  const std::vector<Extent> extents = scattered(64, 16 * KiB);
  const Transfer transfer = pair.begin(true, pair.share.remote(), extents);
  pair.endpoint.close(pair.patience());
  CHECK(pair.outcome(pair.begin(false, pair.share.remote(), extents)) == Errc::closed);
  CHECK(pair.reaches(pair.endpoint, State::closed));
  CHECK(transfer.done());
  CHECK(pair.agree(extents));
  pair.client.shutdown();
  pair.server.shutdown();
  int calls = 0;
  transfer.cancel();
  transfer.on_done([&](const std::optional<Error>& error) { calls += error ? 0 : 1; });
  pair.share.revoke([&] { ++calls; });
  Transfer().on_done([&](const std::optional<Error>& error) { calls += error ? 1 : 0; });
  Share().revoke([&] { ++calls; });
  CHECK(calls == 4);
}

TEST_CASE("memory without CPU access moves by RDMA transfers alone") {
  const Setup one_sided{[](Config& config) { config.encryption = Encryption::messages; }};
  Sharing pair(64 * KiB, one_sided, one_sided);
  const Buffer device = own_memory(pair.client, 64 * KiB, 3, {.cpu_access = false});
  const Share of_device = pair.endpoint.share(device, Permit::read_write);
  const bool rdma = pair.properties().scheme == "rdma" && pair.properties().reads;
  for (const auto& begin : std::initializer_list<std::function<Transfer()>>{
           [&] { return pair.endpoint.write(device, pair.share.remote(), kFirstPage); },
           [&] { return pair.endpoint.read(device, pair.share.remote(), kFirstPage); },
           [&] { return pair.accepted().write(pair.theirs, of_device.remote(), kFirstPage); },
           [&] { return pair.accepted().read(pair.theirs, of_device.remote(), kFirstPage); }}) {
    const Failure failure = pair.outcome(begin());
    CHECK((rdma ? !failure.error : failure == Errc::unsupported));
  }
  CHECK(pages_agree(device, pair.theirs, kFirstPage) == rdma);
  auto mailbox = pair.server.mailbox<Buffer>("pages");
  auto outbox = pair.endpoint.outbox<Buffer>("pages");
  for (const std::size_t size : {KiB, 64 * KiB})
    CHECK_FAILS(Errc::unsupported, outbox.send(device.slice(0, size)));
  CHECK(outbox.sent() == 0);
  CHECK_FAILS(Errc::bad_config, own_memory(pair.client, KiB, 0, {.dmabuf_fd = 1 << 30}));
}

}  // namespace
}  // namespace verbline::test

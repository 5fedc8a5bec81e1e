// Messages on shared memory that the receiver reads, or copies, from the sender's own slab.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <fstream>

#include "base/platform.hpp"
#include "base/process/memory_file.hpp"
#include "runtime/pool/buffer_pool.hpp"
#include "runtime/pool/storage.hpp"
#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t kSlabbed = 100 * KiB;

double arrived_by(const Runtime& receiver, const std::string& via) {
  return metric(receiver, "verbline_large_transfers_total{via=\"" + via + "\"}");
}

bool is_borrowed_slab(const std::string& mapping) {
  return mapping.find(" r--s ") != std::string::npos && mapping.find("memfd:verbline") != std::string::npos;
}

std::size_t borrowed_slabs() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += is_borrowed_slab(line);
  return count;
}

struct SlabPair : Pair {
  explicit SlabPair(const Setup& for_server = {}, const Setup& for_client = {})
      : Pair(for_server, for_client, make_host_fixture("shm")) {}

  void check_arrives(const Buffer& buffer) {
    outbox.send(buffer);
    CHECK((chars(*mailbox.receive(patience())) == chars(buffer)));
    outbox.flush(patience());
  }

  Mailbox<Buffer> mailbox = server.mailbox<Buffer>("buffers");
  Outbox<Buffer> outbox = endpoint.outbox<Buffer>("buffers");
};

class LoweredLimit : detail::Immovable {
 public:
  LoweredLimit(decltype(RLIMIT_FSIZE) resource, rlim_t value) : resource_(resource) {
    REQUIRE(getrlimit(resource, &before_) == 0);
    const rlimit lowered{value, before_.rlim_max};
    REQUIRE(setrlimit(resource, &lowered) == 0);
  }
  ~LoweredLimit() { setrlimit(resource_, &before_); }

 private:
  decltype(RLIMIT_FSIZE) resource_;
  rlimit before_{};
};

// Sends messages of 16 KiB, and notes where each was written.
struct InPlace : SlabPair {
  using SlabPair::SlabPair;

  void send(Number seed) {
    views.send_in_place(16 * KiB, [&](std::span<std::byte> room) {
      std::memcpy(room.data(), pattern(room.size(), seed).data(), room.size());
      written = room.data();
    });
  }
  // Whether a handler's view is the very memory that was filled, so that a change to one shows in the other.
  // The ring orders this after the sender's copy, which TSan cannot see, as each side maps the ring itself.
  [[gnu::no_sanitize_thread]] bool is_what_was_written(std::string_view view) const {
    auto* first = reinterpret_cast<unsigned char*>(written.load());
    *first ^= 1U;
    const char changed = *static_cast<const volatile char*>(view.data());
    *first ^= 1U;
    return changed != *static_cast<const volatile char*>(view.data());
  }

  std::atomic<std::byte*> written{nullptr};
  Outbox<std::string_view> views = endpoint.outbox<std::string_view>("views");
};

TEST_CASE_FIXTURE(InPlace,
                  "a handler views a message of 16 KiB where it was written, and its slab is given back") {
  std::atomic<bool> in_place{false};
  const auto handler =
      server.on<std::string_view>("views", [&](auto& view) { in_place = is_what_was_written(*view); });
  // The first ones are copied, until the peer has mapped the slab.
  CHECK(eventually([&] {
    send(0);
    views.flush(patience());
    return in_place.load();
  }));
  CHECK(borrowed_slabs() == 1);
  CHECK(eventually([] { return borrowed_slabs() == 0; }));
}

TEST_CASE_FIXTURE(
    InPlace,
    "a view of the sender's memory stays as it is while its handler replies and links are replaced") {
  Sequence sequence;
  Outbox<Number> back = accepted().outbox<Number>("back");
  const auto acks = client.on<Number>("back", [](auto&) {});
  const auto handler = server.on<std::string_view>("views", [&](auto& view) {
    const Number number = sequence.count();
    back.send(number);
    if (number % 100 == 50) {
      endpoint.replace_link();
      std::this_thread::sleep_for(5ms);
    }
    sequence.note(number, has_pattern(*view, 16 * KiB, number));
  });
  for (Number number = 0; number < 1000; ++number) send(number);
  views.flush(patience());
  CHECK(sequence.count() == 1000);
  CHECK(sequence.faults() == 0);
}

TEST_CASE("long messages get the alignment of their source, and arrive whole up to the peer's limit") {
  constexpr std::size_t kLimit = 20 * KiB;
  constexpr Number kMessages = 1'000;
  const auto size_of = [](Number number) {
    return number % 3 == 0 ? kLimit : 8 * KiB + number * 11 % (12 * KiB);
  };
  const auto place_in_line = [](const char* bytes) { return reinterpret_cast<std::uintptr_t>(bytes) % 64; };
  SlabPair pair({[](Config& config) { config.max_message_bytes = kLimit; }});
  Sequence sequence;
  Number aligned = 0;
  const auto check = [&](Message<std::string_view>& view) {
    const Number number = sequence.count();
    aligned += place_in_line(view->data()) == number % 64;
    sequence.note(number, has_pattern(*view, size_of(number), number));
  };
  const auto handler = pair.server.on<std::string_view>("handled", check);
  auto queued = pair.server.mailbox<std::string_view>("queued");
  auto to_handler = pair.endpoint.outbox<std::string_view>("handled");
  auto to_queue = pair.endpoint.outbox<std::string_view>("queued");
  std::string memory(kLimit + 64, ' ');
  for (Number number = 0; number < kMessages; ++number) {
    const std::size_t offset = (number - place_in_line(memory.data())) % 64;
    const std::string_view source(&memory[offset], size_of(number));
    memory.replace(offset, source.size(), pattern(source.size(), number));
    to_handler.send(source);
    to_queue.send(source);
    if (number % 400 == 399) pair.endpoint.replace_link();
    REQUIRE(has_pattern(*queued.receive(pair.patience()), source.size(), number));
  }
  to_handler.flush(pair.patience());
  CHECK(sequence.count() == kMessages);
  CHECK(sequence.faults() == 0);
  CHECK(aligned > kMessages / 2);  // all but the first ones, and those that were replayed
}

TEST_CASE("a pooled Buffer is read from its slab, and the application's own memory travels in frames") {
  std::string memory = pattern(kSlabbed);
  SlabPair pair;
  pair.check_arrives(patterned_buffer(pair.client, 2 * kSlabbed).slice(7, kSlabbed));
  CHECK(arrived_by(pair.server, "read") == 1);
  pair.check_arrives(pair.client.register_memory(std::as_writable_bytes(std::span(memory)), [] {}));
  CHECK(arrived_by(pair.server, "chunks") == 1);
}

TEST_CASE("with remote_read off on either side, no slab is lent") {
  const Setup no_reads{[](Config& config) { config.remote_read = false; }};
  for (const bool on_server : {true, false}) {
    SlabPair pair(on_server ? no_reads : Setup{}, on_server ? Setup{} : no_reads);
    pair.check_arrives(patterned_buffer(pair.client, kSlabbed));
    CHECK(borrowed_slabs() == 0);
  }
}

TEST_CASE("a peer unmaps a slab that its owner has freed, and a later one may take its place") {
  SlabPair pair;
  pair.check_arrives(patterned_buffer(pair.client, kSlabbed, 1));
  CHECK(borrowed_slabs() == 1);
  CHECK(pair.eventually([] { return borrowed_slabs() == 0; }));
  pair.check_arrives(patterned_buffer(pair.client, kSlabbed, 2));
  CHECK(arrived_by(pair.server, "read") == 2);
}

TEST_CASE("slabs take at most a sixteenth of the descriptors, and further ones travel in frames") {
  const LoweredLimit files(RLIMIT_NOFILE, 128);
  SlabPair pair;
  std::vector<Buffer> buffers;
  while (buffers.size() < 10)
    pair.check_arrives(buffers.emplace_back(patterned_buffer(pair.client, 2 * MiB)));
  CHECK(arrived_by(pair.server, "read") == 8);
  CHECK(arrived_by(pair.server, "chunks") == 2);
}

TEST_CASE("a slab beyond RLIMIT_FSIZE raises no signal") {
  SlabPair pair;
  pair.accepted();
  Buffer buffer;
  {
    const LoweredLimit file_size(RLIMIT_FSIZE, 1 * MiB);
    buffer = patterned_buffer(pair.client, 2 * MiB);
  }
  pair.check_arrives(buffer);
  CHECK(arrived_by(pair.server, "chunks") == 1);
}

TEST_CASE("whoever has a slab's file cannot change the slab, even by opening it anew") {
  const auto budget = std::make_shared<detail::Budget>(64 * MiB);
  budget->files_left = 1;
  const Buffer buffer = std::make_shared<detail::BufferPool>(budget)->allocate_or_use_heap(kSlabbed);
  const auto file = detail::Storage::range_of(buffer)->file();
  REQUIRE(file);
  const detail::Descriptor again(
      open(("/proc/self/fd/" + std::to_string(file->get())).c_str(), O_RDWR | O_CLOEXEC));
  for (const int descriptor : {file->get(), again.get()}) {
    CHECK_FALSE(detail::map_memory_file(descriptor, kSlabbed, true));
    CHECK(pwrite(descriptor, "x", 1, 0) < 0);
    CHECK(ftruncate(descriptor, 0) < 0);
    CHECK(fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) < 0);
    const auto mapped = detail::map_memory_file(descriptor, kSlabbed, false);
    REQUIRE(mapped);
    CHECK(mprotect(mapped.get(), kSlabbed, PROT_READ | PROT_WRITE) < 0);
  }
}

std::size_t resident_kib_of_borrowed_slabs() {
  std::ifstream maps("/proc/self/smaps");
  std::size_t total = 0;
  bool is_borrowed = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.find(':') > line.find(' ')) is_borrowed = is_borrowed_slab(line);
    if (is_borrowed && line.starts_with("Rss:")) total += std::stoul(line.substr(4));
  }
  return total;
}

TEST_CASE_FIXTURE(SlabPair, "an idle reader drops the pages of its peer's slabs, and can read them again") {
  const Buffer kept = patterned_buffer(client, 4 * MiB);
  auto noted = std::make_shared<std::atomic<std::size_t>>();
  const Registration handler =
      server.on<Buffer>("noting", [noted](auto& /*message*/) { *noted = resident_kib_of_borrowed_slabs(); });
  endpoint.outbox<Buffer>("noting").send(kept);
  REQUIRE(eventually([&] { return *noted >= 4096; }));
  CHECK(eventually([] { return resident_kib_of_borrowed_slabs() == 0; }));
  check_arrives(kept);
  CHECK(arrived_by(server, "read") == 2);
}

TEST_CASE_FIXTURE(SlabPair, "by default an arena may be larger than the pool, and is read in place") {
  constexpr std::size_t kArena = 1536 * MiB;
  const Buffer arena = client.allocate(kArena);
  const Buffer end = arena.slice(kArena - kSlabbed, kSlabbed);
  std::ranges::copy(std::as_bytes(std::span<const char>(pattern(kSlabbed))), end.data());
  check_arrives(end);
  CHECK(arrived_by(server, "read") == 1);
  CHECK(metric(client, "verbline_heap_buffer_bytes") == 0);

  const Failure failure = thrown([&] { client.allocate(std::size_t{1} << 50); });
  CHECK(failure == Errc::out_of_memory);
  CHECK(failure.mentions("this host"));
}

TEST_CASE("the copies of messages to different peers never share a slab") {
  using detail::BufferPool;
  const auto budget = std::make_shared<detail::Budget>(64 * MiB, detail::make_system_platform());
  const auto pool = std::make_shared<BufferPool>(budget);
  std::vector<Buffer> kept;
  std::map<const detail::MemoryRange*, std::uint64_t> audiences;
  for (int round = 0; round < 20; ++round) {
    for (const std::uint64_t audience :
         {BufferPool::kAnyPeer, Number{1}, Number{2}, BufferPool::kPeersOnOtherHosts}) {
      kept.push_back(pool->try_allocate(40 * KiB, BufferPool::Purpose::to_send, audience).value());
      CHECK(audiences.emplace(detail::Storage::range_of(kept.back()).get(), audience).first->second ==
            audience);
    }
  }
  CHECK(audiences.size() < kept.size());
}

}  // namespace
}  // namespace verbline::test

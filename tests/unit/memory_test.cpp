#include <fcntl.h>

#include <random>
#include <thread>

#include "runtime/channel/sending/outbox_queue.hpp"
#include "runtime/pool/buffer_pool.hpp"
#include "tests/unit/helpers.hpp"
#include "tests/unit/mock_domain.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

TEST_CASE("Buffers never overlap, and their slabs empty again") {
  const auto budget = std::make_shared<Budget>(16 << 20);
  const auto pool = std::make_shared<BufferPool>(budget);
  std::mt19937 random(1);  // NOLINT(cert-msc*): the same run each time
  std::vector<Buffer> held(40);
  for (int step = 0; step < 2000; ++step) {
    Buffer& slot = held[random() % held.size()];
    slot = {};
    slot = pool->try_allocate(1 + random() % (100 << 10)).value();
    const auto overlaps = [&](const Buffer& other) {
      return &other != &slot && other.data() < slot.data() + slot.size() &&
             slot.data() < other.data() + other.size();
    };
    REQUIRE(std::none_of(held.begin(), held.end(), overlaps));
  }
  held.clear();
  CHECK(pool->used_bytes() == 0);
  CHECK(pool->try_allocate(8 << 20));  // all that Buffers may have
  pool->trim_all();
  CHECK(budget->mapped(Use::buffers) == 0);
}

TEST_CASE("Buffers cannot take the frames' share of the pool, and fall back to the heap") {
  const auto budget = std::make_shared<Budget>(2 << 20);
  const auto pool = std::make_shared<BufferPool>(budget);
  const Buffer half = pool->try_allocate(1 << 20).value();
  CHECK_FALSE(pool->try_allocate(1));
  CHECK_FALSE(pool->try_allocate(SIZE_MAX));
  CHECK(budget->reserve(Use::reserved, 1 << 20));
  const Buffer spilled = pool->allocate_or_use_heap(100);
  CHECK(budget->heap_bytes == 100);
}

TEST_CASE("memory gives up its pin on a removed device before it is pinned on another") {
  struct Successor final : ProtectionDomain {
    explicit Successor(const test::MockDomain& earlier) : removed(earlier) {}
    std::unique_ptr<MemoryRegion> pin(std::span<std::byte> /*memory*/, Access /*access*/) override {
      CHECK(removed.pins == 0);
      return std::make_unique<MemoryRegion>();
    }
    bool alive() const override { return true; }
    std::size_t pin_limit() const override { return SIZE_MAX; }
    const test::MockDomain& removed;
  };
  const auto platform = make_system_platform();
  const auto first = std::make_shared<test::MockDomain>();
  const auto range = MemoryRange::map(std::make_shared<Budget>(8 << 20, platform), Use::reserved, 4096);
  range->pin(first, Access::frames, true);
  first->present = false;
  range->pin(std::make_shared<Successor>(*first), Access::frames, true);
}

// Notes how it was last asked to pin.
struct NamedDomain final : ProtectionDomain {
  explicit NamedDomain(std::string its_name, std::optional<Errc> its_refusal = {})
      : name(std::move(its_name)), refusal(its_refusal) {}
  std::unique_ptr<MemoryRegion> note(std::string_view how) {
    asked = how;
    if (refusal) throw Error(*refusal, name + " refuses");
    return std::make_unique<MemoryRegion>();
  }
  std::unique_ptr<MemoryRegion> pin(std::span<std::byte> /*memory*/, Access /*access*/) override {
    return note("for long");
  }
  std::unique_ptr<MemoryRegion> pin_briefly(std::span<std::byte> /*memory*/, Access /*access*/) override {
    return note("briefly");
  }
  std::unique_ptr<MemoryRegion> pin_dma_buf(std::span<std::byte> /*memory*/, Access /*access*/,
                                            DmaBuf /*file*/) override {
    return note("as a dma-buf");
  }
  std::string device_name() const override { return name; }
  bool alive() const override { return true; }
  std::size_t pin_limit() const override { return SIZE_MAX; }

  std::string name;
  std::optional<Errc> refusal;
  std::string asked;
};

struct ThreeDevices {
  std::shared_ptr<MemoryRange> lend(const MemoryOptions& options, std::size_t bytes = 4096) const {
    auto range = MemoryRange::borrow(budget, Use::buffers, {static_cast<std::byte*>(nullptr), bytes});
    range->set_options(options);
    return range;
  }
  std::vector<Error> pin(MemoryRange& range) const {
    return range.pin_where_accepted({management, full, good});
  }

  std::shared_ptr<Budget> budget = std::make_shared<Budget>(8 << 20);
  std::shared_ptr<NamedDomain> management = std::make_shared<NamedDomain>("management", Errc::unsupported);
  std::shared_ptr<NamedDomain> full = std::make_shared<NamedDomain>("full", Errc::out_of_memory);
  std::shared_ptr<NamedDomain> good = std::make_shared<NamedDomain>("good");
};

TEST_CASE_FIXTURE(ThreeDevices,
                  "memory is pinned if any device accepts it, and only on those that are named") {
  const auto anywhere = lend({.pin = true});
  CHECK(pin(*anywhere).size() == 2);
  CHECK(anywhere->rules_out(*management));
  CHECK_FALSE(anywhere->rules_out(*good));
  CHECK(pin(*lend({.pin = true, .devices = {"good", "absent"}})).empty());
  CHECK(errc_thrown_by([&] {
          pin(*lend({.pin = true, .devices = {"management", "full"}}));
        }) == Errc::out_of_memory);
  CHECK(errc_thrown_by([&] { pin(*lend({.pin = true, .devices = {"absent"}})); }) == Errc::no_device);
  CHECK(errc_thrown_by([&] { lend({.devices = {""}}); }) == Errc::bad_config);
  CHECK(errc_thrown_by([&] { lend({.devices = std::vector<std::string>(65, "good")}); }) == Errc::bad_config);
}

TEST_CASE_FIXTURE(ThreeDevices, "a dma-buf takes nothing of what may be locked") {
  const auto file = Descriptor::open([] { return open("/dev/null", O_RDONLY | O_CLOEXEC); });
  const auto range = lend({.dmabuf_fd = file.get()});
  pin(*range);
  CHECK(good->asked == "as a dma-buf");
  CHECK(budget->pinned() == 0);
}

TEST_CASE_FIXTURE(ThreeDevices, "only memory that is lent in passing is pinned briefly") {
  const auto how = [&](const std::shared_ptr<MemoryRange>& range) {
    return range->pin(good, Access::read_source, false), good->asked;
  };
  CHECK(how(lend({})) == "briefly");
  CHECK(how(lend({.pin = true})) == "for long");
  CHECK(how(lend({}, 64 << 20)) == "for long");
  CHECK(how(MemoryRange::map(budget, Use::buffers, 4096)) == "for long");
}

TEST_CASE("a small Buffer does not keep a large slab alive") {
  const auto budget = std::make_shared<Budget>(64 << 20);
  const auto pool = std::make_shared<BufferPool>(budget);
  Buffer large = pool->try_allocate((20 << 20) + 1).value();
  const Buffer small = pool->try_allocate(64).value();
  large = {};
  CHECK(pool->try_allocate(30 << 20));
}

// Slabs are whole pages, so each may take this much more where pages exceed 4 KiB.
std::size_t extra_rounding() { return page_bytes() - (4 << 10); }

TEST_CASE("small Buffers that were made between large ones leave room for a large one") {
  for (const std::size_t small_bytes : {64U, 4U << 10, 40U << 10, 100U << 10}) {
    CAPTURE(small_bytes);
    const auto pool = std::make_shared<BufferPool>(std::make_shared<Budget>(1 << 30));
    std::vector<Buffer> small;
    std::vector<Buffer> large;
    while (auto next = pool->try_allocate((1 << 20) - small_bytes)) {
      large.push_back(*next);
      if (auto survivor = pool->try_allocate(small_bytes)) small.push_back(*survivor);
    }
    large.clear();
    CHECK(small.size() > (500 << 20) / ((1 << 20) + extra_rounding()));
    CHECK(pool->try_allocate(1 << 20));
    CHECK(pool->try_allocate(400 << 20));
  }
}

TEST_CASE("one Buffer of each size takes little more than its size") {
  const std::size_t share = (5 << 19) + 10 * extra_rounding();  // ten sizes are under 64 KiB
  const auto pool = std::make_shared<BufferPool>(std::make_shared<Budget>(2 * share));
  std::vector<Buffer> held;
  for (std::size_t size = 64; size <= 1 << 20; size *= 2) held.push_back(pool->try_allocate(size).value());
  CHECK(held.size() == 15);
}

TEST_CASE("a chain of a million Buffers is released from its end, each once") {
  constexpr int kLength = 1'000'000;
  const auto budget = std::make_shared<Budget>(1 << 20);
  const Buffer whole = heap_buffer(8);
  int next = kLength;
  const auto note = [&next](int number) { next = number == next ? next - 1 : -1; };
  std::function<Buffer(const Buffer&, int)> extend;
  SUBCASE("slices of slices") {
    extend = [&](const Buffer& last, int number) { return last.slice(0, 8, [=] { note(number); }); };
  }
  SUBCASE("callbacks that hold the one before") {
    extend = [&](const Buffer& last, int number) {
      return whole.slice(0, 8, [note, number, last] { note(number); });
    };
  }
  SUBCASE("registered memory whose callback drops the one before") {
    extend = [&](const Buffer& last, int number) {
      return lent_buffer(budget, {last.data(), 8}, [note, number, held = last]() mutable {
        note(number);
        held = {};
      });
    };
  }
  Buffer last = whole;
  for (int number = 1; number <= kLength; ++number) last = extend(last, number);
  CHECK(next == kLength);
  last = {};
  CHECK(next == 0);
}

TEST_CASE("a slice is released after its last copy, and cannot reach outside its Buffer") {
  int released = 0;
  const Buffer whole = heap_buffer(10);
  Buffer inner = whole.slice(2, 6, [&] { ++released; }).slice(1, 2);
  CHECK(inner.data() == whole.data() + 3);
  CHECK(released == 0);
  inner = {};
  CHECK(released == 1);
  CHECK(errc_thrown_by([&] { whole.slice(5, 6); }) == Errc::bad_config);
  CHECK(errc_thrown_by([&] { whole.slice(1, SIZE_MAX); }) == Errc::bad_config);
}

TEST_CASE("a send queue hands every message whole to another thread") {
  constexpr std::uint32_t kMessages = 20000;
  const auto size_of = [](std::uint32_t number) -> std::size_t {
    return number % 97 == 0 ? 32772 : 4 + number % 300;
  };
  OutboxQueue queue(nullptr);
  std::atomic<std::uint32_t> published{0};
  std::thread writer([&] {
    std::byte* cursor = nullptr;
    for (std::uint32_t number = 0; number < kMessages; ++number) {
      cursor = queue.room(cursor, size_of(number), 256 << 10).data();
      store(std::exchange(cursor, cursor + size_of(number)), number);
      published = number + 1;
    }
  });
  std::uint32_t intact = 0;
  for (std::uint32_t number = 0; number < kMessages; ++number) {
    while (published <= number) std::this_thread::yield();
    const std::span<std::byte> front = queue.front();
    if (front.size() >= size_of(number) && load<std::uint32_t>(front.data()) == number) ++intact;
    queue.pop(size_of(number));
  }
  writer.join();
  CHECK(intact == kMessages);
}

TEST_CASE("a queue of long messages takes two places of the arena, or else one, or else the heap") {
  constexpr std::size_t kMessage = 16 << 10;
  const auto budget = std::make_shared<Budget>(256 << 20, make_system_platform());
  budget->files_left = 100;
  const auto arena = std::make_shared<QueueArena>(budget);
  arena->set_open(true);
  std::vector<Buffer> others;
  for (Buffer place; (place = arena->take_segment(1)).size() != 0;) others.push_back(place);
  REQUIRE(others.size() > 4);
  others[0] = others[2] = others[3] = {};

  OutboxQueue queue(arena);
  std::span<std::byte> room = queue.room(nullptr, kMessage, 256 << 10);  // the first is always on the heap
  for (const std::size_t places : {2, 1, 0}) {
    room = queue.room(room.data() + room.size(), kMessage, 256 << 10);
    CHECK(room.size() / QueueArena::kPlaceBytes == places);
    CHECK(queue.is_read_in_place() == (places != 0));
  }
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail

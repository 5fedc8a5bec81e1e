// One shared-memory ring, with both ends in one thread.
#include "transport/shm/ring.hpp"

#include <random>

#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

using detail::SlotHeader;
using Found = detail::RingReader::Found;

struct RingEnds {
  bool write(std::string bytes, std::size_t head_bytes = detail::kSocketFrameBytes) {
    const auto all = std::as_writable_bytes(std::span(bytes));
    const auto head = static_cast<std::uint32_t>(std::min(head_bytes, all.size()));
    const bool written = writer.try_write({{all.data(), head}, all.subspan(head)});
    woke_reader = writer.finish_batch();
    return written;
  }
  std::string_view read() {
    detail::Bytes frame;
    found = reader.next(frame);
    return detail::chars_of(frame);
  }
  void forge(std::uint64_t position, std::uint32_t slot, std::uint32_t size) {
    ring->header_at(position) = std::bit_cast<std::uint64_t>(SlotHeader{SlotHeader::tag_for(slot), size});
  }

  std::unique_ptr<detail::Ring> ring = std::make_unique<detail::Ring>();
  detail::RingWriter writer{*ring};
  detail::RingReader reader{*ring};
  Found found = Found::nothing;
  bool woke_reader = false;
};

TEST_CASE("a 56-byte frame takes one cache line of a ring") {
  RingEnds ends;
  REQUIRE(ends.write(pattern(56)));
  const auto start = reinterpret_cast<std::uintptr_t>(ends.read().data());
  CHECK(start % 64 == 8);
  CHECK(ends.reader.unpublished() == 64);
}

TEST_CASE("a ring keeps frames of any size whole and in order, however far its reader lags") {
  RingEnds ends;
  std::mt19937_64 random(1);
  const auto size_of = [](Number number) {
    const Number mixed = number * 0x9e3779b97f4a7c15U >> 20;
    return number % 97 == 0 ? 64 * KiB : 1 + mixed % (number / 500 % 2 == 0 ? 200 : 64 * KiB);
  };
  Number written = 0;
  Sequence seen;
  while (seen.count() < 20'000) {
    for (Number burst = random() % 40; burst > 0; --burst) {
      const bool drained = written == seen.count() && ends.reader.unpublished() == 0;
      const bool taken = ends.write(pattern(size_of(written), written), 1 + random() % (16 * KiB));
      REQUIRE((taken || !drained));
      written += taken ? 1 : 0;
    }
    for (Number burst = random() % 40; burst > 0 && seen.count() < written; --burst) {
      seen.note(seen.count(), has_pattern(ends.read(), size_of(seen.count()), seen.count()));
    }
    REQUIRE(ends.reader.has_slot() == (seen.count() < written));
    if (random() % 3 != 0) ends.reader.publish();
  }
  CHECK(seen.faults() == 0);
}

TEST_CASE("an old frame's bytes never pass for a slot header") {
  RingEnds ends;
  // Line n of this frame holds the header that the reader will expect there on the next lap.
  std::string decoy(16 * KiB, '\0');
  constexpr std::uint32_t kFillers = detail::kLastSlotOffset / (64 * KiB) + 1;  // which end the lap
  for (std::uint32_t line = 1; line < decoy.size() / 64; ++line) {
    const SlotHeader header{SlotHeader::tag_for(1 + kFillers + line), 8};
    std::memcpy(&decoy[64 * line - sizeof header], &header, sizeof header);
  }
  REQUIRE(ends.write(decoy));
  const char* first_slot = ends.read().data();
  for (std::uint32_t filler = 0; filler < kFillers; ++filler) {
    REQUIRE(ends.write(std::string(64 * KiB, 'f')));
    ends.read();
    ends.reader.publish();
  }
  for (int line = 0; line < 40; ++line) {
    REQUIRE(ends.write("real"));
    REQUIRE(ends.read().data() - first_slot == 64 * line);
    REQUIRE(!ends.reader.has_slot());
  }
}

TEST_CASE("a ring whose reader keeps up stays within its first page") {
  RingEnds ends;
  const auto* start = reinterpret_cast<const char*>(ends.ring.get());
  for (int count = 0; count < 1000; ++count) {
    REQUIRE(ends.write(pattern(24)));
    REQUIRE(ends.read().data() - start < 4096 - 128);
    if (count % 16 == 0) ends.reader.publish();
  }
}

TEST_CASE("a sleeper on a ring is woken once, and only a sleeper is") {
  RingEnds ends;
  ends.write("a");
  CHECK(!ends.woke_reader);
  ends.reader.sleep();
  ends.write("b");
  CHECK(ends.woke_reader);
  ends.write("c");
  CHECK(!ends.woke_reader);
  ends.writer.sleep();
  CHECK(ends.reader.publish());
  CHECK(!ends.reader.publish());
}

TEST_CASE("no size in a slot header leads outside the ring") {
  RingEnds ends;
  for (const std::uint32_t size : {0U, SlotHeader::kRewind, detail::kRingFrameBytes + 1, ~0U}) {
    ends.forge(0, 0, size);
    ends.read();
    CHECK(ends.found == Found::malformed);
  }
  // A writer that never starts the ring again.
  const auto* end = reinterpret_cast<const char*>(ends.ring.get() + 1);
  for (std::uint32_t slot = 0; slot == 0 || ends.found == Found::frame; ++slot) {
    ends.forge(slot * detail::slot_bytes(64 * KiB), slot, 64 * KiB);
    const std::string_view frame = ends.read();
    REQUIRE((frame.empty() || frame.data() + frame.size() <= end));
  }
  CHECK(ends.found == Found::malformed);
}

}  // namespace
}  // namespace verbline::test

#include "runtime/wire/frame.hpp"
#include "tests/sim/scenarios/before_sealing.hpp"

namespace verbline::sim {
namespace {

// Aims at the headers and the starts of payloads, where the lengths, counts and ids are.
void damage(Random& random, ByteVector& frame) {
  std::vector<std::size_t> starts{0};
  const bool greeting = (load<FrameHeader>(frame.data()).flags & FrameHeader::kGreeting) != 0;
  for (Bytes rest = Bytes(frame).subspan(sizeof(FrameHeader)); !greeting && !rest.empty();
       take_record(rest)) {
    starts.insert(starts.end(), 3, frame.size() - rest.size());
  }
  const std::size_t at = std::min(random.pick_from(starts) + random.spread(1, 48) - 1, frame.size() - 1);
  switch (random.below(5)) {
    case 0: frame.resize(std::max<std::size_t>(at, 1)); break;
    case 1: frame[at] = std::byte{0xff}; break;
    case 2: frame[at] = static_cast<std::byte>(random.below(35)); break;
    default: frame[at] ^= static_cast<std::byte>(1U << random.below(8));
  }
}

TEST_CASE("a peer that sends malformed frames fails alone, and leaves nothing behind") {
  constexpr std::uint64_t kSeeds = 600;
  std::uint64_t caught = 0;
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    Scene scene(setting_for_bad_peer(seed));
    Random& random = scene.world.random();
    const auto tamper = [&](ByteVector& frame) {
      if (random.one_in(8)) damage(random, frame);
    };
    if (chat_with_bad_peer(scene, tamper)) ++caught;
  }
  CHECK(caught > kSeeds / 2);
}

TEST_CASE("a peer that holds the key and seals malformed frames fails alone too") {
  constexpr std::uint64_t kSeeds = 300;
  std::uint64_t caught = 0;
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const auto tamper = [&](ByteVector& frame) {
      if (!random.one_in(8)) return;
      frame[random.below(std::min<std::size_t>(frame.size(), 100))] ^=
          static_cast<std::byte>(1U << random.below(8));
    };
    if (chat_with_bad_key_holder(seed, tamper)) ++caught;
  }
  CHECK(caught > kSeeds / 2);
}

}  // namespace
}  // namespace verbline::sim

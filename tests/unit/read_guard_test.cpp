// The guard against READs that Soft-RoCE completes too early.
#include "transport/verbs/read_guard.hpp"

#include "tests/unit/helpers.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// The tests play the device, so a target that they leave alone still holds its mark.
struct Guarded {
  static constexpr unsigned kPacketBytes = 16;

  void post(std::size_t offset, std::uint32_t size) { guard.mark({{&memory[offset], size}}, kPacketBytes); }
  std::optional<unsigned> land(unsigned reads) {
    return guard.land(reads, [this](const Read& read) { repeated.push_back(read.into.size); });
  }

  verbs::ReadGuard guard;
  std::array<std::byte, 64> memory{};
  std::vector<std::uint32_t> repeated;
};

TEST_CASE_FIXTURE(Guarded, "a READ whose long mark survives has lost a packet") {
  post(0, 2 * kPacketBytes);
  CHECK(!land(1).has_value());
  CHECK(repeated.empty());
}

TEST_CASE_FIXTURE(Guarded,
                  "a READ whose data equals its short mark is repeated, and later ones wait for it") {
  post(0, kPacketBytes + 1);
  post(32, 1);
  const std::byte data = memory[kPacketBytes];
  memory[32] = ~memory[32];
  CHECK((land(1) == 0U));
  CHECK((land(1) == 0U));
  CHECK((repeated == std::vector{kPacketBytes + 1}));
  memory[kPacketBytes] = data;
  CHECK((land(1) == 2U));
}

TEST_CASE_FIXTURE(Guarded, "a READ whose second mark survives too has lost a packet") {
  post(0, 3);
  CHECK((land(1) == 0U));
  CHECK(!land(1).has_value());
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail

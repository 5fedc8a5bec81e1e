// A whole session in the simulator, in which the input changes one peer's frames and adds records of its own.
// Whatever it says, that peer fails alone and leaves nothing behind.
#include "runtime/wire/frame.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "tests/sim/scenarios/before_sealing.hpp"

namespace verbline::fuzz {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace): all of it is the subject

// Each step of the input passes some frames with records, and then changes one.
class Tamperer {
 public:
  explicit Tamperer(Bytes input) : in_(input) {}

  void operator()(ByteVector& frame) {
    const bool greets = (load<FrameHeader>(frame.data()).flags & FrameHeader::kGreeting) != 0;
    if (greets || frame.size() == sizeof(FrameHeader) || in_.rest().empty() || frames_to_pass_-- != 0) return;
    byte() % 2 == 0 ? change_a_byte(frame) : add_a_record(frame);
    frames_to_pass_ = byte() % 16;
  }

 private:
  std::uint8_t byte() { return in_.get<std::uint8_t>(); }

  void change_a_byte(ByteVector& frame) {
    const std::size_t at = in_.get<std::uint16_t>() % std::min<std::size_t>(frame.size(), 512);
    frame[at] = std::byte{byte()};
  }

  void add_a_record(ByteVector& frame) {
    constexpr std::size_t kLongestFrame = 8 << 10;
    RecordHeader header{static_cast<Kind>(byte() % 36), 0, byte()};
    header.id = byte() % 32U;
    ByteVector payload(byte() % 64);
    for (std::byte& each : payload) each = std::byte{byte()};
    header.size = static_cast<std::uint32_t>(payload.size());
    if (frame.size() + sizeof header + payload.size() <= kLongestFrame) append(frame, header, Bytes(payload));
  }

  ByteReader in_;
  unsigned frames_to_pass_ = byte() % 64;
};

}  // namespace

void try_input(Bytes input) {
  if (input.empty()) return;
  const auto seed = std::to_integer<std::uint64_t>(input.front()) % 12;
  if (seed >= 8) return (void)sim::chat_with_bad_key_holder(seed, Tamperer(input.subspan(1)));
  sim::Scene scene(sim::setting_for_bad_peer(seed));
  chat_with_bad_peer(scene, Tamperer(input.subspan(1)));
}

}  // namespace verbline::fuzz

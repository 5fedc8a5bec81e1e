#include "tests/sim/workload/payload.hpp"

#include "tests/sim/machine/random.hpp"

namespace verbline::sim {
namespace {

// A prime, so that a piece put at the wrong offset never matches by its alignment.
constexpr std::size_t kNoiseBytes = 65521;

const std::array<std::byte, kNoiseBytes>& noise() {
  static const auto bytes = [] {
    std::array<std::byte, kNoiseBytes> made{};
    Random(0).fill(made);
    return made;
  }();
  return bytes;
}

// Calls visit(offset, piece) for the consecutive pieces of a payload.
template <class Visit>
void for_each_piece(Label label, std::size_t size, Visit visit) {
  const Bytes head = std::as_bytes(std::span(&label, 1)).first(std::min(size, sizeof label));
  if (!head.empty()) visit(0, head);
  std::size_t from = Random::mix(std::bit_cast<std::uint64_t>(label) + size) % kNoiseBytes;
  for (std::size_t done = head.size(); done < size; from = 0) {
    const Bytes piece = Bytes(noise()).subspan(from, std::min(size - done, kNoiseBytes - from));
    visit(done, piece);
    done += piece.size();
  }
}

}  // namespace

void write_payload(std::span<std::byte> out, Label label) {
  for_each_piece(label, out.size(),
                 [&](std::size_t at, Bytes piece) { std::memcpy(&out[at], piece.data(), piece.size()); });
}

bool is_payload(Bytes bytes, Label label, std::size_t size) {
  bool same = bytes.size() == size;
  for_each_piece(label, size, [&](std::size_t at, Bytes piece) {
    same = same && std::memcmp(&bytes[at], piece.data(), piece.size()) == 0;
  });
  return same;
}

std::optional<Label> label_of(Bytes bytes) {
  if (bytes.size() < sizeof(Label)) return std::nullopt;
  return Label{load<std::uint32_t>(bytes.data()), load<std::uint32_t>(&bytes[sizeof(std::uint32_t)])};
}

std::string text_payload(Label label, std::size_t size) {
  std::string chars(size, '\0');
  write_payload(std::as_writable_bytes(std::span(chars)), label);
  return chars;
}

}  // namespace verbline::sim

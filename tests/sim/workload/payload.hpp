// The messages of a simulation. Their bytes follow from their labels, so a receiver can check each one.
#pragma once
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/bytes.hpp"
#include "verbline/verbline.hpp"

namespace verbline::sim {

struct Label {
  std::uint32_t stream = 0;
  std::uint32_t number = 0;
};

// A payload starts with as much of its label as fits.
void write_payload(std::span<std::byte>, Label);
bool is_payload(detail::Bytes, Label, std::size_t size);
std::optional<Label> label_of(detail::Bytes);
std::string text_payload(Label, std::size_t size);

inline detail::Bytes bytes_in(const Buffer& buffer) { return {buffer.data(), buffer.size()}; }

struct Tick {
  static constexpr std::string_view message_name = "sim.Tick";
  std::array<std::byte, 24> payload;
};

struct Parcel {
  std::string note;
  Buffer body;
  std::vector<Buffer> enclosures;  // payloads of earlier messages, sent again or sent on

  static constexpr std::string_view message_name = "sim.Parcel";
  static constexpr auto message_fields = std::tuple{&Parcel::note, &Parcel::body, &Parcel::enclosures};
};

}  // namespace verbline::sim

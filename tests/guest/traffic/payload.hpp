// What is sent. Every size and byte follows from a message's number, so checking one is a memcmp.
#pragma once
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "verbline/verbline.hpp"

namespace traffic {

inline constexpr std::size_t kFrameBytes = 8 << 10;
inline constexpr std::size_t kPushBytes = 32 << 10;

// One mailbox or service each.
enum Lane : std::size_t { kSmall, kText, kBulk, kCalls, kLanes };
inline constexpr std::array<const char*, kLanes> kLaneNames{"small", "text", "bulk", "calls"};
using Counts = std::array<std::uint64_t, kLanes>;

struct Small {
  static constexpr std::string_view message_name = "traffic.Small";
  std::uint64_t number;
  std::array<std::uint64_t, 3> checksum;
  bool operator==(const Small&) const = default;
};

// The bytes are in one of the two fields: a Buffer is lent to the runtime, and a string is copied.
struct Bulk {
  std::uint64_t number = 0;
  std::uint64_t size = 0;
  verbline::Buffer lent;
  std::string copied;
  static constexpr std::string_view message_name = "traffic.Bulk";
  static constexpr auto message_fields = std::tuple{&Bulk::number, &Bulk::size, &Bulk::lent, &Bulk::copied};
};

inline std::uint64_t mix(std::uint64_t value) {
  value = (value + 1) * 0x9e3779b97f4a7c15U;
  value = (value ^ (value >> 29)) * 0xbf58476d1ce4e5b9U;
  return value ^ (value >> 32);
}

inline Small small_message(std::uint64_t number) { return {number, {mix(number), ~number, mix(~number)}}; }

// Half are above one frame; the rest are tiny, or crowd around the sizes where the runtime changes its ways.
inline std::size_t text_size(std::uint64_t number) {
  const std::uint64_t random = mix(number);
  if (number % 2 == 1) return kFrameBytes + 1 + random % 2048;
  if (number % 64 == 0) return 0;
  if (number % 64 == 2) return kPushBytes - 8 + random % 16;
  if (number % 16 == 4) return kFrameBytes - random % 48;
  return random % 256;
}

// Above the push limit and up to 512 KiB, but for the second of every 256.
inline std::size_t bulk_size(std::uint64_t number, std::size_t largest) {
  if (number % 256 == 1) return largest;
  return kPushBytes + 1 + mix(number) % ((std::size_t{15} << 10) << (number % 6));
}

// Noise with a prime period, which each message enters at its own place: no moved frame or chunk can match.
class Pattern {
 public:
  Pattern() {
    for (std::size_t i = 0; i < noise_.size(); ++i) noise_[i] = static_cast<char>(mix(i));
    constexpr std::string_view kSoughtInCaptures = "<payload>";
    for (std::size_t i = 0; i + 1000 < noise_.size(); i += 1000)
      std::ranges::copy(kSoughtInCaptures, &noise_[i]);
  }

  void fill(std::uint64_t number, void* out, std::size_t size) const {
    each_piece(number, size, [&](std::size_t at, const char* noise, std::size_t length) {
      std::memcpy(static_cast<char*>(out) + at, noise, length);
    });
  }

  std::string text(std::uint64_t number, std::size_t size) const {
    std::string result;
    result.reserve(size);
    each_piece(number, size,
               [&](std::size_t, const char* noise, std::size_t length) { result.append(noise, length); });
    return result;
  }

  bool matches(std::uint64_t number, const void* bytes, std::size_t size) const {
    bool same = true;
    each_piece(number, size, [&](std::size_t at, const char* noise, std::size_t length) {
      same = same && std::memcmp(static_cast<const char*>(bytes) + at, noise, length) == 0;
    });
    return same;
  }

  // Where the bytes are wrong and how they begin there, which tells a lost packet from a reused buffer.
  std::string damage(std::uint64_t number, std::string_view bytes) const {
    const std::string right = text(number, bytes.size());
    const std::size_t first = std::ranges::mismatch(bytes, right).in1 - bytes.begin();
    const std::size_t end =
        std::mismatch(bytes.rbegin(), bytes.rend(), right.rbegin()).first.base() - bytes.begin();
    std::string words = "bytes " + std::to_string(first) + " to " + std::to_string(end) + " of " +
                        std::to_string(bytes.size()) + " are wrong:";
    for (const char byte : bytes.substr(first, 4))
      words += " " + std::to_string(static_cast<unsigned char>(byte));
    return words;
  }

 private:
  static constexpr std::size_t kPeriod = 131071;

  template <class Visit>
  void each_piece(std::uint64_t number, std::size_t size, Visit visit) const {
    for (std::size_t at = 0, phase = mix(number) % kPeriod; at < size; phase = 0) {
      const std::size_t length = std::min(size - at, kPeriod - phase);
      visit(at, noise_.data() + phase, length);
      at += length;
    }
  }

  std::vector<char> noise_ = std::vector<char>(kPeriod);
};

}  // namespace traffic

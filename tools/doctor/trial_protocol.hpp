// What two doctors say to each other for a report.
#pragma once
#include <array>
#include <cstring>

#include "verbline/verbline.hpp"

namespace verbline::doctor {

inline constexpr std::string_view kBeginService = "doctor.begin";  // from bool to Welcome
inline constexpr std::string_view kEchoService = "doctor.echo";    // from a number to itself
inline constexpr std::string_view kTallyService = "doctor.tally";  // from bool to Tally
inline constexpr std::string_view kSmallMailbox = "doctor.small";  // numbers from 0 up
inline constexpr std::string_view kLargeMailbox = "doctor.large";  // Buffers that nobody looks at
inline constexpr std::string_view kCheckedMailbox =
    "doctor.checked";  // Buffers with the pattern of their number

// All of a trial's memory fits under the usual RLIMIT_MEMLOCK of 8 MiB.
inline constexpr std::size_t kPageBytes = 16 << 10;
inline constexpr std::size_t kPages = 64;
inline constexpr std::size_t kArenaBytes = kPages * kPageBytes;

struct Welcome {
  static constexpr std::string_view message_name = "doctor.Welcome";
  std::string host;  // JSON
  RemoteMemory pages;
};

// What has arrived.
struct Tally {
  static constexpr std::string_view message_name = "doctor.Tally";
  std::uint64_t small = 0;
  std::uint64_t large = 0;
  std::uint64_t checked = 0;
  std::uint64_t wrong = 0;  // out of order, or with other bytes
};

// They straddle the limits of inline data, of a frame, of an eager message and of a READ.
inline std::size_t checked_bytes(std::uint64_t number) {
  constexpr std::array<std::size_t, 7> kSizes{8, 96, 224, 4096, 8200, 40'000, 300'000};
  return kSizes[number % kSizes.size()];
}

inline std::uint64_t pattern_word(std::uint64_t seed, std::size_t offset) {
  return ((seed + 1) << 24 ^ offset) * 0x9e3779b97f4a7c15U;
}

// For these two, the size is a multiple of 8.
inline void fill_with_pattern(const Buffer& buffer, std::uint64_t seed) {
  for (std::size_t offset = 0; offset < buffer.size(); offset += sizeof seed) {
    const std::uint64_t word = pattern_word(seed, offset);
    std::memcpy(buffer.data() + offset, &word, sizeof word);
  }
}

inline bool has_pattern(const Buffer& buffer, std::uint64_t seed) {
  for (std::size_t offset = 0; offset < buffer.size(); offset += sizeof seed) {
    const std::uint64_t word = pattern_word(seed, offset);
    if (std::memcmp(buffer.data() + offset, &word, sizeof word) != 0) return false;
  }
  return true;
}

}  // namespace verbline::doctor

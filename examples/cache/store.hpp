// What the processes of the store say to each other.
#pragma once
#include <verbline/verbline.hpp>

namespace store {

inline constexpr std::size_t kValueBytes = 64 << 10;
inline constexpr std::size_t kSlotsPerNode = 64;

struct Put {
  std::string key;
  verbline::Buffer value;
};

// Where a value lies. Whoever has this reads it without a word to the node's application.
struct Place {
  std::string key;
  std::string node;
  verbline::RemoteMemory arena;
  std::uint64_t offset = 0;
  std::uint64_t checksum = 0;  // a node may reuse the slot during a read, and only this shows it
};

inline std::uint64_t checksum_of(const verbline::Buffer& value) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(value.data()), value.size()});
}

}  // namespace store

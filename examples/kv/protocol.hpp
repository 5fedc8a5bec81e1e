// The messages of a key-value service whose servers form a chain: each passes a put on to the next.
#pragma once
#include <verbline/verbline.hpp>

namespace kv {

using Version = std::uint64_t;  // how many times a key has been put

// Service "put" answers it with the new Version, once every server in the chain holds the value.
struct Put {
  static constexpr std::string_view message_name = "kv.Put";
  std::string key;
  verbline::Buffer value;  // a large one is read straight from the sender's memory
  static constexpr auto message_fields = std::tuple{&Put::key, &Put::value};
};

// Service "get" answers a key with this.
struct Entry {
  static constexpr std::string_view message_name = "kv.Entry";
  Version version = 0;  // 0: no such key
  verbline::Buffer value;
  static constexpr auto message_fields = std::tuple{&Entry::version, &Entry::value};
};

inline constexpr std::chrono::seconds kCallTimeout{60};  // outlasts any outage that verbline rides out

}  // namespace kv

// The messages of a key-value service with one primary and any number of replicas.
#pragma once
#include <cstdlib>
#include <verbline/verbline.hpp>

namespace kv {

using Version = std::uint64_t;  // how many times a key has been put

// The primary's service "put" answers it with the new Version. The replicas get it a moment later.
struct Put {
  static constexpr std::string_view message_name = "kv.Put";
  std::string key;
  verbline::Buffer value;                             // a large one is read straight from the sender's memory
  static constexpr std::size_t message_required = 2;  // later versions may append fields
};

// Service "get" answers a key with this.
struct Entry {
  static constexpr std::string_view message_name = "kv.Entry";
  Version version = 0;  // 0: no such key
  verbline::Buffer value;
  static constexpr std::size_t message_required = 2;
};

// The primary's topic "changes" has one for each put.
struct Change {
  std::string key;
  Entry entry;
};

// Everyone proves the secret in KV_SECRET, if that is set. While it is being replaced, servers also accept
// the one in KV_OTHER_SECRET.
inline std::vector<verbline::Key> keys() {
  std::vector<verbline::Key> keys;
  for (const char* name : {"KV_SECRET", "KV_OTHER_SECRET"})
    if (const char* secret = std::getenv(name)) keys.push_back({name, secret});
  return keys;
}

inline constexpr std::chrono::seconds kCallTimeout{60};  // outlasts any outage that verbline rides out

}  // namespace kv

// What a prefill server and a decode server share: the shape of their caches, and two messages.
#pragma once
#include <verbline/verbline.hpp>

namespace cache {

inline constexpr std::uint32_t kLayers = 8;
inline constexpr std::uint32_t kPagesPerLayer = 64;
inline constexpr std::size_t kPageBytes = 16 << 10;
inline constexpr std::size_t kBytes = kPageBytes * kPagesPerLayer * kLayers;

// A request has the same page numbers in every layer.
inline std::size_t offset_of(std::uint32_t layer, std::uint32_t page) {
  return (std::size_t{layer} * kPagesPerLayer + page) * kPageBytes;
}

// Stands in for the model: what each byte of a prompt's page holds.
inline std::byte computed(std::uint64_t request, std::uint32_t layer, std::size_t index) {
  return static_cast<std::byte>(1 + (request * 31 + std::size_t{layer} * 7 + index) % 255);
}

// From the decode server: compute this prompt's cache into these pages of mine.
struct Prefill {
  static constexpr std::string_view message_name = "cache.Prefill";
  std::uint64_t request = 0;
  verbline::RemoteMemory cache;
  std::vector<std::uint32_t> pages;
};

// From the prefill server, once a layer has landed or could not.
struct Layer {
  static constexpr std::string_view message_name = "cache.Layer";
  std::uint64_t request = 0;
  std::uint32_t layer = 0;
  std::string error;
};

}  // namespace cache

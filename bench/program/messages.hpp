// The messages of the benchmark. Each carries a stamp, its lane and its number in that lane, for the receiver
// to check. A lane is one outbox.
#pragma once
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "verbline/verbline.hpp"

namespace bench {

using Stamp = std::uint64_t;
inline constexpr std::size_t kMaxLanes = 0xffff;
inline constexpr Stamp kStampStep = kMaxLanes + 1;  // from one message of a lane to the next
inline constexpr Stamp kDamaged = ~Stamp{0};        // of no lane

constexpr std::size_t lane_of(Stamp stamp) { return stamp % kStampStep; }
constexpr std::uint64_t number_of(Stamp stamp) { return stamp / kStampStep; }

inline constexpr std::size_t kMinBytes = sizeof(Stamp);
inline constexpr std::size_t kMaxEagerBytes = 32 << 10;
inline constexpr std::size_t kMaxBytes = 128 << 20;

template <std::size_t Bytes>
struct Fixed {
  static constexpr std::string_view message_name = "bench.Fixed";
  static constexpr bool kStampsEveryWord = Bytes <= 64;  // else the first and the last
  std::array<Stamp, Bytes / sizeof(Stamp)> words;
};

struct Large {
  static constexpr std::string_view message_name = "bench.Large";
  Stamp stamp = 0;
  verbline::Buffer body;
  static constexpr auto message_fields = std::tuple{&Large::stamp, &Large::body};
};

// Of any size up to the run's, and read all through.
struct Varied {
  static constexpr std::string_view message_name = "bench.Varied";
  Stamp stamp = 0;
  std::string_view body;
  static constexpr auto message_fields = std::tuple{&Varied::stamp, &Varied::body};
};

// What a run's messages are like, and how much of them each side touches.
enum class Style : std::uint8_t {
  checked,       // both ends of a message are checked, and an echo is the message that came
  headers_only,  // as in the peers' benchmarks: only the stamp is read, and an echo is the server's own
                 // message
  mixed,         // Varied messages, in uneven bursts
};

// Spreads consecutive stamps over all values.
constexpr std::uint64_t scattered(Stamp stamp) { return (stamp + 1) * 0x9e3779b97f4a7c15U >> 32; }

// Makes the messages of one type: `stamped` is valid until its next call, and `stamp_of` is its inverse, or
// kDamaged. Inlining is forced where it matters, since a file with this many types exhausts the compiler's
// budget.
template <class T>
class Source;

template <std::size_t Bytes>
class Source<Fixed<Bytes>> {
 public:
  Source(verbline::Runtime& /*runtime*/, std::size_t /*size*/) {}

  [[gnu::always_inline]] const Fixed<Bytes>& stamped(Stamp stamp) {
    if constexpr (Fixed<Bytes>::kStampsEveryWord) {
#pragma GCC unroll 8
      for (Stamp& word : message_.words) word = stamp;
    } else {
      message_.words.front() = message_.words.back() = stamp;
    }
    return message_;
  }

  [[gnu::always_inline]] static Stamp stamp_of(const Fixed<Bytes>& message, std::size_t /*size*/) {
    const Stamp stamp = message.words.front();
    Stamp difference = stamp ^ message.words.back();
    if constexpr (Fixed<Bytes>::kStampsEveryWord) {
#pragma GCC unroll 8
      for (const Stamp word : message.words) difference |= stamp ^ word;
    }
    return difference == 0 ? stamp : kDamaged;
  }

 private:
  Fixed<Bytes> message_{};
};

template <>
class Source<std::string> {
 public:
  Source(verbline::Runtime& /*runtime*/, std::size_t size) : message_(size, '\0') {}

  const std::string& stamped(Stamp stamp) {
    std::memcpy(message_.data(), &stamp, sizeof stamp);
    if (message_.size() > sizeof stamp) message_.back() = last_byte(stamp);
    return message_;
  }

  static Stamp stamp_of(const std::string& message, std::size_t size) {
    if (message.size() != size) return kDamaged;
    Stamp stamp = 0;
    std::memcpy(&stamp, message.data(), sizeof stamp);
    return size == sizeof stamp || message.back() == last_byte(stamp) ? stamp : kDamaged;
  }

 private:
  static char last_byte(Stamp stamp) { return static_cast<char>(number_of(stamp)); }

  std::string message_;
};

template <>
class Source<std::string_view> {
 public:
  Source(verbline::Runtime& /*runtime*/, std::size_t size) : bytes_(size, '\0'), message_(bytes_) {}

  const std::string_view& stamped(Stamp stamp) {
    std::memcpy(bytes_.data(), &stamp, sizeof stamp);
    return message_;
  }

  static Stamp stamp_of(std::string_view message, std::size_t size) {
    Stamp stamp = kDamaged;
    if (message.size() == size) std::memcpy(&stamp, message.data(), sizeof stamp);
    return stamp;
  }

 private:
  std::string bytes_;
  std::string_view message_;
};

template <>
class Source<Varied> {
 public:
  Source(verbline::Runtime& /*runtime*/, std::size_t size) : bytes_(size, kFiller) {}

  const Varied& stamped(Stamp stamp) {
    message_ = {stamp, std::string_view(bytes_).substr(0, size_for(stamp, bytes_.size()))};
    return message_;
  }

  static Stamp stamp_of(const Varied& message, std::size_t size) {
    bool intact = message.body.size() == size_for(message.stamp, size);
    for (std::size_t at = 0; at < message.body.size(); at += 64) intact &= message.body[at] == kFiller;
    return intact ? message.stamp : kDamaged;
  }

 private:
  static constexpr char kFiller = 'v';

  // Each doubling of the size is as likely as the next.
  static std::size_t size_for(Stamp stamp, std::size_t most) {
    const std::uint64_t random = scattered(stamp);
    const std::size_t top = most >> (random % std::bit_width(most / kMinBytes));
    return top - (random >> 8) % (top / 2);
  }

  std::string bytes_;
  Varied message_;
};

// A Buffer must not change while it is in flight. So that neighbours differ all the same, bodies are
// overlapping slices of one constant pattern.
template <>
class Source<Large> {
 public:
  Source(verbline::Runtime& runtime, std::size_t size) {
    const verbline::Buffer whole = runtime.allocate(size + kBodies * kShift);
    for (std::size_t at = 0; at < whole.size(); ++at) whole.data()[at] = pattern(at);
    for (std::size_t body = 0; body < kBodies; ++body) {
      messages_.push_back({0, whole.slice(body * kShift, size)});
    }
  }

  const Large& stamped(Stamp stamp) {
    Large& message = messages_[number_of(stamp) % kBodies];
    message.stamp = stamp;
    return message;
  }

  static Stamp stamp_of(const Large& message, std::size_t size) {
    if (message.body.size() != size) return kDamaged;
    const std::size_t start = number_of(message.stamp) % kBodies * kShift;
    for (const std::size_t at : {std::size_t{0}, size / 2, size - 1}) {
      if (message.body.data()[at] != pattern(start + at)) return kDamaged;
    }
    return message.stamp;
  }

 private:
  static constexpr std::size_t kBodies = 13;
  static constexpr std::size_t kShift = 64;

  static std::byte pattern(std::size_t at) { return static_cast<std::byte>(at / kShift); }

  std::vector<Large> messages_;
};

// A message that could not be decoded counts as damaged.
template <class T>
[[gnu::always_inline]] inline Stamp stamp_of(const verbline::Message<T>& message, std::size_t size) {
  return message ? Source<T>::stamp_of(*message, size) : kDamaged;
}

constexpr bool travels_as_view(std::size_t size, Style style) {
  return style == Style::headers_only && size > 64 && size <= kMaxEagerBytes;
}

constexpr std::string_view type_name(std::size_t size, Style style) {
  if (style == Style::mixed) return "struct with a std::string_view";
  if (size > kMaxEagerBytes) return "Buffer";
  if (travels_as_view(size, style)) return "std::string_view";
  return std::has_single_bit(size) ? "struct" : "std::string";
}

// Calls visit(std::type_identity<T>) with the type that type_name() names.
template <std::size_t Bytes = kMinBytes, class Visit>
auto with_message_type(std::size_t size, Style style, const Visit& visit) {
  if constexpr (Bytes <= kMaxEagerBytes) {
    if (size == Bytes && type_name(size, style) == "struct") return visit(std::type_identity<Fixed<Bytes>>{});
    return with_message_type<2 * Bytes>(size, style, visit);
  } else {
    if (style == Style::mixed) return visit(std::type_identity<Varied>{});
    if (size > kMaxEagerBytes) return visit(std::type_identity<Large>{});
    if (travels_as_view(size, style)) return visit(std::type_identity<std::string_view>{});
    return visit(std::type_identity<std::string>{});
  }
}

}  // namespace bench

// The byte-level tools under detail/encoding/encoding.hpp and detail/encoding/decoding.hpp.
#pragma once
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "verbline/buffer.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

static_assert(std::endian::native == std::endian::little, "the wire format is the host's byte order");

using Bytes = std::span<const std::byte>;

inline constexpr std::size_t kMaxEagerBytes = 32 << 10;  // a larger message is pulled by its receiver
inline constexpr std::size_t kMaxAttachments = 1024;     // further Buffers are copied into the body
inline constexpr unsigned kMaxNesting = 256;             // of vectors, maps and sets; it bounds the stack

// Whether a Buffer travels beside the body instead of being copied into it.
constexpr bool is_attached(std::size_t size, std::size_t attached_so_far) {
  return size > kMaxEagerBytes && attached_so_far < kMaxAttachments;
}

VERBLINE_API void require_cpu_access(const Buffer&);  // throws unsupported

// Has Encoder's calls, and only counts.
struct Measure {
  std::size_t body = 0;
  std::size_t attached_bytes = 0;
  std::size_t attachments = 0;

  std::size_t total() const { return body + attached_bytes; }
  void put(const void* /*from*/, std::size_t size) { body += size; }
  template <class Fill>
  void fill(std::size_t size, Fill /*fill*/) {
    body += size;
  }
  std::size_t attached() const { return attachments; }
  void attach(const Buffer& buffer) {
    attached_bytes += buffer.size();
    ++attachments;
  }
};

// Writes into room that a Measure of the same value has sized.
struct Encoder {
  std::byte* cursor;
  std::vector<Buffer>* attachments = nullptr;  // may be null if the Measure found none

  void put(const void* from, std::size_t size) {
    if (size != 0) std::memcpy(cursor, from, size);
    cursor += size;
  }
  template <class Fill>
  void fill(std::size_t size, Fill fill) {
    fill(std::span(cursor, size));
    cursor += size;
  }
  std::size_t attached() const { return attachments == nullptr ? 0 : attachments->size(); }
  void attach(const Buffer& buffer) const {
    if (attachments != nullptr) attachments->push_back(buffer);
  }
};

[[noreturn]] VERBLINE_API void throw_size_changed();

// For values with a Codec, which could give another size than it gave the Measure.
struct BoundedEncoder {
  Encoder& out;
  std::size_t left;

  void put(const void* from, std::size_t size) {
    use(size);
    out.put(from, size);
  }
  template <class Fill>
  void fill(std::size_t size, Fill fill) {
    use(size);
    out.fill(size, fill);
  }
  std::size_t attached() const { return out.attached(); }
  void attach(const Buffer& buffer) const { out.attach(buffer); }
  void use(std::size_t size) {
    if (size > left) throw_size_changed();
    left -= size;
  }
};

// Seven bits a byte, lowest first.
template <class Out>
void put_varint(Out& out, std::uint64_t number) {
  do {
    const auto byte = static_cast<std::uint8_t>(number > 0x7f ? number | 0x80 : number);
    out.put(&byte, 1);
    number >>= 7;
  } while (number != 0);
}

// Reads untrusted bytes, each at most once.
struct Decoder {
  Bytes body;
  std::span<const Buffer> attachments{};
  unsigned nesting = 0;
  bool over_limit = false;
  std::uint64_t may_allocate = 0;  // one byte on the wire can stand for a large element
  void* decoded = nullptr;         // a DecodedAhead, if another thread has done the work

  bool allot(std::uint64_t count, std::size_t unit = 1) {
    over_limit = count > may_allocate / unit;
    if (!over_limit) may_allocate -= count * unit;
    return !over_limit;
  }
  bool take(std::size_t size, Bytes& taken) {
    if (size > body.size()) return false;
    taken = body.first(size);
    body = body.subspan(size);
    return true;
  }
  bool get(void* to, std::size_t size) {
    Bytes taken;
    if (!take(size, taken)) return false;
    if (size != 0) std::memcpy(to, taken.data(), size);
    return true;
  }
  bool get_varint(std::uint64_t& number) {
    number = 0;
    std::uint8_t byte = 0;
    for (unsigned shift = 0; shift < 64 && get(&byte, 1); shift += 7) {
      number |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return true;
    }
    return false;
  }
};

VERBLINE_API Buffer copy_to_buffer(Bytes);

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

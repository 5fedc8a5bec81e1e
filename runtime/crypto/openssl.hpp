// What every use of OpenSSL needs.
#pragma once
#include <memory>
#include <string>

#include "base/descriptor.hpp"

namespace verbline::VERBLINE_ABI::detail {

template <auto free>
struct FreeWith {
  template <class Object>
  void operator()(Object* object) const {
    const ForkGuard guard;
    free(object);
  }
};

template <class Object, auto free>
using Owned = std::unique_ptr<Object, FreeWith<free>>;

// Held around the calls that may take OpenSSL's locks, which a child of fork() would find held, or read its
// configuration file. It leaves none of our errors in the thread's queue, where the host would find them.
class InOpenSsl : Immovable {
 public:
  InOpenSsl() noexcept;
  ~InOpenSsl();

 private:
  Opening opening_;
};

std::string openssl_reason();  // of the thread's latest error

// For calls that fail only without memory, or where OpenSSL is configured without an algorithm.
[[noreturn]] void throw_openssl_failure(const char* doing);

inline void require_openssl(bool succeeded, const char* doing) {
  if (!succeeded) [[unlikely]]
    throw_openssl_failure(doing);
}

inline const unsigned char* unsigned_chars(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}

inline unsigned char* unsigned_chars(std::byte* bytes) { return reinterpret_cast<unsigned char*>(bytes); }

}  // namespace verbline::VERBLINE_ABI::detail

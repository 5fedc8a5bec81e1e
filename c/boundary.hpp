// What every call of the C API passes through: exceptions become statuses, and arguments are checked.
#pragma once
#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "verbline/verbline.h"

namespace verbline::VERBLINE_ABI::detail::c {

verbline_status report(const Error&) noexcept;  // keeps it for verbline_last_error
verbline_status report_current_exception() noexcept;
inline verbline_status report(const std::optional<Error>& error) noexcept {
  return error ? report(*error) : VERBLINE_OK;
}

// `work` returns nothing, or a status.
template <class Work>
verbline_status guarded(Work work) noexcept try {
  if constexpr (std::is_void_v<decltype(work())>) {
    work();
    return VERBLINE_OK;
  } else {
    return work();
  }
} catch (...) {
  return report_current_exception();
}

[[noreturn]] void throw_null(const char* what);

template <class T>
T& given(T* pointer, const char* what) {
  if (pointer == nullptr) throw_null(what);
  return *pointer;
}
inline std::string_view text(const char* pointer, const char* what) { return &given(pointer, what); }

template <class T>
std::span<T> array(T* first, std::size_t count, const char* what) {
  if (count != 0) given(first, what);
  return {first, count};
}

// The place for the result is checked before anything is done.
template <class Handle, class Make>
verbline_status create(Handle** result, Make make) noexcept {
  return guarded([&] {
    Handle*& place = given(result, "the place for the result");
    place = new Handle(make());
  });
}

template <class Make>
verbline_status give_text(char** result, Make make) noexcept {
  return guarded([&] {
    char*& place = given(result, "the place for the text");
    char* const copy = strdup(make().c_str());
    if (copy == nullptr) throw std::bad_alloc();
    place = copy;
  });
}

// Members that an older caller lacks keep their defaults, and those of a newer one must be zero. So an
// options struct must never end in padding.
void read_options(const void* from, std::span<std::byte> into);
template <class Options>
Options options_or(const Options* from, Options defaults = {}) {
  static_assert(std::has_unique_object_representations_v<Options>);
  if (from != nullptr) read_options(from, std::as_writable_bytes(std::span(&defaults, 1)));
  return defaults;
}

inline std::function<void()> bound(verbline_callback callback, void* user) {
  if (callback == nullptr) return {};
  return [=] { callback(user); };
}

// For an enumeration whose last value is `last`. `names` is how the header spells them all.
template <class Enum>
Enum choice(std::int64_t value, Enum last, const char* what, const char* names) {
  if (value < 0 || value > static_cast<std::int64_t>(last))
    throw errorf(Errc::bad_config, "{} is {}; it must be one of {}", what, value, names);
  return static_cast<Enum>(value);
}

inline std::vector<std::string> texts(const char* const* first, std::size_t count, const char* list,
                                      const char* entry) {
  std::vector<std::string> all;
  for (const char* each : array(first, count, list)) all.emplace_back(text(each, entry));
  return all;
}

template <class Pair>
std::vector<Pair> pairs(const verbline_pair* first, std::size_t count) {
  std::vector<Pair> all;
  for (const auto& [name, value] : array(first, count, "a list of pairs"))
    all.push_back({&given(name, "a pair's name"), &given(value, "a pair's value")});
  return all;
}

}  // namespace verbline::VERBLINE_ABI::detail::c

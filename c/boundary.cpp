#include "c/boundary.hpp"

#include "base/ranges.hpp"
#include "verbline/detail/waiting/thread_slot.hpp"

namespace verbline::VERBLINE_ABI::detail::c {
namespace {

static_assert(VERBLINE_BAD_ADDRESS == static_cast<int>(Errc::bad_address) &&
              VERBLINE_TOO_SLOW == static_cast<int>(Errc::too_slow));

using LastError = ThreadSlot<std::optional<Error>>;

}  // namespace

verbline_status report(const Error& error) noexcept {
  LastError::get() = error;
  return static_cast<verbline_status>(error.errc());
}

verbline_status report_current_exception() noexcept try { throw; } catch (const Error& error) {
  return report(error);
} catch (const std::bad_alloc&) {
  return report(bare_error(Errc::out_of_memory));
} catch (const std::exception& error) {  // the system ran out of something else, such as threads
  return report(make_error(Errc::out_of_memory, [&] { return std::string(error.what()); }));
} catch (...) {
  return report(bare_error(Errc::unsupported));
}

void throw_null(const char* what) { throw errorf(Errc::bad_config, "{} is NULL", what); }

void read_options(const void* from, std::span<std::byte> into) {
  constexpr std::size_t kMostBytes = 4096;
  const std::size_t size = *static_cast<const std::size_t*>(from);
  if (size < sizeof size || size > kMostBytes || size % sizeof size != 0)
    throw errorf(Errc::bad_config, "the options' struct_size is {}; set it to the sizeof the struct", size);
  const Bytes all(static_cast<const std::byte*>(from), size);
  const std::size_t known = std::min(size, into.size());
  if (any_of(all.subspan(known), [](std::byte each) { return each != std::byte{}; }))
    throw Error(Errc::unsupported,
                "an option is set that this release of verbline lacks; upgrade the library");
  std::ranges::copy(all.first(known), into.begin());
}

}  // namespace verbline::VERBLINE_ABI::detail::c

const char* verbline_last_error() {
  const auto& error = verbline::detail::c::LastError::get();
  return error ? error->what() : "";
}

bool verbline_last_call_may_have_run() {
  const auto& error = verbline::detail::c::LastError::get();
  return error && error->may_have_run();
}

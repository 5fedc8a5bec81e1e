#include <array>
#include <vector>

#include "base/failure.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace {

constexpr std::array<std::string_view, 25> kErrcNames{
    "bad_address",    "bad_config",    "no_device",        "out_of_memory",   "address_in_use",
    "unreachable",    "refused",       "version_mismatch", "no_such_mailbox", "mailbox_exists",
    "mailbox_closed", "type_mismatch", "too_large",        "malformed",       "timed_out",
    "closed",         "peer_closed",   "peer_lost",        "peer_restarted",  "would_deadlock",
    "remote_error",   "cancelled",     "revoked",          "unsupported",     "too_slow"};
static_assert(kErrcNames.size() == static_cast<std::size_t>(Errc::too_slow));

class Category final : public std::error_category {
 public:
  const char* name() const noexcept override { return "verbline"; }
  std::string message(int value) const override { return std::string(to_string(static_cast<Errc>(value))); }
};

}  // namespace

const std::error_category& error_category() noexcept {
  // Never destroyed, since the application's exit code may still compare errors.
  alignas(Category) static std::array<std::byte, sizeof(Category)> space;
  static const Category& category = *new (space.data()) Category;
  return category;
}

std::error_code make_error_code(Errc errc) noexcept { return {static_cast<int>(errc), error_category()}; }

std::string_view to_string(Errc errc) noexcept {
  const auto index = static_cast<std::size_t>(errc) - 1;
  return index < kErrcNames.size() ? kErrcNames[index] : "unknown";
}

Error::Error(Errc errc, const std::string& sentence, bool may_have_run)
    : std::system_error(make_error_code(errc)),
      sentence_(std::make_shared<const std::string>(sentence)),
      may_have_run_(may_have_run) {}

const char* Error::what() const noexcept { return sentence_->c_str(); }

const Error& detail::bare_error(Errc errc, bool may_have_run) {
  // Never destroyed, since a Runtime in a static may end after it.
  static const auto& errors = *new std::vector<Error>([] {
    std::vector<Error> all;
    for (std::size_t index = 0; index < 2 * kErrcNames.size(); ++index) {
      all.emplace_back(static_cast<Errc>(index / 2 + 1),
                       std::string(kErrcNames[index / 2]) + " (memory has run out, so there are no details)",
                       index % 2 != 0);
    }
    return all;
  }());
  return errors[2 * (static_cast<std::size_t>(errc) - 1) + (may_have_run ? 1 : 0)];
}

std::shared_ptr<const Error> detail::share(const Error& error) noexcept try {
  return std::make_shared<const Error>(error);
} catch (const std::bad_alloc&) {
  return {std::shared_ptr<void>(), &bare_error(error.errc(), error.may_have_run())};
}

}  // namespace VERBLINE_ABI
}  // namespace verbline

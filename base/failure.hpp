// Reporting a failure must work when memory has run out, since that is often the failure.
#pragma once
#include <new>

#include "base/text.hpp"
#include "verbline/error.hpp"

namespace verbline::VERBLINE_ABI::detail {

template <class... Args>
Error errorf(Errc errc, fmt::format_string<Args...> words, Args&&... args) {
  return {errc, fmt::format(words, std::forward<Args>(args)...)};
}

// Errors with their code and no details. A runtime makes them as it starts; from then on this cannot fail.
const Error& bare_error(Errc, bool may_have_run = false);

// An Error with the sentence that `words` returns, or else a bare one.
template <class Words>
Error make_error(Errc errc, Words words, bool may_have_run = false) noexcept try {
  return {errc, words(), may_have_run};
} catch (const std::bad_alloc&) {
  return bare_error(errc, may_have_run);
}

VERBLINE_API std::shared_ptr<const Error> share(const Error&) noexcept;

// For what is better left out than allowed to stop its caller, such as a log line.
template <class Work>
void if_memory_allows(Work work) noexcept try {
  work();
} catch (const std::bad_alloc&) {
}

}  // namespace verbline::VERBLINE_ABI::detail

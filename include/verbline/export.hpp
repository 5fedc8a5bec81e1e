#pragma once

// Marks what the shared library exports; everything else is hidden.
#define VERBLINE_API __attribute__((visibility("default")))

// Every symbol lies in this inline namespace, so that two releases can meet in one process. It changes with
// the ABI.
#define VERBLINE_ABI v0_3

// From here on, `namespace verbline::detail` reopens this one, in a form that editors and ctags can read.
namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {}
}  // namespace VERBLINE_ABI
}  // namespace verbline

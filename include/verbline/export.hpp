#pragma once

// Marks what the shared library exports; everything else is hidden.
#define VERBLINE_API __attribute__((visibility("default")))

// Every symbol lies in this inline namespace, so that two releases can meet in one process. It changes with
// the ABI.
#define VERBLINE_ABI v0_3

// It is declared here so that the library's own files can reopen it without `inline`, which ctags cannot read
// in a nested name.
namespace verbline {
inline namespace VERBLINE_ABI {}
}  // namespace verbline

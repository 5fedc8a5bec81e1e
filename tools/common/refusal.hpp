// Which of a program's options could answer a listener's refusal.
#pragma once
#include <string_view>

#include "verbline/error.hpp"

namespace verbline::tools {

inline std::string_view options_for_refusal(const Error& error) {
  if (std::string_view(error.what()).find("certificate") != std::string_view::npos)
    return "--certificate, --private-key, --trusted-roots and --expect-identity";
  return "a secret from --secret-file or VERBLINE_SECRET";
}

}  // namespace verbline::tools

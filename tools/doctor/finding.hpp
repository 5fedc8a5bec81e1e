#pragma once
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "transport/verbs/host/diagnosis.hpp"

namespace verbline::doctor {

enum class Verdict { ok, note, warning, failed };

struct Finding {
  std::string step;
  Verdict verdict;
  std::string detail;
  std::string fix{};
};

// The findings about one subject: this host, or an address.
struct Examination {
  std::string subject;
  std::vector<Finding> findings{};

  void pass(std::string step, std::string detail) {
    findings.push_back({std::move(step), Verdict::ok, std::move(detail)});
  }
  void add(std::string step, Verdict verdict, const detail::verbs::Problem& problem) {
    findings.push_back({std::move(step), verdict, problem.what, problem.fix});
  }
  const Finding* first_failure() const {
    const auto failed = [](const Finding& finding) { return finding.verdict == Verdict::failed; };
    const auto found = std::find_if(findings.begin(), findings.end(), failed);
    return found == findings.end() ? nullptr : &*found;
  }
};

}  // namespace verbline::doctor

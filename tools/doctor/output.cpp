#include "tools/doctor/output.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <span>

#include "base/text.hpp"

namespace verbline::doctor {
namespace {

using detail::printable;
using Json = nlohmann::ordered_json;

std::string verdict_name(Verdict verdict) {
  constexpr std::array kNames{"ok", "note", "warning", "failed"};
  return kNames[static_cast<std::size_t>(verdict)];
}

std::string padded(std::string word, std::size_t width) {
  word.resize(std::max(width, word.size() + 1), ' ');
  return word;
}

Json json_of(const Finding& finding) {
  return {{"step", finding.step},
          {"verdict", verdict_name(finding.verdict)},
          {"detail", finding.detail},
          {"fix", finding.fix}};
}

}  // namespace

const Finding* deciding_failure(const std::vector<Examination>& examinations) {
  for (const Examination& examination : std::span(examinations).subspan(examinations.size() > 1 ? 1 : 0)) {
    if (const Finding* failure = examination.first_failure()) return failure;
  }
  return nullptr;
}

std::string as_text(const Examination& examination) {
  constexpr std::size_t kVerdictWidth = 9;
  constexpr std::size_t kStepWidth = 16;
  std::string out = printable(examination.subject) + "\n";
  for (const Finding& finding : examination.findings) {
    out += fmt::format("  {}{}{}\n", padded(verdict_name(finding.verdict), kVerdictWidth),
                       padded(finding.step, kStepWidth), printable(finding.detail));
    if (!finding.fix.empty())
      out += fmt::format("  {}fix: {}\n", padded("", kVerdictWidth + kStepWidth), printable(finding.fix));
  }
  return out;
}

std::string as_text(const std::vector<Examination>& examinations) {
  std::string out;
  for (const Examination& examination : examinations) out += as_text(examination);
  const Finding* failure = deciding_failure(examinations);
  if (failure == nullptr) return out + "RDMA is usable.\n";
  return fmt::format("{}RDMA is not usable. The first step that fails: {}.\n", out, failure->step);
}

std::string as_json(const std::vector<Examination>& examinations) {
  const Finding* failure = deciding_failure(examinations);
  Json report{{"usable", failure == nullptr},
              {"first_failure", failure == nullptr ? Json() : json_of(*failure)},
              {"examinations", Json::array()}};
  for (const Examination& examination : examinations) {
    Json findings = Json::array();
    for (const Finding& finding : examination.findings) findings.push_back(json_of(finding));
    report["examinations"].push_back({{"subject", examination.subject}, {"findings", findings}});
  }
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace verbline::doctor

#include "bench/program/report.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

namespace bench {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";

// `value` is in the first of `units`, each of which is 1,000 times the one before.
std::string scaled(double value, const std::array<std::string_view, 4>& units) {
  std::size_t unit = 0;
  for (; value >= 1000 && unit + 1 < units.size(); ++unit) value /= 1000;
  return fmt::format("{:.4g} {}", value, units.at(unit));
}

}  // namespace

void Report::add_text(std::string key, std::string label, const std::string& text) {
  rows_.push_back({std::move(key), std::move(label), text, text});
}

void Report::add_count(std::string key, std::string label, std::uint64_t count) {
  rows_.push_back({std::move(key), std::move(label), count, std::to_string(count)});
}

void Report::add_number(std::string key, std::string label, double value, std::string_view unit) {
  rows_.push_back({std::move(key), std::move(label), value, fmt::format("{:.3g}{}", value, unit)});
}

void Report::add_rate(std::string key, std::string label, double per_second, std::string_view unit) {
  rows_.push_back({std::move(key), std::move(label), per_second,
                   fmt::format("{}{}/s", scaled(per_second, {"", "k", "M", "G"}), unit)});
}

void Report::add_time(const std::string& key, std::string label, Seconds time) {
  rows_.push_back({key + "_us", std::move(label), time.count() * 1e6,
                   scaled(time.count() * 1e9, {"ns", "us", "ms", "s"})});
}

void Report::add_quantiles(const std::string& key, const std::string& label, const Histogram& times) {
  add_time(key + "_p50", label + " p50", times.quantile(0.5));
  add_time(key + "_p99", label + " p99", times.quantile(0.99));
  add_time(key + "_p999", label + " p99.9", times.quantile(0.999));
  add_time(key + "_mean", label + " mean", times.mean());
}

std::string Report::table() const {
  std::size_t width = 0;
  for (const Row& row : rows_) width = std::max(width, row.label.size());
  std::string text;
  for (const Row& row : rows_) text += fmt::format("{:{}}  {}\n", row.label, width, row.shown);
  return text;
}

std::string Report::json() const {
  nlohmann::ordered_json object;
  for (const Row& row : rows_) std::visit([&](const auto& value) { object[row.key] = value; }, row.value);
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

Progress::Progress(std::string_view unit) : unit_(unit), on_terminal_(isatty(STDERR_FILENO) == 1) {}

Progress::~Progress() {
  if (on_terminal_) std::ignore = write(STDERR_FILENO, kClearLine.data(), kClearLine.size());
}

void Progress::show(double fraction, std::uint64_t count) {
  constexpr std::size_t kBarWidth = 30;
  if (!on_terminal_ || Clock::now() < next_show_) return;
  next_show_ = Clock::now() + std::chrono::milliseconds(200);
  const std::string bar(static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * kBarWidth), '#');
  fmt::print(stderr, "{}[{:{}}] {} {}", kClearLine, bar, kBarWidth, count, unit_);
}

}  // namespace bench

// What the benchmark shows: a line of progress while it runs, then a table or JSON.
#pragma once
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "bench/program/clocks.hpp"
#include "bench/program/histogram.hpp"

namespace bench {

class Report {
 public:
  // `key` is for JSON and ends in the unit, if there is one; `label` is for the table.
  void add_text(std::string key, std::string label, const std::string& text);
  void add_count(std::string key, std::string label, std::uint64_t count);
  void add_number(std::string key, std::string label, double value, std::string_view unit = {});
  void add_rate(std::string key, std::string label, double per_second, std::string_view unit);
  void add_time(const std::string& key, std::string label, Seconds);  // the key gets "_us"
  void add_quantiles(const std::string& key, const std::string& label, const Histogram&);

  std::string table() const;
  std::string json() const;

 private:
  struct Row {
    std::string key;
    std::string label;
    std::variant<std::string, std::uint64_t, double> value;
    std::string shown;
  };

  std::vector<Row> rows_;
};

// One line on stderr, if that is a terminal. It is gone when this is.
class Progress {
 public:
  explicit Progress(std::string_view unit);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  Progress(Progress&&) = delete;
  Progress& operator=(Progress&&) = delete;
  ~Progress();

  void show(double fraction, std::uint64_t count);

 private:
  std::string_view unit_;
  bool on_terminal_;
  Clock::time_point next_show_{};
};

}  // namespace bench

#pragma once
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string_view>

#include "base/failure.hpp"
#include "base/platform.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Safe from any thread. The host's sink runs inside these calls, so hold no lock of your own.
class Log : Immovable {
 public:
  using Sink = PlainFunction<LogLevel, std::string_view>;
  static constexpr Duration kQuietPeriod = 10s;

  Log(Platform&, Sink);

  // Writes one printable line. Lines on the same `topic` (by default, the same line) within the next
  // kQuietPeriod collapse into a count. If they are about different peers, each is a `subject`: the first
  // 32 get a line of their own, and the count names the others.
  void write(LogLevel, std::string_view line, std::string_view topic = {},
             std::string_view subject = {}) noexcept;
  template <class... Args>
  void warn(std::string_view topic, fmt::format_string<Args...> words, Args&&... args) {
    write(LogLevel::warning, fmt::format(words, std::forward<Args>(args)...), topic);
  }
  void report(std::string_view what, const std::exception&) noexcept;  // as an error, if memory allows
  // Writes the counts whose quiet period has ended.
  void flush() noexcept;
  // Writes every count; the sink is never called afterwards.
  void close() noexcept;

 private:
  struct Repeats {
    TimePoint quiet_until;
    LogLevel level;
    std::size_t count = 0;
    std::string last_line{};
    std::set<std::string, std::less<>> subjects{};
    std::vector<std::string> folded_subjects{};
  };

  void flush_due(TimePoint now);
  void emit(LogLevel, std::string_view line);

  Platform& platform_;
  std::recursive_mutex mutex_;  // the sink may call back into the runtime
  Sink sink_;
  std::map<std::string, Repeats, std::less<>> topics_;
};

}  // namespace verbline::VERBLINE_ABI::detail

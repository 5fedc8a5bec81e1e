#include "base/log.hpp"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "base/process/fork.hpp"
#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kMaxTopics = 256;
constexpr std::size_t kMaxLineBytes = 4096;
constexpr std::size_t kSubjectsWithLine = 32;
constexpr std::size_t kMaxSubjects = 16384;  // of one topic
constexpr std::size_t kSubjectsInLine = 32;

// The application's exit code may make a Runtime after spdlog's registry has been destroyed.
std::shared_ptr<spdlog::logger> logger_of_host() {
  static constinit std::atomic<bool> registry_is_gone{false};
  if (registry_is_gone) return nullptr;
  std::shared_ptr<spdlog::logger> logger = spdlog::get("verbline");
  struct Witness : Immovable {
    ~Witness() { registry_is_gone = true; }
  };
  static const Witness witness;  // made after the registry, and so destroyed before it
  return logger;
}

// No lock of spdlog's may be held at a fork, or a runtime in the child would wait for it. Log has its own.
Log::Sink spdlog_sink() {
  const ForkGuard guard;
  std::shared_ptr<spdlog::logger> logger = logger_of_host();
  if (!logger) {  // kept out of spdlog's registry, which belongs to the host
    logger = std::make_shared<spdlog::logger>("verbline", std::make_shared<spdlog::sinks::stderr_sink_st>());
    logger->set_level(spdlog::level::warn);
  }
  return [logger](LogLevel level, std::string_view line) {
    constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                 spdlog::level::err};
    logger->log(kLevels[static_cast<std::size_t>(level)], spdlog::string_view_t(line.data(), line.size()));
  };
}

}  // namespace

Log::Log(Platform& platform, Sink sink)
    : platform_(platform), sink_(sink ? std::move(sink) : spdlog_sink()) {}

void Log::write(LogLevel level, std::string_view line, std::string_view topic,
                std::string_view subject) noexcept try {
  const std::lock_guard lock(mutex_);
  const TimePoint now = platform_.coarse_now();
  flush_due(now);
  line = line.substr(0, kMaxLineBytes);
  if (topic.empty()) topic = line;
  const std::string overflow = fmt::format("overflow {}", static_cast<int>(level));
  if (topics_.size() >= kMaxTopics && !topics_.contains(topic)) topic = overflow;
  const auto [entry, first] = topics_.try_emplace(std::string(topic), Repeats{now + kQuietPeriod, level});
  Repeats& repeats = entry->second;
  const bool is_new =
      !subject.empty() && repeats.subjects.size() < kMaxSubjects && repeats.subjects.emplace(subject).second;
  if (first || (is_new && repeats.subjects.size() <= kSubjectsWithLine)) return emit(level, line);
  if (is_new) repeats.folded_subjects.emplace_back(subject);
  ++repeats.count;
  repeats.last_line = line;
} catch (...) {  // out of memory: there is nowhere left to say so
}

void Log::report(std::string_view what, const std::exception& error) noexcept {
  if_memory_allows([&] { write(LogLevel::error, fmt::format("{}: {}", what, error.what())); });
}

void Log::flush() noexcept try {
  const std::lock_guard lock(mutex_);
  flush_due(platform_.coarse_now());
} catch (...) {
}

void Log::close() noexcept try {
  const std::lock_guard lock(mutex_);
  flush_due(kNever);
  sink_ = nullptr;
} catch (...) {
}

void Log::flush_due(TimePoint now) {
  std::vector<Repeats> due;
  for (auto entry = topics_.begin(); entry != topics_.end();) {
    const bool ended = entry->second.quiet_until <= now;
    if (ended && entry->second.count > 0) due.push_back(std::move(entry->second));
    entry = ended ? topics_.erase(entry) : std::next(entry);
  }
  for (const Repeats& repeats : due) {
    emit(repeats.level, fmt::format("{} (repeated {} time{})", repeats.last_line, repeats.count,
                                    repeats.count == 1 ? "" : "s"));
    for (std::span rest = repeats.folded_subjects; !rest.empty();) {
      const auto some = rest.first(std::min(rest.size(), kSubjectsInLine));
      emit(repeats.level, fmt::format("those repeats were about {}", fmt::join(some, ", ")));
      rest = rest.subspan(some.size());
    }
  }
}

void Log::emit(LogLevel level, std::string_view line) try {
  if (sink_) sink_(level, printable(line));
} catch (...) {  // a failing sink must not take the runtime with it
}

}  // namespace verbline::VERBLINE_ABI::detail

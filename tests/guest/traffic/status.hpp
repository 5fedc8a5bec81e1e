// How the program and its script talk: a file of name=value words one way, SIGUSR1 the other.
#pragma once
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

#include "verbline/verbline.hpp"

namespace traffic {

inline constexpr std::chrono::milliseconds kTick(250);

// On the clock of /proc/uptime, which the scripts read.
inline std::uint64_t now_ms() {
  timespec time{};
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

inline void note(std::string_view text) {
  std::fprintf(stderr, "%.3f %.*s\n", static_cast<double>(now_ms()) / 1000, static_cast<int>(text.size()),
               text.data());
}

[[noreturn]] inline void fail(const std::string& why) {
  note("WRONG: " + why);
  std::_Exit(1);
}

inline std::size_t count_entries(const char* folder) {
  const std::filesystem::directory_iterator entries(folder);
  return std::distance(begin(entries), end(entries));
}

// The kernel goes on listing a thread for a moment after it has been joined.
inline std::size_t count_lasting_threads() {
  for (int tries = 0; tries < 200 && count_entries("/proc/self/task") > 1; ++tries) usleep(10'000);
  return count_entries("/proc/self/task");
}

// Made before any thread, so that all inherit the blocked signal.
class Cue {
 public:
  Cue() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Waits one tick at most. Ticks are long because each status costs an emulated CPU milliseconds.
  bool came() const {
    const timespec tick{0, std::chrono::nanoseconds(kTick).count()};
    return sigtimedwait(&signals_, nullptr, &tick) == SIGUSR1;
  }

 private:
  sigset_t signals_{};
};

class Status {
 public:
  explicit Status(std::string path) : path_(std::move(path)) {}

  void set(const std::string& name, std::string value) { words_[name] = std::move(value); }
  void set(const std::string& name, std::uint64_t value) { set(name, std::to_string(value)); }

  void read_metrics(const verbline::Runtime& runtime) {
    const std::string text = runtime.metrics();
    set("by_read", number_after(text, "\nverbline_large_transfers_total{via=\"read\""));
    set("by_chunks", number_after(text, "\nverbline_large_transfers_total{via=\"chunks\""));
    set("resumed", number_after(text, "\nverbline_large_transfers_total{via=\"resumed\""));
    set("moves_to_tcp", number_after(text, "\nverbline_transport_moves_total{to=\"tcp\""));
    set("moves_to_rdma", number_after(text, "\nverbline_transport_moves_total{to=\"rdma\""));
    set("paged_by_read", number_after(text, "\nverbline_transfer_bytes_total{via=\"read\""));
    set("paged_by_frames", number_after(text, "\nverbline_transfer_bytes_total{via=\"frames\""));
    set("rail0_bytes", of_rail(text, "read_bytes_total", '0'));
    set("rail1_bytes", of_rail(text, "read_bytes_total", '1'));
    set("rail1_failures", of_rail(text, "failures_total", '1'));
    set("buffer_bytes", number_after(text, "\nverbline_pool_used_bytes{use=\"buffers\""));
    set("heap_buffer_bytes", number_after(text, "\nverbline_heap_buffer_bytes"));
  }

  // Adds what the kernel and strict_verbs know, and replaces the file in one step.
  void write() {
    std::ostringstream process;
    process << std::ifstream("/proc/self/status").rdbuf();
    set("pinned_kib", number_after(process.str(), "\nVmPin:"));
    set("resident_kib", number_after(process.str(), "\nRssAnon:"));
    set("pid", getpid());
    set("reports", ++reports_);
    if (breaks_ != nullptr) set("breaks", breaks_());
    {
      std::ofstream out(path_ + ".new");
      for (const auto& [name, value] : words_) out << name << '=' << value << ' ';
      out << '\n';
    }
    std::filesystem::rename(path_ + ".new", path_);
  }

 private:
  static std::uint64_t number_after(const std::string& text, std::string_view label) {
    const std::size_t at = text.find(label);
    if (at == std::string::npos) fail("nothing reports " + std::string(label.substr(1)));
    return std::strtoull(text.c_str() + text.find_first_of(" \t", at), nullptr, 10);
  }

  // Devices are rxe0, siw1 and so on, and each has a series for each of the peer's addresses.
  static std::uint64_t of_rail(const std::string& text, std::string_view name, char rail) {
    const std::string label = "\nverbline_rail_" + std::string(name) + "{device=\"";
    std::uint64_t sum = 0;
    for (std::size_t at = text.find(label); at != std::string::npos; at = text.find(label, at + 1))
      if (text[at + label.size() + 3] == rail) sum += std::strtoull(&text[text.find(' ', at)], nullptr, 10);
    return sum;
  }

  using Counter = unsigned long();

  std::string path_;
  std::map<std::string, std::string> words_;
  std::uint64_t reports_ = 0;
  Counter* breaks_ = reinterpret_cast<Counter*>(dlsym(RTLD_DEFAULT, "strict_verbs_breaks"));
};

}  // namespace traffic

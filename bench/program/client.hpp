#pragma once
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "bench/program/commands.hpp"
#include "bench/program/control.hpp"

namespace bench {

// What every measurement needs: a runtime, its endpoints, and a run on the server.
class Client {
 public:
  // Returns with every endpoint connected.
  explicit Client(const Options&);

  verbline::Runtime& runtime() { return runtime_; }
  const verbline::Endpoint& endpoint(std::size_t index = 0) const { return endpoints_[index]; }

  Opened open(Work, const std::string& bare_host = {});
  // Once the server has checked `messages` in all. Throws if it has seen a wrong one.
  Tally tally(std::uint64_t messages);
  // Begins a report with the settings.
  Report report(std::string_view command) const;

  // Lets the runtime work for up to `wait`. With threads = 0 it returns once something has happened.
  void work(Nanoseconds wait);
  // These two throw when the first endpoint ends.
  void work_until(const std::function<bool()>& done);
  void work_for(double seconds, std::string_view unit, const std::function<std::uint64_t()>& count);

 private:
  void connect(std::size_t count);
  void require_alive() const;

  const Options& options_;
  bool threaded_;
  verbline::Runtime runtime_;
  std::vector<verbline::Endpoint> endpoints_;  // the busy ones first
  verbline::Caller<std::uint64_t, Tally> tally_;
  std::uint64_t run_ = 0;
};

// The longest that a healthy server may keep us waiting.
inline constexpr auto kPatience = std::chrono::seconds(120);

// Throws unless `wrong` is 0.
void require_none_wrong(std::uint64_t wrong);

}  // namespace bench

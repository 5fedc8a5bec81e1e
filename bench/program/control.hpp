// How a client sets up a run on the server, and reads the server's counts.
#pragma once
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

#include "bench/program/messages.hpp"

namespace bench {

inline constexpr std::string_view kOpenService = "bench.open";
inline constexpr std::string_view kTallyService = "bench.tally";
inline constexpr std::string_view kEchoMailbox = "bench.echo";  // the client's
inline constexpr std::uint32_t kMaxMailboxes = 4000;

enum class Work : std::uint8_t { count, echo, answer };

struct Plan {
  static constexpr std::string_view message_name = "bench.Plan";
  Work work = Work::count;
  std::uint64_t size = 0;
  std::uint32_t mailboxes = 1;
  std::uint32_t lanes = 1;
  std::uint64_t window_bytes = 0;  // 0 lets the window grow
  std::string bare_host{};         // where to take bare rdma_cm connections too; empty: nowhere
  Style style = Style::checked;
  std::uint64_t bulk_size = 0;  // of the large messages beside the run; 0: none
  static constexpr auto message_fields =
      std::tuple{&Plan::work,         &Plan::size,      &Plan::mailboxes, &Plan::lanes,
                 &Plan::window_bytes, &Plan::bare_host, &Plan::style,     &Plan::bulk_size};
};

inline verbline::MailboxOptions mailbox_options(std::size_t window_bytes) {
  verbline::MailboxOptions options;
  if (window_bytes != 0) options.window_bytes = window_bytes;
  return options;
}

// The run lasts as long as the endpoint that opened it.
struct Opened {
  static constexpr std::string_view message_name = "bench.Opened";
  std::uint64_t run = 0;
  std::uint64_t bare_port = 0;
};

struct Tally {
  static constexpr std::string_view message_name = "bench.Tally";
  std::uint64_t received = 0;  // intact and in order
  std::uint64_t wrong = 0;
  std::int64_t clock_ns = 0;  // the server's
  std::int64_t cpu_ns = 0;
};

inline std::string mailbox_name(std::uint64_t run, std::size_t index) {
  return "bench." + std::to_string(run) + "." + std::to_string(index);
}

inline std::string bulk_mailbox_name(std::uint64_t run) { return mailbox_name(run, kMaxMailboxes); }

}  // namespace bench

#pragma once
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verbline/detail/callback.hpp"
#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

using Duration = std::chrono::nanoseconds;
inline constexpr Duration forever = Duration::max();

// How every call and setting takes a time. Any std::chrono duration converts to it, and one that is too long
// for a Duration, such as seconds::max(), becomes `forever`.
class Timeout : public Duration {
 public:
  constexpr Timeout() : Duration(0) {}
  template <class Rep, class Period>
  constexpr Timeout(
      std::chrono::duration<Rep, Period> time)  // NOLINT(google-explicit-constructor): it converts
      : Duration(saturated(time)) {}

 private:
  static constexpr Duration saturated(Duration time) { return time; }
  template <class Other>
  static constexpr Duration saturated(Other time) {
    constexpr double kLongest = 9.2e18;
    const double nanoseconds = std::chrono::duration<double, std::nano>(time).count();
    if (nanoseconds <= -kLongest) return -forever;
    if (!(nanoseconds < kLongest)) return forever;
    // A tick that is no whole number of nanoseconds would overflow on the way, by a multiplication.
    using Tick = std::ratio_divide<typename Other::period, Duration::period>;
    if constexpr (Tick::num != 1 && Tick::den != 1) {
      return std::chrono::ceil<Duration>(std::chrono::duration<double, std::nano>(nanoseconds));
    } else {
      return std::chrono::ceil<Duration>(time);
    }
  }
};

enum class LogLevel { debug, info, warning, error };

// One of several secrets. Its name is for this side alone, and never travels.
struct Key {
  std::string name;
  std::string secret;
};

// A certificate, and whom to believe. Each is PEM text of at most 1 MiB.
struct Tls {
  std::string certificate_chain{};  // ours first, then any intermediates
  std::string private_key{};        // not encrypted
  std::string trusted_roots{};      // one of these must vouch for the peer's certificate
};

// From the strictest on.
enum class Encryption {
  automatic,  // on when there is a secret, a key or a certificate
  messages,   // the same, but READs stay one-sided and in the clear, as device memory needs
  off,        // peers are still proved
};

// Checked by Runtime's constructor, which throws bad_config naming the member and its limits.
struct Config {
  std::string name{};        // shown to peers, at most 255 bytes; empty: the host name
  unsigned threads = 1;      // progress threads, at most 256; 0: the caller drives Runtime::poll()
  std::vector<int> cores{};  // one pinned progress thread each; overrides threads
  Timeout spin = std::chrono::microseconds(50);  // idle polling before sleeping; forever: never sleep
  // At least 1 MiB, of which Buffers may take half. 0: the library takes up to 1 GiB for itself, and
  // Runtime::allocate up to the host's memory besides.
  std::size_t max_pool_bytes = 0;
  std::size_t max_message_bytes = 256 << 20;
  unsigned max_endpoints = 16384;
  unsigned max_channels = 4096;                         // outboxes and callers on one endpoint, each way
  Timeout connect_timeout = std::chrono::seconds(10);   // an absent listener is retried this long
  Timeout link_timeout = std::chrono::seconds(2);       // wait for an answer before a link is replaced
  Timeout heartbeat = std::chrono::seconds(5);          // an idle link is probed this often
  Timeout recovery_timeout = std::chrono::seconds(30);  // outage after which the peer is lost
  bool remote_read = true;           // false: large messages travel in frames, and no memory is exposed
  std::string secret{};              // both ends must hold the same one; empty: none
  std::vector<std::string> allow{};  // CIDR blocks that may connect; empty: anyone
  // Called from any thread, one call at a time. Empty: spdlog's logger "verbline" if the host has
  // registered one, else warnings to stderr.
  detail::PlainFunction<LogLevel, std::string_view> log{};
  bool shm_any_user = false;  // true: shared-memory peers may belong to other users
  // What decoding one message may allocate, outside a Codec; 0: 8 x max_message_bytes.
  std::size_t max_decoded_bytes = 0;
  std::optional<std::uint8_t> traffic_class{};  // the ToS byte (DSCP << 2) of RDMA and TCP links, both ways
  std::optional<Timeout> ack_timeout{};         // of a QP, for one attempt; none: derived from link_timeout
  // RDMA links to one peer that share its large messages and transfers; 1: no striping.
  unsigned max_rails = 4;
  std::vector<Key> keys{};       // at most 64; any is accepted, beside `secret`, and dials use the first
  unsigned max_streams = 16384;  // on one endpoint, each way
  std::optional<Tls> tls{};      // every peer must then have a certificate, besides any secret or key
  Encryption encryption = Encryption::automatic;  // the stricter side's holds
};

struct MemoryOptions {
  bool pin = false;        // pin now, and throw if no device accepts it; never fall back to copying
  bool cpu_access = true;  // false: device memory. It moves by RDMA transfers alone, and is never touched
  int dmabuf_fd = -1;      // pin now through this dma-buf, from dmabuf_offset; the descriptor is duplicated
  std::uint64_t dmabuf_offset = 0;
  // Up to 64 RDMA devices by name, as in "mlx5_0", which alone may use the memory. Empty: any that accepts
  // it.
  std::vector<std::string> devices{};
};

// Each overrides the Config's link_timeout, heartbeat or recovery_timeout, for these endpoints only.
struct Timeouts {
  std::optional<Timeout> link{};
  std::optional<Timeout> heartbeat{};
  std::optional<Timeout> recovery{};
};

struct ConnectOptions {
  // Up to 16 numeric local addresses to dial from, tried in turn. Empty: every one that can reach the peer.
  std::vector<std::string> from{};
  std::optional<unsigned> thread{};  // the progress thread that owns the endpoint; none: the least busy
  Timeouts timeouts{};
  // With Config::tls, the URI, DNS name or IP address that the peer's certificate must have. Empty: the host
  // that was dialled. "*": any certificate that is trusted.
  std::string expect_identity{};
};

struct ListenOptions {
  std::optional<unsigned> thread{};  // the same, for every endpoint that it accepts
  Timeouts timeouts{};
};

// Names and values of any bytes, in order: at most 1,024 pairs, and 8 KiB in all.
using Metadata = std::vector<std::pair<std::string, std::string>>;

}  // namespace VERBLINE_ABI
}  // namespace verbline

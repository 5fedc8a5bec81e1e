#pragma once
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

enum class Errc {
  bad_address = 1,   // an address that cannot be parsed, resolved or used on this host
  bad_config,        // a Config, option or argument outside its limits
  no_device,         // no usable RDMA device for the address
  out_of_memory,     // the pool, RLIMIT_MEMLOCK, descriptors, max_endpoints or max_channels ran out
  address_in_use,    // something else listens there
  unreachable,       // nobody answered within connect_timeout
  refused,           // the peer turned us away: its secret, allow list or limits
  version_mismatch,  // the peer is not verbline, or speaks another wire version
  no_such_mailbox,
  mailbox_exists,
  mailbox_closed,
  type_mismatch,
  too_large,  // over max_message_bytes of either side
  malformed,  // bytes that break the protocol, or do not decode as the message type
  timed_out,
  closed,          // closed on this side, or an empty handle
  peer_closed,     // closed by the peer
  peer_lost,       // the peer died, or an outage outlasted recovery_timeout
  peer_restarted,  // another process now answers at the peer's address
  would_deadlock,  // a callback made a call that would have to wait
  remote_error,    // the service failed the call
  cancelled,
  revoked,      // the memory is no longer shared
  unsupported,  // the transport or the memory does not allow it, or the handle came through fork()
  too_slow,     // a subscription fell too far behind its topic
};

// These three are safe from any thread and never block.
VERBLINE_API const std::error_category& error_category() noexcept;
VERBLINE_API std::error_code make_error_code(Errc) noexcept;
VERBLINE_API std::string_view to_string(Errc) noexcept;  // the enumerator's name

// what() names the operation, the peer, the cause and, where one is known, the fix. Immutable.
class VERBLINE_API Error : public std::system_error {
 public:
  Error(Errc errc, const std::string& sentence, bool may_have_run = false);
  Error(const Error&) = default;  // and no move, so that what() always has its sentence
  Error& operator=(const Error&) = default;

  Errc errc() const noexcept { return static_cast<Errc>(code().value()); }
  // Of a failed call: false means that the handler did not run and never will.
  bool may_have_run() const noexcept { return may_have_run_; }
  const char* what() const noexcept override;

 private:
  std::shared_ptr<const std::string> sentence_;  // so that a copy cannot throw
  bool may_have_run_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline

template <>
struct std::is_error_code_enum<verbline::Errc> : std::true_type {};

// Puts the codes that verbs and rdma_cm report into words.
#pragma once

#include <string_view>

#include "transport/transport.hpp"
#include "transport/verbs/host/rdma_core.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// What a link sends through, as far as explanations need it.
struct PathFacts {
  std::string device;
  unsigned packet_bytes = 0;
  bool iwarp = false;
  unsigned packet_limit = 0;  // of our own port, where the peer chose packet_bytes

  bool mtu_too_small() const { return packet_limit != 0 && packet_limit < packet_bytes; }
};

constexpr unsigned bytes_of_mtu(unsigned code) { return 128U << code; }  // of an ibv_mtu

// Of a path whose MTU is too small here. The second leaves the words about any other path as they are.
std::string mtu_mismatch(const PathFacts&);
void add_mtu_mismatch(std::string& words, const PathFacts&);

// Of an error completion other than a flush.
Fault completion_fault(const ibv_wc&, const PathFacts&);
// Of a queue pair that stopped, when nothing said why.
Fault stopped_fault(const PathFacts&, bool after_a_revoke);
Fault short_read_fault(const PathFacts&);
Fault post_fault(int error, const PathFacts&);
Fault async_fault(ibv_event_type, std::string_view device);
Fault removal_fault(std::string_view device);
Fault disconnect_fault(std::string why = "the peer ended the RDMA connection");
Fault early_disconnect_fault(const PathFacts&);
// These two are of RDMA_CM_EVENT_REJECTED, and the second of one without a reason.
bool may_be_programs_rejection(int status);
Fault rejection_fault(int status, const SocketAddress& peer);
// Of a call that sets a connection up.
Fault setup_fault(std::string_view action, int error);

// Thrown on the control thread, and caught before it leaves the transport.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const Fault& fault)
      : std::runtime_error(fault.text), cause_(fault.cause), errc_(fault.errc) {}
  Fault fault() const { return {cause_, errc_, what()}; }

 private:
  Cause cause_;
  Errc errc_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs

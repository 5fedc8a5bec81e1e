#include "transport/verbs/host/faults.hpp"

#include <cerrno>

#include "base/text.hpp"
#include "transport/verbs/host/diagnosis.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

// Reasons of the InfiniBand connection manager, which RoCE shares. iWARP gives a negative errno instead.
constexpr int kNoListener = 8;
constexpr int kStaleConnection = 10;
constexpr int kInvalidMtu = 26;
constexpr int kConsumerRejected = 28;

Fault transfer_fault(std::string sentence) {
  return {Cause::transfer_error, Errc::unreachable, std::move(sentence)};
}

std::string_view meaning_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR: return "the peer sent more than a frame holds; check that it is verbline";
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
      return "the device could not use local memory; check that registered memory stays mapped";
    case IBV_WC_REM_ACCESS_ERR:
      return "the peer refused a READ of its memory; it may have just revoked its Share or given the "
             "transfer up";
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_BAD_RESP_ERR:
      return "one end could not make sense of the other's packets; check that both have the same MTU";
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
      return "the peer's device could not finish the transfer; see dmesg on that host";
    default:
      return "the device could not finish the transfer; check the port with `rdma link`, and see dmesg";
  }
}

}  // namespace

std::string mtu_mismatch(const PathFacts& path) {
  return fmt::format(
      "the dialler chose packets of {} bytes, and the MTU of {} allows only {}; give both ends the same with "
      "`ip link set INTERFACE mtu BYTES`",
      path.packet_bytes, path.device, path.packet_limit);
}

void add_mtu_mismatch(std::string& words, const PathFacts& path) {
  if (path.mtu_too_small())
    words = fmt::format("{} ({})", mtu_mismatch(path), words.substr(0, words.find("; ")));
}

Fault completion_fault(const ibv_wc& completion, const PathFacts& path) {
  // Credits rule out a working peer without a receive. One whose queue pair has just failed has none left.
  if (completion.status == IBV_WC_RNR_RETRY_EXC_ERR) {
    return transfer_fault(fmt::format(
        "completion status {} on {}: the peer's queue pair stopped taking frames, as it does once its own "
        "sends fail; see its log, and check that its MTU allows packets of {} bytes",
        static_cast<int>(completion.status), path.device, path.packet_bytes));
  }
  const std::string vendor =
      completion.vendor_err == 0 ? "" : fmt::format(", vendor code {}", completion.vendor_err);
  const std::string status =
      fmt::format("completion status {} on {} ({}{}): ", static_cast<int>(completion.status), path.device,
                  ibv_wc_status_str(completion.status), vendor);
  const bool unanswered =
      completion.status == IBV_WC_RETRY_EXC_ERR || completion.status == IBV_WC_RESP_TIMEOUT_ERR;
  return transfer_fault(fmt::format("{}{}", status,
                                    unanswered ? packets_lost(path.device, path.packet_bytes).sentence()
                                               : std::string(meaning_of(completion.status))));
}

Fault stopped_fault(const PathFacts& path, bool after_a_revoke) {
  // iWARP stops the queue pair as soon as TCP closes, ahead of the event that says so.
  if (path.iwarp) return {Cause::disconnected, Errc::unreachable, "the iWARP connection was closed or reset"};
  // Soft-RoCE says no more than this about a packet that it could not send, or a READ that it refused.
  return transfer_fault(fmt::format(
      "the queue pair on {} entered the error state, {} see dmesg, and check that the route is up and its "
      "MTU allows packets of up to {} bytes",
      path.device,
      after_a_revoke ? "as it does when the peer reads a Share that has just been revoked, which needs no "
                       "action; if none has,"
                     : "and the device gave no reason;",
      path.packet_bytes));
}

Fault short_read_fault(const PathFacts& path) {
  return transfer_fault(
      fmt::format("{} completed a READ without its last packet, as Soft-RoCE does when packets are lost; no "
                  "data is affected",
                  path.device));
}

Fault post_fault(int error, const PathFacts& path) {
  return transfer_fault(
      fmt::format("{} took no more work for the queue pair: {}", path.device, errno_text(error)));
}

Fault async_fault(ibv_event_type type, std::string_view device) {
  if (type == IBV_EVENT_PORT_ERR)
    return transfer_fault(fmt::format("the port of {} went down; check the cable and `rdma link`", device));
  if (type == IBV_EVENT_CQ_ERR)
    return transfer_fault(fmt::format("a completion queue of {} failed; see dmesg", device));
  if (type == IBV_EVENT_QP_ACCESS_ERR) {
    return transfer_fault(fmt::format(
        "{} refused a READ by the peer, as it does once a Share has been revoked or a transfer given up",
        device));
  }
  return transfer_fault(fmt::format("{} reported \"{}\"; see dmesg", device, ibv_event_type_str(type)));
}

Fault removal_fault(std::string_view device) {
  return {Cause::device_removed, Errc::no_device,
          fmt::format("device {} was removed or reset; see `rdma link` and dmesg", device)};
}

Fault disconnect_fault(std::string why) { return {Cause::disconnected, Errc::unreachable, std::move(why)}; }

Fault early_disconnect_fault(const PathFacts& path) {
  constexpr unsigned kFitsAnyEthernet = 1024;
  if (path.packet_bytes <= kFitsAnyEthernet) return disconnect_fault();
  return disconnect_fault(
      fmt::format("the peer ended the RDMA connection soon after it began; if that repeats, check that its "
                  "MTU allows packets of {} bytes",
                  path.packet_bytes));
}

// A program's rejection is a reset on siw and erdma, and a refusal on irdma and cxgb4, where an absent
// listener is a reset.
bool may_be_programs_rejection(int status) {
  return status == kConsumerRejected || status == -ECONNRESET || status == -ECONNREFUSED;
}

Fault rejection_fault(int status, const SocketAddress& peer) {
  switch (status) {
    case kNoListener: return nobody_listening(peer, false).fault();
    case -ECONNREFUSED:
    case -ECONNRESET: {
      Fault fault = absent_or_foreign_listener(peer).fault();
      fault.ending = Fault::Ending::reset;
      return fault;
    }
    case kConsumerRejected: return foreign_listener(peer).fault();
    case kStaleConnection: return disconnect_fault("the peer's kernel still remembers an earlier connection");
    case kInvalidMtu:
      return {
          Cause::no_route, Errc::unreachable,
          "the peer refused this side's MTU; give both ends the same with `ip link set INTERFACE mtu BYTES`"};
    default:
      return disconnect_fault(fmt::format(
          "the peer's kernel rejected the connection with reason {}; run `verbline-doctor` on that host",
          status));
  }
}

Fault setup_fault(std::string_view action, int error) {
  const std::string what = fmt::format("cannot {}: {}", action, errno_text(error));
  if (error == EMFILE || error == ENFILE)
    return {Cause::no_resources, Errc::out_of_memory, what + "; raise the limit with `ulimit -n`"};
  // The kernel refuses commands on a device that another process opened, as librdmacm's may have been.
  if (error == EACCES && fork_generation != 0) {
    return {Cause::unusable, Errc::no_device,
            what +
                "; this process inherited rdma-core's devices through fork(), so fork before the parent uses "
                "RDMA, or exec"};
  }
  if (error != ENOMEM && error != EAGAIN && error != ENOSPC)
    return {Cause::no_route, Errc::unreachable, what + "; run `verbline-doctor`, and see dmesg"};
  const std::size_t limit = this_host().memlock().allowance(false);
  const std::string memlock = fmt::format(
      ", and raise RLIMIT_MEMLOCK ({}), which some devices charge for queues, with `ulimit -l unlimited`",
      size_text(limit));
  return {Cause::no_resources, Errc::out_of_memory,
          fmt::format("{}; compare `rdma resource` with the limits in `ibv_devinfo -v`{}", what,
                      limit == SIZE_MAX ? "" : memlock)};
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs

#pragma once
#include "runtime/context/context.hpp"
#include "runtime/link/rails/drain_rate.hpp"
#include "runtime/link/rails/fetch.hpp"
#include "runtime/link/rails/sealed_reads.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One link of a session, as its READs and those of the peer see it. It belongs to one loop.
struct Rail : Immovable {
  struct Posted {
    Fetch* fetch;
    Fetch::Piece piece;
  };

  bool busy() const { return !in_flight.empty(); }
  bool is_ruled_out_by(const std::vector<Buffer>& parts) const {
    return domain && any_of(parts, [this](const Buffer& part) { return Storage::rules_out(part, *domain); });
  }
  Context::Pinned pin(Context& context, const Buffer& buffer, Access access,
                      Context::MakeRetry make_retry) const {
    return id == 0 ? context.pin(buffer, domain, access, std::move(make_retry))
                   : context.pin_if_spare(buffer, domain, access, std::move(make_retry));
  }
  // For a use that lets the peer reach the memory, or may.
  Context::Pinned expose(Context& context, const Buffer& buffer, Access access, ExactPins& exact,
                         Context::MakeRetry make_retry) const {
    if (!isolates || (access == Access::read_target && !domain->exposes_targets()))
      return pin(context, buffer, access, std::move(make_retry));
    return pin(context, exact.of(buffer, *domain, *context.platform), access, std::move(make_retry));
  }

  RailId id = 0;
  Link* link = nullptr;
  std::shared_ptr<ProtectionDomain> domain;  // null on shared memory
  bool isolates = false;                     // its domain is that of one identity among several
  std::string peer;                          // its address there, with the scheme
  std::unique_ptr<SealedReads> sealed;  // makes its READs in the place of the device, if they are encrypted

  // The rest is the ReadQueue's to change.
  bool reading = false;
  bool carried = false;
  TimePoint heard_at{};  // when READs last landed, or began
  std::vector<Posted> in_flight;
  std::vector<Read> unposted;
  std::size_t bytes_in_flight = 0;
  DrainRate rate;
  double share = 1;  // of the READs that the fastest rail may have
  RailLedger::Account* account = nullptr;
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <mutex>

#include "runtime/connect/dial_plan.hpp"
#include "runtime/wire/handshake_messages.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What Listener::address() gives, which for a wildcard follows the host. Thread-safe.
class ListenerAddress : Immovable {
 public:
  // One address that was listened on, with its real port.
  struct Part {
    Address address;
    std::vector<Address> fixed;
    std::vector<const Acceptor*> wildcards;
  };

  // `marked`: an earlier address() is being listened on again.
  ListenerAddress(std::vector<Part>, bool marked);

  std::string now();
  const std::string& first() const { return first_; }
  void freeze() noexcept;  // before the acceptors go
  // So that a dialler with any list that was lately given out, or the first, knows this listener.
  void add_digests(ListenerFacts&) const;

 private:
  std::vector<Address> list() const;

  const bool marked_;
  const std::uint64_t network_;  // the namespace that it listens in
  std::mutex mutex_;
  std::vector<Part> parts_;
  std::string first_;
  std::string latest_;
  std::uint64_t first_digest_ = 0;
  mutable std::mutex digests_mutex_;  // never held in the kernel
  ListDigests later_digests_;
};

}  // namespace verbline::VERBLINE_ABI::detail

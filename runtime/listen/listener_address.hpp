#pragma once
#include <mutex>

#include "runtime/link/dialling/dial_plan.hpp"
#include "runtime/wire/handshake_messages.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Makes the text of Listener::address(), which for a wildcard follows the host's addresses. It is
// thread-safe.
class ListenerAddress : Immovable {
 public:
  // One address that was listened on, with its real port.
  struct Part {
    Address address;
    std::vector<Address> fixed;
    std::vector<const Acceptor*> wildcards;
  };

  // `given_id` is the listener id that listen() was given with its addresses, or 0.
  ListenerAddress(std::vector<Part>, std::uint64_t given_id);

  std::string now();
  const std::string& first() const { return first_; }
  void freeze() noexcept;  // must be called before the acceptors are destroyed
  // Gives the ids that a dialler may know this listener by: the first that it gave out, and the latest ones.
  ListenerIds ids() const;

 private:
  std::vector<Address> list() const;
  void refresh();

  const std::uint64_t given_id_;
  const std::uint64_t network_;  // the namespace that it listens in
  std::mutex mutex_;
  std::vector<Part> parts_;
  std::string first_;
  std::string latest_;
  mutable std::mutex ids_mutex_;  // is never held during a system call, so a hello does not wait for one
  ListenerIds ids_;
};

}  // namespace verbline::VERBLINE_ABI::detail

#pragma once
#include <deque>
#include <list>
#include <unordered_map>

#include "collectives/operation.hpp"

namespace verbline::VERBLINE_ABI::detail::collectives {

// The other ranks: their endpoints, and the lanes to each. One thread at a time uses it. Its calls never
// wait, and throw the Error with which the communicator is to fail.
class Ranks {
 public:
  Ranks(Runtime&, std::string name, int rank, std::span<const std::string> addresses);

  void take(Message<Piece>&&);
  bool advance(Operation&);  // true once all its flows are done
  // These two are for an operation that is stuck, with nothing left in the mailbox.
  std::optional<Error> why_hopeless(const Operation&) const;
  std::string awaited_by(const Operation&) const;

  void tell_of_failure(const Error&) noexcept;
  void close() noexcept;

 private:
  struct Lane {
    std::list<Message<Piece>> arrived;
    std::size_t unreturned = 0;  // the credit that our pieces hold
    std::size_t to_return = 0;
    const Operation* receiver = nullptr;  // that has begun to take a flow from it
  };
  struct Peer {
    Endpoint endpoint;
    std::optional<Outbox<Piece>> outbox;
    std::unordered_map<std::int64_t, Lane> lanes;
  };

  void meet(int rank, const Endpoint&);
  static bool post(Peer&, const Piece&);
  static bool may_move(const Operation&, const Flow&, std::size_t bytes);
  bool send_piece(Operation&, Flow&);
  bool receive_piece(Operation&, Flow&);
  bool choose_source(Flow&) const;
  void check(const Operation&, const Flow&, const Piece&) const;
  std::optional<Error> why_gone(int rank) const;

  const std::string name_;
  const int rank_;
  const std::size_t window_;
  std::vector<Peer> peers_;
};

}  // namespace verbline::VERBLINE_ABI::detail::collectives

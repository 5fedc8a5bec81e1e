#pragma once
#include <deque>
#include <list>
#include <map>
#include <unordered_map>

#include "collectives/operation.hpp"

namespace verbline::VERBLINE_ABI::detail::collectives {

// The other ranks: their endpoints, and the lanes to each. One thread at a time uses it. Its calls never
// wait, and throw the Error with which the communicator is to fail.
class Ranks {
 public:
  Ranks(Runtime&, std::string name, int rank, std::span<const std::string> addresses);

  static MailboxOptions mailbox_options(std::size_t ranks);

  // A piece that has just arrived, and still lies where the runtime has it. Nothing is sent meanwhile, since
  // that would take the loop from this thread.
  struct Arrival {
    const Piece* piece;  // null once an operation has used it
  };

  bool take(const Message<Piece>&);  // true if it is data, which must then be used or kept
  void keep(Message<Piece>&&);
  // Whether an outbox has been full since the last call. Nothing tells of its room, so look again soon.
  bool was_held_up() { return std::exchange(is_held_up_, false); }
  bool advance(Operation&, Arrival*);  // true once all its flows are done
  void return_credit();
  // These two are for an operation that is stuck, with nothing left in the mailbox.
  std::optional<Error> why_hopeless(const Operation&) const;
  std::string awaited_by(const Operation&) const;
  std::optional<int> first_absent() const;  // that has not been met
  bool has_open_endpoints() const;

  // These two also tell a rank that is met only afterwards.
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
    bool was_met = false;
    bool was_told = false;  // of our failure
  };

  void take_hello(const Piece&, const Endpoint&);
  void meet(int rank, const Endpoint&);
  bool post(Peer&, const Piece&);
  void tell_of_end(Peer&) noexcept;
  static bool may_move(const Operation&, const Flow&, std::size_t bytes);
  bool send_piece(Operation&, Flow&);
  bool receive_piece(Operation&, Flow&, Arrival*);
  bool choose_source(Flow&) const;
  void check(const Operation&, const Flow&, const Piece&) const;
  std::optional<Error> why_gone(int rank) const;

  const std::string name_;
  const int rank_;
  const std::size_t window_;
  std::vector<Peer> peers_;
  std::map<std::pair<int, std::int64_t>, std::size_t> credit_due_;  // by rank and lane
  bool is_held_up_ = false;
  bool is_closed_ = false;
  std::optional<Error> failure_;
};

}  // namespace verbline::VERBLINE_ABI::detail::collectives

#include "collectives/ranks.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace verbline::VERBLINE_ABI::detail::collectives {
namespace {

// What a piece costs of its lane's window, beside its bytes.
constexpr std::size_t kCostOfPiece = 128;
constexpr auto kLingerAfterFailure = std::chrono::seconds(2);

// Few ranks get a window that fills a fast path, and many share about as much as the cache holds.
std::size_t window_for(std::size_t ranks) {
  return std::clamp<std::size_t>((1 << 20) / ranks, 128 << 10, 512 << 10);
}

std::string rank_title(int rank) { return "rank " + std::to_string(rank); }

std::string call_words(const Call& call) {
  constexpr std::array kCollectives{"barrier",    "broadcast", "all_reduce", "reduce",
                                    "all_gather", "gather",    "scatter",    "reduce_scatter",
                                    "all_to_all", "send",      "receive"};
  constexpr std::array kReductions{"sum", "product", "min", "max", "bit_and", "bit_or", "bit_xor", "average"};
  using enum Collective;
  const auto is = [&](auto... kinds) { return ((call.collective == kinds) || ...); };
  std::string words = kCollectives[static_cast<std::size_t>(call.collective) % kCollectives.size()];
  if (is(all_reduce, reduce, reduce_scatter))
    words +=
        std::string(" (") + kReductions[static_cast<std::size_t>(call.reduction) % kReductions.size()] + ")";
  if (!is(barrier, send, receive))
    words += " of " + (is(all_to_all) ? "" : std::to_string(call.count) + " ") +
             std::string(name_of_type(call.type));
  if (is(broadcast, reduce, gather, scatter)) words += " with root " + std::to_string(call.root);
  return words;
}

bool is_tag(std::int64_t lane) { return lane < lanes::kAgreement; }

}  // namespace

// The higher rank of each pair dials.
Ranks::Ranks(Runtime& runtime, std::string name, int rank, std::span<const std::string> addresses)
    : name_(std::move(name)), rank_(rank), window_(window_for(addresses.size())), peers_(addresses.size()) {
  try {
    for (int lower = 0; lower < rank; ++lower) {
      meet(lower, runtime.connect(addresses[lower]));
      post(peers_[lower],
           {.kind = Piece::Kind::hello, .from = rank_, .lane = lower, .number = peers_.size()});
    }
  } catch (const std::exception&) {
    close();
    throw;
  }
}

// An outbox then has room for all that the lanes of a collective allow.
MailboxOptions Ranks::mailbox_options(std::size_t ranks) {
  const std::size_t window = 2 * window_for(ranks) + 4 * kPieceBytes;
  return {.window_bytes = window, .max_bytes = 2 * ranks * window};
}

void Ranks::meet(int rank, const Endpoint& endpoint) {
  peers_[rank].endpoint = endpoint;
  peers_[rank].was_met = true;
  peers_[rank].outbox = endpoint.outbox<Piece>(name_);
  tell_of_end(peers_[rank]);
}

bool Ranks::post(Peer& peer, const Piece& piece) {
  const SendResult result = peer.outbox ? peer.outbox->try_send(piece) : SendResult::closed;
  is_held_up_ |= result == SendResult::full;
  return result == SendResult::sent;
}

void Ranks::return_credit() {
  std::erase_if(credit_due_, [this](const auto& due) {
    const auto [rank, lane] = due.first;
    const Piece credit{.kind = Piece::Kind::credit, .from = rank_, .lane = lane, .number = due.second};
    return post(peers_[rank], credit) || !is_held_up_;
  });
}

void Ranks::take_hello(const Piece& hello, const Endpoint& endpoint) {
  const std::string sender = rank_title(hello.from);
  std::string fault;
  if (hello.number != peers_.size()) {
    fault = sender + " counts " + std::to_string(hello.number) + " ranks, and " + rank_title(rank_) + " " +
            std::to_string(peers_.size());
  } else if (hello.lane != rank_ || hello.from <= rank_ || hello.from >= std::ssize(peers_)) {
    fault = sender + " has the address of " + rank_title(rank_) + " as that of rank " +
            std::to_string(hello.lane) + "; give all the same list";
  } else if (peers_[hello.from].was_met) {
    fault = sender + " joined twice: two processes have that rank, or an earlier Communicator had this name";
  } else {
    return meet(hello.from, endpoint);
  }
  fault = "the ranks disagree: " + fault;
  (void)endpoint.outbox<Piece>(name_).try_send(
      {.bytes = fault, .kind = Piece::Kind::failure, .number = static_cast<std::uint64_t>(Errc::bad_config)});
  endpoint.close(kLingerAfterFailure);
  throw Error(Errc::bad_config, fault);
}

bool Ranks::take(const Message<Piece>& message) {
  const Piece& piece = *message;
  if (piece.kind == Piece::Kind::hello) take_hello(piece, message.sender());
  if (piece.kind == Piece::Kind::hello || failure_ || is_closed_) return false;
  const auto is_sender = [&](const Peer& peer) { return peer.was_met && peer.endpoint == message.sender(); };
  if (piece.kind == Piece::Kind::failure && std::ranges::any_of(peers_, is_sender)) {
    const auto errc =
        static_cast<Errc>(std::clamp(piece.number, static_cast<std::uint64_t>(Errc::bad_address),
                                     static_cast<std::uint64_t>(Errc::cancelled)));
    std::string reason(piece.bytes.substr(0, 1000));
    std::ranges::replace_if(
        reason, [](char each) { return each < ' ' || each > '~'; }, '?');
    throw Error(errc, reason);
  }
  if (piece.from < 0 || piece.from >= std::ssize(peers_) || !is_sender(peers_[piece.from])) return false;
  auto& lanes = peers_[piece.from].lanes;
  Lane& lane = lanes[piece.lane];
  if (piece.kind != Piece::Kind::credit) return true;
  lane.unreturned -= std::min<std::size_t>(piece.number, lane.unreturned);
  if (is_tag(piece.lane) && lane.unreturned == 0 && lane.arrived.empty() && lane.receiver == nullptr)
    lanes.erase(piece.lane);
  return false;
}

void Ranks::keep(Message<Piece>&& message) {
  Lane& lane = peers_[message->from].lanes[message->lane];
  if (lane.arrived.size() > window_ / kCostOfPiece)
    throw Error(Errc::malformed, rank_title(message->from) + " sent more than its window allows");
  lane.arrived.push_back(std::move(message));
}

// Each flow moves one piece in each turn, so a piece that has been reduced is sent on while it is in the
// cache.
bool Ranks::advance(Operation& operation, Arrival* arrival) {
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (std::size_t index = operation.flows_done; index < operation.flows.size(); ++index) {
      Flow& flow = operation.flows[index];
      if (!flow.is_done() && (flow.is_received || arrival == nullptr))
        has_moved |= flow.is_received ? receive_piece(operation, flow, arrival) : send_piece(operation, flow);
      if (index == operation.flows_done && flow.is_done()) ++operation.flows_done;
    }
  }
  return operation.flows_done == operation.flows.size();
}

bool Ranks::may_move(const Operation& operation, const Flow& flow, std::size_t bytes) {
  return flow.awaits < static_cast<int>(operation.flows_done) &&
         (flow.follows == Flow::kNone || operation.flows[flow.follows].done >= flow.done + bytes);
}

bool Ranks::send_piece(Operation& operation, Flow& flow) {
  const std::size_t bytes = std::min(flow.size - flow.done, kPieceBytes);
  if (!may_move(operation, flow, bytes)) return false;
  Peer& peer = peers_[flow.peer];
  // No rank is more than one agreement ahead, so those need no credit.
  Lane* const lane = flow.lane == lanes::kAgreement ? nullptr : &peer.lanes[flow.lane];
  if (lane != nullptr && lane->unreturned + bytes + kCostOfPiece > window_) return false;
  const std::string_view part(reinterpret_cast<const char*>(flow.source) + flow.done, bytes);
  if (!post(peer, {part, Piece::Kind::data, rank_, flow.lane, flow.size, operation.call})) return false;
  if (lane != nullptr) lane->unreturned += bytes + kCostOfPiece;
  flow.done += bytes;
  return flow.has_begun = true;
}

bool Ranks::choose_source(Flow& flow) const {
  const auto found = std::ranges::find_if(peers_, [&](const Peer& peer) {
    const auto lane = peer.lanes.find(flow.lane);
    return lane != peer.lanes.end() && !lane->second.arrived.empty() && lane->second.receiver == nullptr;
  });
  if (found != peers_.end()) flow.peer = static_cast<int>(found - peers_.begin());
  return found != peers_.end();
}

bool Ranks::receive_piece(Operation& operation, Flow& flow, Arrival* arrival) {
  if (flow.peer == Communicator::kAnyRank && !choose_source(flow)) return false;
  Peer& peer = peers_[flow.peer];
  const auto found = peer.lanes.find(flow.lane);
  if (found == peer.lanes.end()) return false;
  Lane& lane = found->second;
  const Piece* next = arrival != nullptr ? arrival->piece : nullptr;
  if (!lane.arrived.empty()) next = &*lane.arrived.front();
  if (next == nullptr || next->from != flow.peer || next->lane != flow.lane ||
      (lane.receiver != nullptr && lane.receiver != &operation))
    return false;
  const Piece& piece = *next;
  const std::size_t bytes = piece.bytes.size();
  check(operation, flow, piece);
  if (!may_move(operation, flow, bytes)) return false;

  const auto* theirs = reinterpret_cast<const std::byte*>(piece.bytes.data());
  if (flow.source == nullptr) {
    std::copy_n(theirs, bytes, flow.target + flow.done);
  } else {
    operation.combine(flow.target + flow.done, flow.source + flow.done, theirs, bytes);
    if (flow.is_last && operation.call.reduction == Reduction::average)
      divide_elements(operation.call.type, {flow.target + flow.done, bytes}, operation.call.ranks);
  }
  lane.arrived.empty() ? void(*arrival = {}) : lane.arrived.pop_front();
  flow.done += bytes;
  flow.has_begun = true;
  lane.receiver = flow.is_done() ? nullptr : &operation;
  if (flow.lane == lanes::kAgreement) return true;

  // A tag may never be used again, so its lane is not left in debt.
  const bool ends_message = is_tag(flow.lane) && flow.is_done();
  lane.to_return += bytes + kCostOfPiece;
  if (lane.to_return >= window_ / 4 || ends_message)
    credit_due_[{flow.peer, flow.lane}] += std::exchange(lane.to_return, 0);
  if (ends_message && lane.arrived.empty() && lane.unreturned == 0) peer.lanes.erase(found);
  return true;
}

void Ranks::check(const Operation& operation, const Flow& flow, const Piece& piece) const {
  if (!is_tag(flow.lane) && piece.call != operation.call) {
    throw Error(Errc::bad_config, "the ranks disagree on collective " +
                                      std::to_string(operation.call.number) + ": " + rank_title(rank_) +
                                      " called " + call_words(operation.call) + ", and " +
                                      rank_title(flow.peer) + " " + call_words(piece.call));
  }
  if (piece.call.type != operation.call.type) {
    throw Error(Errc::bad_config, "the ranks disagree on a type: " + rank_title(flow.peer) + " sent " +
                                      std::string(name_of_type(piece.call.type)) + ", and " +
                                      rank_title(rank_) + " expected " +
                                      std::string(name_of_type(operation.call.type)));
  }
  if (piece.number != flow.size || piece.bytes.size() != std::min(flow.size - flow.done, kPieceBytes)) {
    throw Error(Errc::bad_config, "the ranks disagree on a size in " + call_words(operation.call) + ": " +
                                      rank_title(flow.peer) + " sent " + std::to_string(piece.number) +
                                      " bytes, and " + rank_title(rank_) + " expected " +
                                      std::to_string(flow.size));
  }
}

// Once it has ended, all that the rank sent is in the mailbox.
std::optional<Error> Ranks::why_gone(int rank) const {
  const Peer& peer = peers_[rank];
  if (!peer.outbox) return std::nullopt;
  const State state = peer.endpoint.state();
  const std::optional<Error> error = state == State::failed ? peer.endpoint.error() : peer.outbox->error();
  const bool has_left =
      state == State::closed || state == State::closing || (error && error->errc() == Errc::mailbox_closed);
  const bool never_met_us = error && rank < rank_ && peer.outbox->confirmed() == 0;
  if (state != State::failed && has_left)
    return state == State::closed || never_met_us
               ? std::optional(Error(Errc::peer_closed, rank_title(rank) + " has left"))
               : std::nullopt;
  return error ? std::optional(Error(error->errc(), rank_title(rank) + " is lost: " + error->what()))
               : std::nullopt;
}

// A rank that has left in order matters only to those who still need something of it.
std::optional<Error> Ranks::why_hopeless(const Operation& operation) const {
  const bool is_collective = operation.call.collective < Collective::send;
  std::size_t gone = 0;
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    const bool is_awaited = std::ranges::any_of(operation.flows, [&](const Flow& flow) {
      if (flow.peer != rank || flow.is_done()) return false;
      const auto lane = peers_[rank].lanes.find(flow.lane);
      return !flow.is_received || lane == peers_[rank].lanes.end() || lane->second.arrived.empty();
    });
    const bool may_matter =
        is_collective || is_awaited || operation.flows.front().peer == Communicator::kAnyRank;
    std::optional<Error> why = may_matter ? why_gone(rank) : std::nullopt;
    if (why &&
        (is_awaited || why->errc() != Errc::peer_closed || (!is_collective && ++gone == peers_.size() - 1)))
      return why;
  }
  return std::nullopt;
}

std::string Ranks::awaited_by(const Operation& operation) const {
  const int peer = operation.flows.at(operation.flows_done).peer;
  std::string words = rank_title(rank_) + " was still waiting for " +
                      (peer == Communicator::kAnyRank ? "any rank" : rank_title(peer));
  for (const Flow& flow : operation.flows) {
    if (flow.lane == lanes::kAgreement && flow.is_received && !flow.is_done() && flow.peer != peer &&
        flow.awaits < static_cast<int>(operation.flows_done))
      words += " and " + rank_title(flow.peer);
  }
  return words + " in " + call_words(operation.call);
}

std::optional<int> Ranks::first_absent() const {
  for (int rank = rank_ + 1; rank < std::ssize(peers_); ++rank)
    if (!peers_[rank].was_met) return rank;
  return std::nullopt;
}

bool Ranks::has_open_endpoints() const {
  return std::ranges::any_of(peers_, [](const Peer& peer) {
    return peer.was_met && peer.endpoint.state() != State::closed && peer.endpoint.state() != State::failed;
  });
}

// A rank that cannot be told of a failure in words learns of it from a broken endpoint.
void Ranks::tell_of_end(Peer& peer) noexcept try {
  if (!peer.outbox || (!failure_ && !is_closed_)) return;
  peer.lanes.clear();
  if (failure_ && !std::exchange(peer.was_told, true)) {
    const Piece news{.bytes = failure_->what(),
                     .kind = Piece::Kind::failure,
                     .from = rank_,
                     .number = static_cast<std::uint64_t>(failure_->errc())};
    if (peer.outbox->try_send(news) == SendResult::full) peer.endpoint.close(Duration::zero());
  }

  if (is_closed_ && std::exchange(peer.outbox, std::nullopt))
    failure_ ? peer.endpoint.close(kLingerAfterFailure) : peer.endpoint.close();
} catch (const std::exception&) {  // the runtime's shutdown closes it
}

void Ranks::tell_of_failure(const Error& error) noexcept {
  failure_ = error;
  for (Peer& peer : peers_) tell_of_end(peer);
}

void Ranks::close() noexcept {
  is_closed_ = true;
  for (Peer& peer : peers_) tell_of_end(peer);
}

}  // namespace verbline::VERBLINE_ABI::detail::collectives

#include "runtime/link/sealing/key_exchange.hpp"

#include "runtime/protocol/flow/link_credit.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// The first byte of each frame.
constexpr std::byte kFlightGoesOn{1};
constexpr std::byte kFlightEnds{2};

// A side has two flights, or three if it is asked for another key share. Each must fit the first receives.
constexpr unsigned kMaxHandshakeFrames = 2 * kReservedReceives;

}  // namespace

KeyExchange::KeyExchange(Loop& loop, Supervisor& supervisor, SealedLink& link, TlsHandshake::Terms terms,
                         Action on_outcome)
    : loop_(loop),
      link_(link),
      is_dialler_(terms.is_client),
      work_(std::make_shared<Work>(std::move(terms))),
      on_outcome_(on_outcome),
      computed_(loop, supervisor.guarded([this] { on_computed(); })) {}

void KeyExchange::start() {
  if (is_dialler_) compute();
}

void KeyExchange::take_frame(Bytes frame) {
  expect(turn_ == Turn::peers && link_.completed() == link_.posted(),
         "a frame out of turn in the TLS handshake");
  ByteReader in(frame);
  const auto mark = in.get<std::byte>();
  expect((mark == kFlightGoesOn || mark == kFlightEnds) && ++frames_taken_ <= kMaxHandshakeFrames,
         "a frame that is no part of a TLS handshake");
  append(work_->flight, in.rest());
  if (mark == kFlightEnds) turn_ = Turn::ours;
}

void KeyExchange::answer() {
  if (turn_ != Turn::ours) return;
  if (!work_->flight.empty()) return compute();
  expect(work_->tls.agreement().has_value(), "the end of a TLS handshake that was not over");
  conclude();
}

void KeyExchange::compute() {
  turn_ = Turn::helpers;
  loop_.context().platform->offload(Chore::handshake, [work = work_, wake = computed_.waker()]() mutable {
    try {
      if (work.use_count() > 1) work->flight = work->tls.step(work->flight);  // else its link has gone
    } catch (...) {
      work->error = std::current_exception();
    }
    work.reset();
    wake();
  });
}

void KeyExchange::on_computed() {
  if (turn_ != Turn::helpers) return;
  if (work_->error) std::rethrow_exception(work_->error);
  const ByteVector flight = std::exchange(work_->flight, {});
  const bool failed = work_->tls.failure().has_value();
  has_told_peer_ = failed && !flight.empty();
  if (!failed || has_told_peer_) send(flight);
  turn_ = Turn::peers;
  if (failed || (!is_dialler_ && work_->tls.agreement())) conclude();
}

void KeyExchange::send(Bytes flight) {
  const std::size_t room = link_.frame_bytes() - 1;
  if (flight.size() > kReservedReceives * room)
    throw Error(Errc::bad_config,
                "Tls::certificate_chain is too long for this transport's frames; shorten it");
  outgoing_.clear();
  do {
    const Bytes part = flight.first(std::min(room, flight.size()));
    flight = flight.subspan(part.size());
    append(outgoing_, flight.empty() ? kFlightEnds : kFlightGoesOn, part);
  } while (!flight.empty());
  for (std::size_t at = 0; at < outgoing_.size(); at += 1 + room)
    link_.post_one(
        {{&outgoing_[at], static_cast<std::uint32_t>(std::min(1 + room, outgoing_.size() - at))}, {}});
}

void KeyExchange::conclude() {
  turn_ = Turn::over;
  agreement_ = work_->tls.agreement();
  failure_ = work_->tls.failure();
  on_outcome_();
}

}  // namespace verbline::VERBLINE_ABI::detail

// The protocol's state machines, each driven by hand: no runtime, link or clock.
#include "runtime/channel/sending/writer_pace.hpp"
#include "runtime/progress/spin_judge.hpp"
#include "runtime/protocol/channel_life.hpp"
#include "runtime/protocol/flow/bulk_window.hpp"
#include "runtime/protocol/flow/receive_window.hpp"
#include "runtime/protocol/flow/send_window.hpp"
#include "runtime/protocol/liveness.hpp"
#include "runtime/protocol/recovery.hpp"
#include "runtime/protocol/reliable_link.hpp"
#include "runtime/protocol/session_life.hpp"
#include "tests/unit/helpers.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr Traits kSomeTraits{Scheme::tcp, 8192, 8192, false};
constexpr TimePoint kOutset{1000s};
constexpr std::uint64_t kAcceptorInstance = 2;

ByteVector greeting_frame(const Handshake& from) {
  return pack(FrameHeader{FrameHeader::kGreeting}, Bytes(from.make_greeting()));
}

struct TwoEnds {
  Hello dial() {
    dialler.handle_link_made();
    return Hello::parse(dialler.make_hello({}, kSomeTraits, 0, kSequenceOrigin)).value();
  }
  ByteVector answer(Handshake& by, const Hello& hello) {
    by.agree_terms(hello, kSomeTraits);
    by.handle_link_made();
    return by.make_answer(hello, {}, kSequenceOrigin, Token{std::byte{++nonces}});
  }
  void connect() {
    const Hello hello = dial();
    REQUIRE_FALSE(acceptor.handle_hello(hello, log, true));
    REQUIRE(dialler.handle_answer(answer(acceptor, hello), log).kind == Handshake::Verdict::Kind::accepted);
    acceptor.handle_greeting(acceptor.check_first_frame(greeting_frame(dialler)));
    dialler.handle_greeting(dialler.check_first_frame(greeting_frame(acceptor)));
  }
  void break_link() {
    for (Handshake* end : {&dialler, &acceptor}) {
      end->handle_link_lost();
      end->handle_link_retired();
    }
  }

  Config config{.secret = "shared"};
  Handshake dialler{Role::dialler, config, 1, config.secret};
  Handshake acceptor{Role::acceptor, config, kAcceptorInstance, config.secret};
  ReplayLog log;
  std::uint8_t nonces = 0;
};

TEST_CASE_FIXTURE(TwoEnds, "a first link carries no records until both ends have greeted") {
  const Hello hello = dial();
  CHECK(hello.purpose == Purpose::new_endpoint);
  (void)dialler.handle_answer(answer(acceptor, hello), log);
  CHECK_FALSE(dialler.may_send_records());
  CHECK(dialler.handle_greeting(dialler.check_first_frame(greeting_frame(acceptor))));
  CHECK(dialler.may_send_records());
}

TEST_CASE_FIXTURE(TwoEnds, "a live session takes only a hello of a later epoch") {
  connect();
  Hello hello = dial();
  CHECK(hello.purpose == Purpose::resume);
  --hello.epoch;
  CHECK(acceptor.handle_hello(hello, log, true).value().reason == Rejection::Reason::stale_epoch);
  ++hello.epoch;
  CHECK(acceptor.handle_hello(hello, log, false).value().reason == Rejection::Reason::unknown_endpoint);
  CHECK_FALSE(acceptor.handle_hello(hello, log, true));
}

TEST_CASE_FIXTURE(TwoEnds, "a path probe is answered by our peer alone, and never replaces the link") {
  connect();
  Hello probe = Hello::parse(dialler.make_path_probe(kSomeTraits)).value();
  probe.epoch += 5;
  CHECK(dialler.answers_path_probe(acceptor.handle_hello(probe, log, true).value().encode()));
  CHECK_FALSE(dialler.answers_path_probe(forgotten(probe, kAcceptorInstance).encode()));
  CHECK_FALSE(dialler.answers_path_probe(Rejection{Rejection::Reason::path_works, 9}.encode()));
  CHECK_FALSE(acceptor.handle_hello(dial(), log, true));
}

TEST_CASE_FIXTURE(TwoEnds, "the answer for a rail fits only that rail, and no link") {
  connect();
  const Hello hello = Hello::parse(dialler.make_rail_hello(9, kSomeTraits)).value();
  const ByteVector for_rail = acceptor.make_rail_answer(hello, {});
  CHECK(dialler.nonce_of_rail_answer(for_rail, 9));
  CHECK_FALSE(dialler.nonce_of_rail_answer(for_rail, 17));
  CHECK(dialler.handle_answer(for_rail, log).kind == Handshake::Verdict::Kind::try_next);
}

TEST_CASE_FIXTURE(TwoEnds, "a greeting of an earlier link proves nothing") {
  connect();
  const ByteVector recorded = greeting_frame(dialler);
  break_link();
  answer(acceptor, dial());
  CHECK_THROWS_AS(acceptor.check_first_frame(recorded), Error);
  CHECK(acceptor.state() == Handshake::State::awaiting_greeting);
}

TEST_CASE_FIXTURE(TwoEnds, "another process's answer is told apart from our peer's") {
  connect();
  break_link();
  Handshake replica(Role::acceptor, config, kAcceptorInstance + 1, config.secret);
  using Kind = Handshake::Verdict::Kind;
  CHECK(dialler.handle_answer(answer(replica, dial()), log).kind == Kind::another_process);
  CHECK(dialler.handle_rejection(forgotten(dial(), kAcceptorInstance + 1).encode()).kind ==
        Kind::another_process);
  CHECK(dialler.handle_rejection(forgotten(dial(), kAcceptorInstance).encode()).kind == Kind::peer_gave_up);
}

TEST_CASE_FIXTURE(TwoEnds,
                  "a dialler gives up one round after its deadline, however many links came up unused") {
  Recovery recovery(config);
  const Fault fault{Cause::transfer_error, Errc::unreachable, "cut"};
  connect();
  break_link();
  CHECK(recovery.handle_link_lost(fault, dialler, kOutset));
  connect();
  break_link();
  CHECK_FALSE(recovery.handle_link_lost(fault, dialler, kOutset + 1s));
  CHECK(recovery.deadline() == kOutset + config.recovery_timeout);
  CHECK(recovery.handle_round_failed(kOutset + 1s) == Recovery::Action::go_on);
  CHECK(recovery.handle_deadline(dialler, recovery.deadline()) == Recovery::Action::begin_last_round);
  CHECK(recovery.handle_round_failed(recovery.deadline()) == Recovery::Action::give_up);
  CHECK(recovery.verdict("peer").errc() == Errc::peer_lost);
}

TEST_CASE("a sign of the peer's death counts once it has held in every round for link_timeout") {
  using enum PeerDoubt::Sign;
  const Config config;
  for (const PeerDoubt::Sign sign : {refused, stranger}) {
    Recovery recovery(config);
    const auto gives_up_at = [&](Duration time) {
      recovery.doubt.handle_sign(sign, kOutset + time);
      return recovery.handle_round_failed(kOutset + time) == Recovery::Action::give_up;
    };
    CHECK_FALSE(gives_up_at(0s));
    CHECK_FALSE(gives_up_at(1999ms));
    recovery.doubt.handle_unclear_attempt();
    CHECK_FALSE(gives_up_at(2s));
    CHECK_FALSE(gives_up_at(3s));
    recovery.doubt.handle_peer_heard();
    CHECK_FALSE(gives_up_at(5s));
    CHECK_FALSE(gives_up_at(6s));
    CHECK_FALSE(gives_up_at(7999ms));
    CHECK(gives_up_at(8s));
    CHECK(recovery.verdict("peer").errc() == (sign == stranger ? Errc::peer_restarted : Errc::peer_lost));
  }
}

TEST_CASE_FIXTURE(TwoEnds, "goodbye waits for confirmations, and closed for both goodbyes") {
  using enum SessionLife::Action;
  connect();
  SessionLife life;
  CHECK(life.handle_close(Error(Errc::closed, "by us")));
  CHECK(life.poll({}, dialler, log) == wait);
  CHECK(life.poll({.settled = true}, dialler, log) == say_goodbye);
  Frame goodbye;
  log.append(goodbye);
  CHECK(life.poll({true, true, false}, dialler, log) == wait);
  CHECK(life.poll({true, true, true}, dialler, log) == report_closed);
  CHECK(life.poll({true, true, true}, dialler, log) == wait);
  log.on_ack(static_cast<std::uint32_t>(log.last_posted()));
  CHECK(life.poll({true, true, true}, dialler, log) == say_done);
  life.handle_peer_done();
  CHECK(life.poll({true, true, true}, dialler, log) == end);
}

TEST_CASE("an idle link is probed, and given up only after link_timeout and a second look") {
  const Config config;
  Liveness liveness(config);
  liveness.handle_heard(kOutset, true);
  TimePoint now = liveness.handle_link_up(kOutset);
  CHECK(liveness.handle_timer(now - 1ms).action == Liveness::Action::wait);
  CHECK(liveness.handle_timer(now).action == Liveness::Action::probe);
  now += config.link_timeout;
  const Liveness::Step second_look = liveness.handle_timer(now);
  CHECK(second_look.action == Liveness::Action::wait);
  SUBCASE("silent") { CHECK(liveness.handle_timer(second_look.next).action == Liveness::Action::give_up); }
  SUBCASE("part of a frame has moved") {
    liveness.handle_sign_of_life(now - 1ms);
    CHECK(liveness.handle_timer(second_look.next).action == Liveness::Action::wait);
  }
  SUBCASE("answered late") {
    liveness.handle_heard(now, true);
    CHECK(liveness.handle_timer(second_look.next).action == Liveness::Action::wait);
  }
}

struct DataFrame : Frame {
  DataFrame() { data = bytes.data(); }
  std::array<std::byte, sizeof(FrameHeader) + 1> bytes{};
};

TEST_CASE("a new link replays exactly the frames that the peer lacks") {
  ReliableLink sender;
  ReliableLink receiver;
  std::array<DataFrame, 3> frames;
  sender.resume(kSequenceOrigin);
  receiver.resume(kSequenceOrigin);
  for (DataFrame& frame : frames) sender.stamp_new(frame);
  CHECK_FALSE(sender.may_post_data(0));  // the last credit is not for data
  receiver.handle_frame(frames[0].bytes);

  CHECK(sender.resume(receiver.last_received()));
  receiver.resume(kSequenceOrigin);
  CHECK(&sender.stamp_next_replay() == &frames[1]);
  CHECK(&sender.stamp_next_replay() == &frames[2]);
  CHECK(sender.state() == ReliableLink::State::sending);
  CHECK_THROWS_AS(receiver.handle_frame(frames[2].bytes), Error);
}

TEST_CASE("an ack waits for a ride, and gets a frame of its own after the delay") {
  ReliableLink sender;
  ReliableLink receiver;
  DataFrame frame;
  sender.resume(kSequenceOrigin);
  receiver.resume(kSequenceOrigin);
  sender.stamp_new(frame);
  receiver.handle_frame(frame.bytes);
  CHECK(receiver.ack_waits());
  CHECK_FALSE(receiver.status_due());
  receiver.handle_ticks_begun();
  receiver.handle_tick();
  CHECK(receiver.status_due());
  std::array<std::byte, sizeof(FrameHeader)> status{};
  receiver.stamp(status.data());
  CHECK(sender.handle_frame(status).ack_moved);
  CHECK_FALSE(sender.awaits_peer());
}

TEST_CASE("a frame that is read in the peer's memory is acked only afterwards") {
  ReliableLink sender;
  ReliableLink receiver;
  DataFrame frame;
  sender.resume(kSequenceOrigin);
  receiver.resume(kSequenceOrigin);
  sender.stamp_new(frame);
  std::array<std::byte, sizeof(FrameHeader)> status{};
  receiver.withhold_ack(true);
  receiver.handle_frame(frame.bytes);
  receiver.stamp(status.data());
  CHECK_FALSE(sender.handle_frame(status).ack_moved);
  receiver.withhold_ack(false);
  CHECK(receiver.ack_waits());
  receiver.stamp(status.data());
  CHECK(sender.handle_frame(status).ack_moved);
}

TEST_CASE("a channel is over once both sides have said end, and what crosses our end is ignored") {
  ChannelLife life;
  CHECK_THROWS_AS(life.handle_record(Kind::accept), Error);
  CHECK_FALSE(life.poll_end(true));
  life.handle_open();
  CHECK_FALSE(life.poll_end(false));
  CHECK(life.poll_end(true));
  CHECK_FALSE(life.handle_record(Kind::accept));
  CHECK_FALSE(life.is_over());
  life.handle_record(Kind::end);
  CHECK(life.is_over());
  CHECK_THROWS_AS(life.handle_record(Kind::end), Error);
}

TEST_CASE("closed waits for our READs, and a second finish must take messages back") {
  ChannelLife life;
  life.handle_open();
  life.handle_accept();
  CHECK_THROWS_AS(life.handle_accept(), Error);
  CHECK_FALSE(life.may_say_closed(true));
  CHECK(life.may_say_closed(false));
  CHECK(life.poll_finish(5));
  CHECK_FALSE(life.poll_finish(5));
  CHECK(life.poll_finish(0));
  life.handle_finish({5});
  CHECK_THROWS_AS(life.handle_finish({5}), Error);
  life.handle_finish({0, Errc::cancelled});
  life.handle_closed();
  CHECK_THROWS_AS(life.handle_closed(), Error);
}

TEST_CASE("only a sender's last message may overdraw its credit, and only what it sent is confirmed") {
  constexpr std::uint32_t kStride = 16;
  const ByteVector queue(std::size_t{100} * kStride);
  SendWindow window;
  window.open(kStride);
  window.handle_credit({2 * batch_cost(kStride, 1) + 1, 0, 0});
  const SendWindow::Span span = window.whole_messages(queue, kStride, 100, queue.size());
  CHECK(span.count == 3);
  window.handle_packed(span.count, span.bytes, batch_cost(span.bytes, span.count));
  CHECK(window.poll_stall());
  CHECK_FALSE(window.poll_stall());
  CHECK_THROWS_AS(window.handle_confirmed(4, false), Error);
  window.seal(3);
  window.handle_confirmed(3, false);
  CHECK(window.settled());
}

TEST_CASE("a growing window widens only while the link idles for credit and the reader keeps up") {
  constexpr std::uint64_t kFull = 256 << 10;
  ReceiveWindow window(kFull, kFull, 4 * kFull);
  std::uint64_t sent = 0;
  Duration pause = 10us;
  std::uint64_t width = kFull;
  const auto width_after = [&](int rounds, std::uint64_t passes_each, bool reader_keeps_up) {
    for (; rounds != 0; --rounds) {
      window.handle_grant(width, false);
      window.make_credit(sent);
      window.handle_messages(width, 1);
      window.note_sender_stopped(1, {});
      window.note_sender_resumed(1 + passes_each, TimePoint(pause));
      sent += width;
      window.note_demand(reader_keeps_up ? sent : sent - width);
      width = window.wanted();
    }
    return width;
  };
  CHECK(width_after(10, 1, true) == kFull);
  CHECK(width_after(10, 2, false) == kFull);
  CHECK(width_after(1, 2, true) == kFull);
  CHECK(width_after(1, 2, true) == 2 * kFull);
  CHECK(width_after(7, 2, true) == 4 * kFull);
  pause = 1ms;
  CHECK(width_after(10, 2, true) == ReceiveWindow::kWidestGrown);
  CHECK(width_after(200, 1, true) == 4 * kFull);
  CHECK_THROWS_AS(window.handle_pushed(1), Error);
}

TEST_CASE("an abort never goes ahead of the greeting, also after a TLS handshake") {
  for (const std::uint64_t earlier : {0, 2}) {
    ReliableLink link;
    link.resume(kSequenceOrigin);
    link.handle_earlier_posts(earlier);
    CHECK(!link.may_abort(earlier));
    std::array<std::byte, sizeof(FrameHeader)> greeting{};
    link.stamp(greeting.data());
    CHECK(link.may_abort(earlier));
  }
}

TEST_CASE("a thread yields while that finds work, and not soon after a stranger has kept the core") {
  YieldJudge judge;
  TimePoint now = kOutset;
  const auto yields_among = [&](int waits, Duration each, bool finds_work) {
    int yields = 0;
    for (; waits != 0; --waits, now += 10us) {
      if (!judge.may_yield(now)) continue;
      ++yields;
      judge.handle_yielded(now, now + each);
      now += each;
      judge.handle_finding(finds_work);
    }
    return yields;
  };
  CHECK(yields_among(1000, 5us, true) == 1000);
  CHECK(yields_among(1, 3ms, true) == 1);  // one alone bars others only for as long as it took
  CHECK(yields_among(1300, 5us, true) > 990);
  CHECK(yields_among(55'000, 3ms, true) <= 5);
  CHECK(yields_among(90'000, 3ms, true) <= 3);
  now += 300ms;
  CHECK(yields_among(1000, 5us, true) == 1000);
  CHECK(yields_among(1000, 1us, false) < 20);
}

TEST_CASE("a core counts as shared only while yields let another thread run, however dear a system call is") {
  for (const Duration call : {Duration(200ns), Duration(1100ns), Duration(20us)}) {
    CAPTURE(call.count());
    CoreJudge judge;
    int questions = 0;
    const auto shared_after = [&](int yields, Duration each, bool switches) {
      for (questions = 0; yields != 0; --yields) {
        judge.handle_yielded(each, [&] {
          ++questions;
          return switches;
        });
      }
      return judge.core_is_shared();
    };
    const Duration switched = 2 * call + 1us;
    CHECK(shared_after(1000, switched, true));
    CHECK(questions < 20);
    CHECK_FALSE(shared_after(1000, call, false));
    CHECK(questions < 20);
    CHECK_FALSE(shared_after(1000, 100 * call, false));  // as when the hypervisor takes the time
    CHECK(shared_after(1, switched, true));
    CHECK(shared_after(15, call, false));
    CHECK_FALSE(shared_after(1, call, false));
  }
}

TEST_CASE("a writer that is ahead yields once in each step, unless that loses its core to others") {
  constexpr std::uint64_t kStep = WriterPace::kStepBytes;
  WriterPace pace;
  CHECK_FALSE(pace.is_ahead(kStep - 1, 0));
  CHECK(pace.is_ahead(kStep, 0));
  CHECK_FALSE(pace.is_ahead(2 * kStep - 1, 0));
  CHECK_FALSE(pace.is_ahead(3 * kStep, 2 * kStep + 1));
  const TimePoint began(1s);
  pace.handle_yielded(began, began + 5ms, 40 * kStep);
  CHECK(pace.may_yield(began + 5ms));
  pace.handle_yielded(began + 5ms, began + 10ms, kStep);
  CHECK_FALSE(pace.may_yield(began + 11ms));
}

TEST_CASE("the bulk window grows with a long path, and not with a queue") {
  BulkWindow bulk;
  TimePoint now;
  const auto round = [&](Duration round_trip) {
    const std::uint64_t bytes = bulk.limit();
    bulk.start_timing(1, now);
    CHECK(bulk.handle_sent(bytes));
    CHECK_FALSE(bulk.open());
    bulk.handle_acked(bytes);
    bulk.end_timing(now += round_trip);
  };
  for (int count = 0; count < 10; ++count) round(10ms);
  CHECK(bulk.limit() == BulkWindow::kMostBytes);
  for (int count = 0; count < 50; ++count) round(50ms);
  CHECK(bulk.limit() == BulkWindow::kLeastBytes);
}

TEST_CASE("a window wants to grow with use, and idle credit is recalled only while room is scarce") {
  constexpr std::uint64_t kFirst = 1000;
  ReceiveWindow window(kFirst, 16 * kFirst);
  window.handle_grant(kFirst, false);
  CHECK(window.make_credit(0).limit == kFirst);
  window.handle_messages(kFirst / 2, 1);
  window.note_demand(0);
  CHECK(window.wanted() == 4 * kFirst);
  CHECK(window.handle_grant(window.wanted(), false));
  window.make_credit(kFirst / 2);
  CHECK_FALSE(window.poll_watch());
  window.handle_grant(4 * kFirst, true);
  CHECK(window.poll_watch());
  CHECK(window.end_watch(kFirst / 2).value().keep == kFirst);
  CHECK_THROWS_AS(window.handle_yield({5 * kFirst}), Error);
  CHECK_THROWS_AS(window.handle_messages(5 * kFirst, 1), Error);
}

TEST_CASE("credit that a sender gives back does not count towards widening its window") {
  constexpr std::uint64_t kFull = 1000;
  ReceiveWindow window(kFull, kFull, 4 * kFull);
  window.handle_grant(kFull, true);
  for (std::uint64_t round = 0, refunded = 0; round < 5; ++round, refunded += kFull - 10) {
    window.make_credit(refunded + 10 * round);
    window.note_sender_stopped(0, {});
    window.note_sender_resumed(5, {});
    window.handle_messages(10, 10);
    window.handle_yield({kFull - 10});
    window.note_demand(refunded + kFull - 10);
    CHECK(window.wanted() <= kFull);
  }
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail

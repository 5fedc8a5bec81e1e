// What tests of streams are written with.
#pragma once
#include "tests/conformance/world.hpp"

namespace verbline::test {

using Talk = Stream<std::string, std::string>;

// Hands the test both ends of a stream.
struct Talks : Pair {
  explicit Talks(const Setup& for_server = {}, const Setup& for_client = {}, MailboxOptions options = {})
      : Pair(for_server, for_client), acceptor(listen_for_talks(std::move(options))) {}

  Registration listen_for_talks(MailboxOptions options = {}) {
    return server.accept<std::string, std::string>(
        "talk", [this](Talk talk) { arrived.add(std::move(talk)); }, std::move(options));
  }
  Talk open(Metadata metadata = {}) const {
    return endpoint.stream<std::string, std::string>("talk", std::move(metadata));
  }
  Talk take() {
    REQUIRE(eventually([&] { return arrived.size() != 0; }));
    return std::move(arrived.take().front());
  }
  std::string next(Talk& talk) const { return *talk.receive(patience()); }
  Failure end_of(Talk& talk) const { return talk.receive(patience()); }
  Failure refusal_of(Talk& talk) {
    (void)eventually([&] { return talk.why_closed().has_value(); });
    return talk.why_closed();
  }
  std::size_t saturate(Talk& talk) {
    std::size_t sent = 0;
    REQUIRE(eventually([&] {
      const std::size_t before = sent;
      while (talk.try_send(pattern(1000, sent)) == SendResult::sent) ++sent;
      sleep(moment());
      return sent == before;
    }));
    return sent;
  }

  Collected<Talk> arrived;
  Registration acceptor;
};

}  // namespace verbline::test

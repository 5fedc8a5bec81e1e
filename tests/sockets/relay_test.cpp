// Encrypted endpoints through a relay on the path of their TCP connections.
#include <random>
#include <thread>

#include "tests/conformance/ordeals.hpp"
#include "tests/sockets/hosts.hpp"

namespace verbline::test {
namespace {

// Passes one connection after another on, and lets `edit` see and change each piece of either direction.
class Relay : detail::Immovable {
 public:
  Relay(const std::string& address, std::string to, std::function<void(std::string&)> edit)
      : listening_(RawSocket::listen(address)), to_(std::move(to)), edit_(std::move(edit)) {}

 private:
  void run(const std::stop_token& stop) const {
    while (!stop.stop_requested())
      if (becomes_readable(listening_.fd(), 1ms)) pass_on(listening_.accept(), RawSocket::dial(to_), stop);
  }

  // A dialler keeps a broken connection open until it has a new one.
  void pass_on(const RawSocket& near, const RawSocket& far, const std::stop_token& stop) const {
    while (!stop.stop_requested() && !becomes_readable(listening_.fd(), 0ms)) {
      bool moved = false;
      for (const RawSocket* from : {&near, &far}) {
        if (!becomes_readable(from->fd(), 0ms)) continue;
        std::string bytes = from->receive();
        if (bytes.empty()) return;
        edit_(bytes);
        (from == &near ? far : near).send(bytes);
        moved = true;
      }
      if (!moved) std::this_thread::sleep_for(100us);
    }
  }

  const RawSocket listening_;
  const std::string to_;
  const std::function<void(std::string&)> edit_;
  const std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

Setup with_a_secret(Encryption encryption) {
  return {[=](Config& config) {
    config.secret = "sesame";
    config.encryption = encryption;
    config.link_timeout = 500ms;  // a length that has grown shows only as silence
  }};
}

TEST_CASE("a capture of TCP shows neither names nor payloads, unless encryption is off") {
  for (const Encryption encryption : {Encryption::automatic, Encryption::off}) {
    Pair pair(with_a_secret(encryption), with_a_secret(encryption), make_host_fixture("tcp"));
    Collected<std::string> capture;
    const std::string address = pair.fresh_address();
    const Relay relay(address, pair.address, [&](std::string& bytes) { capture.add(bytes); });
    auto mailbox = pair.server.mailbox<std::string>("payroll");
    pair.client.connect(address).outbox<std::string>("payroll").send("a raise for everyone");
    CHECK(*mailbox.receive(pair.patience()) == "a raise for everyone");
    std::string seen;
    for (const std::string& piece : capture.items()) seen += piece;
    for (const char* words : {"payroll", "a raise for everyone", "client", "server"})
      CHECK((seen.find(words) != std::string::npos) == (encryption == Encryption::off));
  }
}

TEST_CASE("a relay that flips, drops, repeats and reorders bytes never changes what arrives") {
  Pair pair(with_a_secret(Encryption::automatic), with_a_secret(Encryption::automatic),
            make_host_fixture("tcp"));
  std::atomic<int> allowed{0};
  std::atomic<Number> faults{0};
  const std::string address = pair.fresh_address();
  const Relay relay(address, pair.address, [&, random = std::mt19937(1)](std::string& bytes) mutable {
    if (allowed == 0 || random() % 4 != 0) return;
    --allowed;
    const std::size_t at = random() % bytes.size();
    const std::size_t size = 1 + random() % (bytes.size() - at);
    const auto place = bytes.begin() + static_cast<std::ptrdiff_t>(at);
    switch (faults++ % 4) {
      case 0: *place = static_cast<char>(*place ^ 1 << random() % 8); break;
      case 1: bytes.erase(at, size); break;
      case 2: bytes.insert(at, bytes.substr(at, size)); break;
      default: std::rotate(bytes.begin(), place, bytes.end());
    }
  });
  const Endpoint endpoint = pair.client.connect(address);
  endpoint.wait_connected(pair.patience());
  Feed feed(endpoint, pair.server, "feed");
  while (faults < 40 && endpoint.state() != State::failed) {
    allowed = 2;  // so the second may strike the recovery from the first
    feed.send(200);
    feed.check_all_arrive(pair);
    REQUIRE(pair.reaches(endpoint, State::connected));
  }
  CHECK(endpoint.stats().recoveries >= 10);
  CHECK(metric(pair.server, "verbline_bad_tags_total") + metric(pair.client, "verbline_bad_tags_total") >= 5);
  pair.client.shutdown(0s);
}

}  // namespace
}  // namespace verbline::test

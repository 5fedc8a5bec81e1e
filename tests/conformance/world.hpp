// What tests of the public API are written with: runtimes on a Fixture, and ways to wait and to check.
#pragma once
#include <doctest/doctest.h>

#include <atomic>
#include <mutex>
#include <ostream>
#include <vector>

#include "tests/conformance/fixture.hpp"
#include "verbline/verbline.hpp"

// Checks that a statement throws Error with this code.
#define CHECK_FAILS(errc, ...) CHECK(::verbline::test::thrown([&] { (void)(__VA_ARGS__); }) == (errc))

namespace verbline::test {

using namespace std::chrono_literals;
using Number = std::uint64_t;
inline constexpr std::size_t KiB = 1 << 10;
inline constexpr std::size_t MiB = 1 << 20;

// An Error or none. It compares with an Errc, and shows its sentence when a check fails.
struct Failure {
  Failure(std::optional<Error> cause) : error(std::move(cause)) {}
  template <class T>
  Failure(const Message<T>& message) : error(message ? std::nullopt : std::optional(message.error())) {}

  bool operator==(Errc errc) const { return error && error->errc() == errc; }
  bool mentions(std::string_view) const;
  bool may_have_run() const { return error && error->may_have_run(); }

  std::optional<Error> error;
};
std::ostream& operator<<(std::ostream&, const Failure&);
Failure thrown(const std::function<void()>&);

// A list that callbacks append to and the test reads.
template <class T>
class Collected {
 public:
  void add(T item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
  }
  std::size_t size() const {
    const std::lock_guard lock(mutex_);
    return items_.size();
  }
  std::vector<T> items() const {
    const std::lock_guard lock(mutex_);
    return items_;
  }
  std::vector<T> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(items_, {});
  }

 private:
  mutable std::mutex mutex_;
  std::vector<T> items_;
};

// Checks that numbers arrive as 0, 1, 2 and so on. One thread at a time notes them.
class Sequence {
 public:
  void note(Number number, bool intact = true) {
    if (number != count_ || !intact) ++faults_;
    ++count_;
  }
  Number count() const { return count_; }
  Number faults() const { return faults_; }

 private:
  std::atomic<Number> count_{0};
  std::atomic<Number> faults_{0};
};

// Bytes that differ with the seed and do not repeat at any power of two.
std::string pattern(std::size_t size, Number seed = 0);
Buffer patterned_buffer(Runtime&, std::size_t size, Number seed = 0);
std::string_view chars(const Buffer&);
bool has_pattern(std::string_view, std::size_t size, Number seed = 0);

// The sum of the series whose lines begin with `prefix`. There must be one.
double metric(const Runtime&, std::string_view prefix);

// Sends value(0), value(1) and so on until the outbox is full, and returns how many more it took.
template <class T, class Value>
Number fill(Outbox<T>& outbox, Value value) {
  const Number before = outbox.sent();
  while (outbox.try_send(value(outbox.sent())) == SendResult::sent) {
  }
  return outbox.sent() - before;
}

// The state changes of one runtime.
class StateLog {
 public:
  explicit StateLog(Runtime&);
  std::vector<Endpoint> endpoints() const;     // in order of first appearance
  std::string history(const Endpoint&) const;  // "connected recovering connected"

 private:
  Collected<std::pair<Endpoint, State>> changes_;
  Registration registration_;
};

struct Tampering;
using Tweak = std::function<void(Config&)>;

struct Setup {
  Tweak tweak{};
  std::shared_ptr<Tampering> tampering{};
  bool keeps_its_protection = false;  // whatever World::protection() says
};

class World {
 public:
  explicit World(std::unique_ptr<Fixture> fixture = make_fixture());

  // Its heartbeats are too rare to hide a lost wake-up, and its time limits too long to be met by accident.
  Runtime runtime(const std::string& name, const Setup& = {});
  std::string fresh_address() { return fixture_->fresh_address(); }
  std::string host_name();  // for a certificate that is good at those addresses
  // VERBLINE_TEST_PROTECTION: with "key" or "certificate", every runtime has one, and is encrypted.
  static std::string protection();
  const Fixture::Properties& properties() const { return properties_; }
  Number thinned(Number count) const { return std::max<Number>(count / properties_.thinning, 1); }

  Duration moment() const { return 30ms * properties_.slowness; }   // a limit that is meant to run out
  Duration a_while() const { return 1s * properties_.slowness; }    // that too, but a connect fits in it
  Duration patience() const { return 30s * properties_.slowness; }  // a limit that is not
  Duration now() { return fixture_->now(); }
  void sleep(Duration duration) { fixture_->sleep(duration); }
  // False once patience() has run out. A given runtime is polled meanwhile.
  [[nodiscard]] bool eventually(const std::function<bool()>&, Runtime* driven = nullptr);
  [[nodiscard]] bool reaches(const Endpoint&, State);

  // Wait for the handle to end, and say why it did.
  Failure failure_of(const Endpoint&);
  template <class T>
  Failure failure_of(const Outbox<T>& outbox) {
    (void)eventually([&] { return outbox.error().has_value(); });
    return outbox.error();
  }
  // Fills the outbox until it has stayed full for a moment, and returns all that it has sent.
  template <class T, class Value>
  Number saturate(Outbox<T>& outbox, Value value) {
    outbox.send(value(outbox.sent()));
    outbox.flush(patience());  // until the mailbox answers, the outbox assumes the default window
    fill(outbox, value);
    REQUIRE(eventually([&] {
      sleep(moment());
      return fill(outbox, value) == 0;
    }));
    return outbox.sent();
  }

  // How many lines that any runtime has logged contain this.
  std::size_t logged(std::string_view) const;

 private:
  void show_log() const;
  void protect(Config&);

  std::unique_ptr<Fixture> fixture_;
  Fixture::Properties properties_;
  Collected<std::string> log_;
};

// A client that is dialling a server.
class Pair : public World {
 public:
  explicit Pair(const Setup& for_server = {}, const Setup& for_client = {},
                std::unique_ptr<Fixture> fixture = make_fixture());
  ~Pair();

  Endpoint accepted();                   // the server's side of `endpoint`, once both are connected
  void connect_despite_short_timeout();  // for tests that shorten connect_timeout for its other uses
  // Checks that a message still gets through, by default from the client.
  void check_alive() { check_alive(endpoint); }
  void check_alive(const Endpoint& from);

  std::string address;
  Runtime server;
  Runtime client;
  StateLog server_states{server};
  StateLog client_states{client};
  Listener listener;
  Endpoint endpoint;

 private:
  unsigned probes_ = 0;
};

}  // namespace verbline::test

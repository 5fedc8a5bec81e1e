#include "tests/conformance/world.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "tests/conformance/tampering.hpp"
#include "tests/support/certificates.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t kPatternPeriod = 65'521;  // a prime

// Calls use(offset, piece) for the pieces that make up a pattern.
template <class Use>
void for_each_piece(std::size_t size, Number seed, Use use) {
  static const std::string noise = [] {
    std::string bytes(kPatternPeriod, '\0');
    Number state = 1;
    for (char& byte : bytes) byte = static_cast<char>((state = state * 6364136223846793005U + 1) >> 56);
    return bytes;
  }();
  for (std::size_t at = 0; at < size;) {
    const auto piece = std::string_view(noise).substr((seed * 7919 + at) % kPatternPeriod, size - at);
    use(at, piece);
    at += piece.size();
  }
}

}  // namespace

bool Failure::mentions(std::string_view words) const {
  return error && std::string_view(error->what()).find(words) != std::string_view::npos;
}

std::ostream& operator<<(std::ostream& out, const Failure& failure) {
  if (!failure.error) return out << "no error";
  return out << to_string(failure.error->errc()) << " (" << failure.error->what() << ")";
}

Failure thrown(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return {error};
  }
  return {std::nullopt};
}

std::string pattern(std::size_t size, Number seed) {
  std::string bytes;
  bytes.reserve(size);
  for_each_piece(size, seed, [&](std::size_t /*at*/, std::string_view piece) { bytes += piece; });
  return bytes;
}

Buffer patterned_buffer(Runtime& runtime, std::size_t size, Number seed) {
  Buffer buffer = runtime.allocate(size);
  for_each_piece(size, seed, [&](std::size_t at, std::string_view piece) {
    std::memcpy(buffer.data() + at, piece.data(), piece.size());
  });
  return buffer;
}

std::string_view chars(const Buffer& buffer) { return detail::chars_of({buffer.data(), buffer.size()}); }

bool has_pattern(std::string_view bytes, std::size_t size, Number seed) {
  bool same = bytes.size() == size;
  for_each_piece(size, seed, [&](std::size_t at, std::string_view piece) {
    same = same && bytes.substr(at, piece.size()) == piece;
  });
  return same;
}

double metric(const Runtime& runtime, std::string_view prefix) {
  if (prefix.ends_with('}')) prefix.remove_suffix(1);  // more labels may follow
  std::istringstream lines(runtime.metrics());
  std::optional<double> sum;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(prefix)) sum = sum.value_or(0) + std::stod(line.substr(line.rfind(' ')));
  }
  REQUIRE_MESSAGE(sum.has_value(), "no metric begins with ", std::string(prefix));
  return sum.value_or(0);
}

StateLog::StateLog(Runtime& runtime)
    : registration_(runtime.on_state_change([this](const Endpoint& endpoint, State state) {
        changes_.add({endpoint, state});
      })) {}

std::vector<Endpoint> StateLog::endpoints() const {
  std::vector<Endpoint> seen;
  for (const auto& [endpoint, state] : changes_.items()) {
    if (std::find(seen.begin(), seen.end(), endpoint) == seen.end()) seen.push_back(endpoint);
  }
  return seen;
}

std::string StateLog::history(const Endpoint& of) const {
  std::string words;
  for (const auto& [endpoint, state] : changes_.items()) {
    if (endpoint == of) words.append(words.empty() ? "" : " ").append(to_string(state));
  }
  return words;
}

World::World(std::unique_ptr<Fixture> fixture)
    : fixture_(std::move(fixture)), properties_(fixture_->properties()) {}

std::string World::protection() {
  const char* chosen = std::getenv("VERBLINE_TEST_PROTECTION");
  return chosen != nullptr ? chosen : "";
}

std::string World::host_name() {
  const std::string address = fresh_address();
  const std::size_t start = address.find("://") + 3;
  return properties_.scheme == "shm" ? "DNS:localhost"
                                     : "IP:" + address.substr(start, address.rfind(':') - start);
}

void World::protect(Config& config) {
  if (protection().empty()) return;
  config.shm_any_user = true;  // which has shared memory encrypted too
  if (protection() == "certificate") {
    static const Tls tls = Authority().issue({host_name()});
    config.tls = tls;
  } else if (config.secret.empty() && config.keys.empty()) {
    config.keys = {{"suite", "the key of the whole suite"}};
  }
}

Runtime World::runtime(const std::string& name, const Setup& setup) {
  Config config;
  config.name = name;
  config.connect_timeout = config.link_timeout = config.recovery_timeout = 2 * patience();
  config.heartbeat = 4 * patience();
  config.log = [this](LogLevel /*level*/, std::string_view line) { log_.add(std::string(line)); };
  if (setup.tweak) setup.tweak(config);
  if (!setup.keeps_its_protection) protect(config);
  return fixture_->make_runtime(std::move(config), [&](std::unique_ptr<detail::Transport> transport) {
    return setup.tampering ? tamper_with(std::move(transport), setup.tampering) : std::move(transport);
  });
}

bool World::eventually(const std::function<bool()>& holds, Runtime* driven) {
  const Duration start = now();
  bool told = false;
  for (Duration pause = 50us; !holds(); pause = std::min(2 * pause, moment() / 10)) {
    if (now() - start > patience()) return false;
    if (now() - start > patience() / 6 && !std::exchange(told, true)) show_log();
    driven != nullptr ? (void)driven->poll(pause) : sleep(pause);
  }
  return true;
}

void World::show_log() const {
  const std::vector<std::string> lines = log_.items();
  std::string last;
  for (const std::string& line : std::span(lines).last(std::min<std::size_t>(lines.size(), 8)))
    last += "\n  " + line;
  MESSAGE("a wait is taking long; the log ends:", last);
}

bool World::reaches(const Endpoint& endpoint, State state) {
  return eventually([&] { return endpoint.state() == state; });
}

Failure World::failure_of(const Endpoint& endpoint) {
  (void)eventually([&] { return endpoint.state() == State::failed || endpoint.state() == State::closed; });
  return endpoint.error();
}

std::size_t World::logged(std::string_view words) const {
  std::size_t count = 0;
  for (const std::string& line : log_.items()) count += line.find(words) != std::string::npos ? 1 : 0;
  return count;
}

Pair::Pair(const Setup& for_server, const Setup& for_client, std::unique_ptr<Fixture> fixture)
    : World(std::move(fixture)),
      address(fresh_address()),
      server(runtime("server", for_server)),
      client(runtime("client", for_client)),
      listener(server.listen(address)),
      endpoint(client.connect(address)) {}

// Tests of closing do their own; the others may end with messages stuck.
Pair::~Pair() {
  client.shutdown(0s);
  server.shutdown(0s);
}

Endpoint Pair::accepted() {
  if (endpoint.state() == State::connecting) endpoint.wait_connected(patience());
  REQUIRE(eventually([&] { return !server_states.endpoints().empty(); }));
  return server_states.endpoints().front();
}

void Pair::connect_despite_short_timeout() {
  REQUIRE(eventually([&] {
    if (endpoint.state() == State::failed) endpoint = client.connect(address);
    return endpoint.state() == State::connected;
  }));
}

void Pair::check_alive(const Endpoint& from) {
  const std::string name = "probe " + std::to_string(++probes_);
  auto mailbox = server.mailbox<Number>(name);
  from.outbox<Number>(name).send(probes_);
  CHECK(*mailbox.receive(patience()) == probes_);
}

}  // namespace verbline::test

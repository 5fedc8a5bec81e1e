// What is encrypted, what a path that changes bytes can do, and certificates.
#include "runtime/wire/handshake_messages.hpp"
#include "tests/conformance/ordeals.hpp"
#include "tests/conformance/tampering.hpp"
#include "tests/support/certificates.hpp"

namespace verbline::test {
namespace {

Setup sealing(Encryption encryption = Encryption::automatic, std::shared_ptr<Tampering> tampering = {}) {
  const Tweak tweak = [=](Config& config) {
    config.secret = "sesame";
    config.encryption = encryption;
    config.shm_any_user = true;
  };
  return {tweak, std::move(tampering), true};
}

Setup showing(const Tls& tls, const Tweak& more = {}, std::shared_ptr<Tampering> tampering = {}) {
  const Tweak tweak = [=](Config& config) {
    config.tls = tls;
    config.shm_any_user = true;
    if (more) more(config);
  };
  return {tweak, std::move(tampering), true};
}

TEST_CASE("an endpoint with a secret is encrypted, unless both sides have turned that off") {
  using enum Encryption;
  for (const auto& [server, client] : {std::pair(automatic, automatic), std::pair(off, automatic),
                                       std::pair(messages, off), std::pair(off, off)}) {
    Pair pair(sealing(server), sealing(client));
    stream_through_breaks(pair, 200, 2);
    for (const Endpoint& end : {pair.endpoint, pair.accepted()}) {
      CHECK(end.encrypted() == (server != off || client != off));
      CHECK(end.peer_identity().empty());
    }
  }
}

TEST_CASE(
    "an endpoint is in the clear without a secret, and on shared memory that only its own user reaches") {
  Pair open({.keeps_its_protection = true}, {.keeps_its_protection = true});
  CHECK(!open.accepted().encrypted());
  const Setup keyed{[](Config& config) { config.keys = {{"ours", "sesame"}}; }, {}, true};
  Pair pair(keyed, keyed);
  CHECK(pair.accepted().encrypted() == (pair.properties().scheme != "shm"));
  CHECK(pair.accepted().peer_identity() == "ours");
  CHECK(!Endpoint().encrypted());
}

// Every use of an endpoint, with a word of its own in each place that a capture must not show.
std::vector<std::string> use_everything(Pair& pair) {
  const auto repeated = [](const std::string& word, std::size_t size) {
    std::string text;
    while (text.size() < size) text += word;
    return text;
  };
  auto mailbox = pair.server.mailbox<std::string>("<mailbox>");
  auto outbox = pair.endpoint.outbox<std::string>("<mailbox>");
  for (const std::string& text :
       {std::string("<message>"), repeated("<batch>", 3 * KiB), repeated("<large>", 300 * KiB)}) {
    outbox.send(text);
    CHECK((*mailbox.receive(pair.patience()) == text));
  }
  const auto service =
      pair.server.serve<std::string, std::string>("<service>", [](auto&) { return std::string("<reply>"); });
  CHECK(pair.endpoint.caller<std::string, std::string>("<service>")
            .call("<request>", {pair.patience(), {{"name", "<trace><trace><trace><trace>"}}}) == "<reply>");
  const auto acceptor = pair.server.accept<std::string, std::string>("<stream>", [](auto talk) {
    talk.send("<token>");
    talk.finish();
  });
  CHECK(*pair.endpoint.stream<std::string, std::string>("<stream>", {{"<tenant>", "1"}})
             .receive(pair.patience()) == "<token>");
  auto topic = pair.server.topic<std::string>("<topic>");
  auto subscription = pair.endpoint.subscribe<std::string>("<topic>");
  subscription.wait_subscribed(pair.patience());
  topic.publish("<news>");
  CHECK(*subscription.receive(pair.patience()) == "<news>");
  const std::string page = repeated("<page>", 64 * KiB);
  const Buffer theirs = pair.server.allocate(page.size());
  std::memcpy(theirs.data(), page.data(), page.size());
  const Share share = pair.accepted().share(theirs, Permit::read);
  const Buffer ours = pair.client.allocate(page.size());
  pair.endpoint.read(ours, share.remote(), std::array{Extent{0, 0, page.size()}}).wait(pair.patience());
  CHECK((chars(ours) == page));
  return {"<mailbox>", "<message>", "<batch>", "<large>",  "<service>", "<request>", "<reply>",
          "<trace>",   "<stream>",  "<token>", "<tenant>", "<page>",    "<topic>",   "<news>"};
}

TEST_CASE("frames show no payload, name or metadata, though all of it travels in them") {
  for (const Encryption encryption : {Encryption::automatic, Encryption::off}) {
    const auto capture = std::make_shared<Collected<std::string>>();
    const auto tap = std::make_shared<Tampering>();
    tap->edit_frame = [capture](detail::ByteVector& frame) {
      capture->add(std::string(detail::chars_of(frame)));
    };
    Setup setup = sealing(encryption, tap);
    setup.tweak = [=, seal = setup.tweak](Config& config) {
      seal(config);
      config.remote_read = encryption != Encryption::off;
    };
    Pair pair(setup, setup);
    const std::vector<std::string> words = use_everything(pair);
    std::string seen;
    for (const std::string& frame : capture->items()) seen += frame;
    for (const std::string& word : words)
      CHECK_MESSAGE((seen.find(word) != std::string::npos) == (encryption == Encryption::off), word);
    if (pair.properties().scheme != "shm") CHECK(seen.size() > 364 * KiB);
  }
}

TEST_CASE("frames that are flipped, dropped, repeated or cut on their way never change what arrives") {
  const auto damage = std::make_shared<Tampering>();
  const auto armed = std::make_shared<std::atomic<bool>>();
  damage->edit_frame = [armed, count = Number{0},
                        last = detail::ByteVector()](detail::ByteVector& frame) mutable {
    const detail::ByteVector before = std::exchange(last, frame);
    if (!*armed || ++count % 41 != 0) return;
    const Number kind = count / 41 % 4;
    if (kind == 0) frame[count * 7919 % frame.size()] ^= std::byte{4};
    if (kind == 1) frame.clear();
    if (kind == 2) frame = before;
    if (kind == 3) frame.pop_back();
  };
  Setup brisk = sealing();  // a last frame that is dropped shows only as silence
  brisk.tweak = [seal = brisk.tweak, timeout = World().a_while()](Config& config) {
    seal(config);
    config.link_timeout = timeout;
  };
  Pair pair(sealing(Encryption::automatic, damage), brisk);
  Feed feed(pair.endpoint, pair.server, "feed");
  pair.check_alive();
  *armed = true;
  for (int round = 0; round < 10'000 && metric(pair.server, "verbline_bad_tags_total") < 12; ++round) {
    feed.send(100);
    feed.check_all_arrive(pair);
  }
  CHECK(metric(pair.server, "verbline_bad_tags_total") >= 12);
  CHECK(pair.endpoint.stats().frames_replayed > 0);
}

TEST_CASE("many bad tags in a row fail the endpoint, and say why") {
  const auto damage = std::make_shared<Tampering>();
  damage->edit_frame = [](detail::ByteVector& frame) {
    if (frame.size() > KiB) frame.back() ^= std::byte{1};
  };
  Setup brisk = sealing();  // which bounds the pauses between such links
  brisk.tweak = [seal = brisk.tweak, timeout = World().a_while()](Config& config) {
    seal(config);
    config.link_timeout = timeout;
  };
  Pair pair(sealing(Encryption::automatic, damage), brisk);
  const Endpoint accepted = pair.accepted();
  auto mailbox = pair.server.mailbox<std::string>("text");
  (void)pair.endpoint.outbox<std::string>("text").try_send(pattern(2 * KiB));
  const Failure failure = pair.failure_of(accepted);
  CHECK(failure == Errc::malformed);
  CHECK(failure.mentions("authentication tag"));
  CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
}

TEST_CASE("device memory needs Encryption::messages on both sides, and its error says so") {
  using enum Encryption;
  for (const auto& [server, client] : {std::pair(automatic, messages), std::pair(messages, messages)}) {
    Pair pair(sealing(server), sealing(client));
    if (pair.properties().scheme != "rdma") return;
    std::string bytes = pattern(64 * KiB);
    const Buffer device =
        pair.client.register_memory(std::as_writable_bytes(std::span(bytes)), {}, {.cpu_access = false});
    const Buffer host = pair.server.allocate(bytes.size());
    const Share of_device = pair.endpoint.share(device, Permit::read);
    const Share of_host = pair.accepted().share(host, Permit::read);
    const std::array all{Extent{0, 0, bytes.size()}};
    for (const bool into_device : {false, true}) {
      const Failure failure = thrown([&] {
        (into_device ? pair.endpoint.read(device, of_host.remote(), all)
                     : pair.accepted().read(host, of_device.remote(), all))
            .wait(pair.patience());
      });
      CHECK((server == messages ? !failure.error : failure == Errc::unsupported));
      CHECK(failure.mentions("Encryption::messages") == (server != messages));
    }
    CHECK(has_pattern(chars(host), bytes.size()) == (server == messages));
    pair.client.shutdown(0s);
  }
}

struct Certified : World {
  Tls issue(const std::string& service) { return root.issue({"URI:spiffe://test/" + service + "," + host}); }

  // What the server calls a new endpoint of this runtime.
  std::string identity_of(Runtime& dialler, const ConnectOptions& options = {}) {
    return dialler.connect(address, options).caller<Number, std::string>("who").call(0, patience());
  }

  ~Certified() { server.shutdown(0s); }

  const Authority root;
  const std::string host = host_name();
  const std::string address = fresh_address();
  Runtime server = runtime("server", showing(issue("server")));
  const Listener listener = server.listen(address);
  const Registration who = server.serve<Number, std::string>(
      "who", [](auto& request) { return request.sender().peer_identity(); });
  Runtime client = runtime("client", showing(issue("client")));
};

TEST_CASE_FIXTURE(Certified, "certificates name both sides, and admit decides by them") {
  const auto vault = server.serve<Number, Number>(
      "vault", [](auto& request) { return *request; },
      {.admit = [](const Endpoint& peer) { return peer.peer_identity() == "spiffe://test/admin"; }});
  Runtime admin = runtime("admin", showing(issue("admin")));
  CHECK(admin.connect(address).caller<Number, Number>("vault").call(7, patience()) == 7);
  const Endpoint endpoint = client.connect(address);
  CHECK_FAILS(Errc::refused, endpoint.caller<Number, Number>("vault").call(7, patience()));
  CHECK(endpoint.encrypted());
  CHECK(endpoint.peer_identity() == "spiffe://test/server");
  CHECK(endpoint.peer_key().empty());
}

TEST_CASE_FIXTURE(Certified,
                  "a dialler takes only the identity that it expects, or else the host that it dialled") {
  CHECK(identity_of(client, {.expect_identity = "spiffe://test/server"}) == "spiffe://test/client");
  const Failure failure = failure_of(client.connect(address, {.expect_identity = "spiffe://test/other"}));
  CHECK(failure == Errc::refused);
  CHECK(failure.mentions("is not for \"spiffe://test/other\""));

  server.set_tls(root.issue({"DNS:elsewhere.example"}));
  if (properties().scheme != "shm") CHECK(failure_of(client.connect(address)).mentions("is not for"));
  CHECK(identity_of(client, {.expect_identity = "*"}) == "spiffe://test/client");

  Runtime keyed = runtime("keyed", sealing());
  CHECK_FAILS(Errc::bad_config, keyed.connect(address, {.expect_identity = "spiffe://test/server"}));
  CHECK_FAILS(Errc::bad_config, keyed.set_tls(issue("keyed")));
}

TEST_CASE_FIXTURE(Certified, "an expired or untrusted certificate is named on both sides") {
  Tls bad;
  std::string words;
  SUBCASE("expired") {
    bad = root.issue({.names = "DNS:bad," + host, .first_day = -9, .last_day = -2});
    words = "expired";
  }
  SUBCASE("untrusted") {
    bad = Authority("other").issue({"DNS:bad," + host});
    bad.trusted_roots = root.roots();
    words = "untrusted";
  }
  for (Runtime* holder : {&client, &server}) {
    holder->set_tls(bad);
    const Failure failure = failure_of(client.connect(address));
    CHECK(failure == Errc::refused);
    CHECK_MESSAGE((failure.mentions("certificate \"bad\"") && failure.mentions(words)), failure);
    holder->set_tls(issue("good"));
  }
  CHECK(eventually([&] { return logged("no link with") == 2; }));
  CHECK(logged("the peer's certificate \"bad\" " + std::string(words == "expired" ? "has " : "is ") +
               words) >= 1);
  CHECK(logged("refused our certificate \"bad\"") >= 1);
  CHECK(identity_of(client) == "spiffe://test/good");
}

TEST_CASE_FIXTURE(Certified,
                  "a certificate on only one side is refused, and so is a missing key beside one") {
  const Tweak keyed = [](Config& config) { config.keys = {{"ours", "sesame"}}; };
  Runtime plain = runtime("plain", {.keeps_its_protection = true});
  CHECK(failure_of(plain.connect(address)).mentions("only the listener has a certificate"));
  const Listener open = plain.listen(fresh_address());
  CHECK(failure_of(client.connect(open.address())).mentions("only the dialler has a certificate"));

  Runtime both = runtime("both", showing(issue("both"), keyed));
  const Listener guarded = both.listen(fresh_address());
  CHECK(failure_of(client.connect(guarded.address())) == Errc::refused);
  const Endpoint endpoint = both.connect(guarded.address());
  endpoint.wait_connected(patience());
  CHECK(endpoint.peer_key() == "ours");
  CHECK(endpoint.peer_identity() == "spiffe://test/both");
}

TEST_CASE_FIXTURE(Certified, "set_tls holds for new endpoints, and old ones recover without a handshake") {
  const Endpoint old = client.connect(address);
  const auto caller = old.caller<Number, std::string>("who");
  CHECK(caller.call(0, patience()) == "spiffe://test/client");
  const Authority next("next");
  server.set_tls(next.issue({host}));
  CHECK(failure_of(client.connect(address)).mentions("untrusted"));
  CHECK_FAILS(Errc::bad_config, server.set_tls({}));
  old.replace_link();
  CHECK(eventually([&] { return old.stats().recoveries == 1; }));
  CHECK(caller.call(0, patience()) == "spiffe://test/client");
  client.set_tls(next.issue({"DNS:renewed"}));
  CHECK(identity_of(client) == "renewed");
}

TEST_CASE_FIXTURE(Certified, "a long chain fits, and certificates prove peers with encryption off too") {
  std::string names = host;
  while (names.size() < 14 * KiB)
    names += ",DNS:" + std::string(50, 'n') + std::to_string(names.size()) + ".example";
  const Setup clear =
      showing(root.issue({names}), [](Config& config) { config.encryption = Encryption::off; });
  Runtime other = runtime("other", clear);
  const Listener there = other.listen(fresh_address());
  const Endpoint endpoint = other.connect(there.address());
  Feed feed(endpoint, other, "feed");
  feed.send(2000);
  feed.check_all_arrive(*this);
  CHECK(!endpoint.encrypted());
  CHECK(!endpoint.peer_identity().empty());
  CHECK(endpoint.stats().recoveries == 0);
}

template <class Message>
void ask_for_no_encryption(detail::ByteVector& bytes) {
  Message message = Message::parse(bytes).value();
  message.encryption = Encryption::off;
  bytes = message.encode("");
}

// With certificates alone, a first hello and its answer have no MAC.
TEST_CASE_FIXTURE(Certified, "a changed hello or answer talks neither side down") {
  const auto tampering = std::make_shared<Tampering>();
  SUBCASE("the hello") { tampering->edit_hello = ask_for_no_encryption<detail::Hello>; }
  SUBCASE("the answer") { tampering->edit_answer = ask_for_no_encryption<detail::Answer>; }
  const StateLog states(server);
  const Encryption wanted = tampering->edit_hello ? Encryption::automatic : Encryption::off;
  const Tweak brief = [&](Config& config) {
    config.connect_timeout = a_while();
    config.encryption = wanted;
  };
  Runtime deceived = runtime("deceived", showing(issue("deceived"), brief, tampering));
  CHECK(failure_of(deceived.connect(address)).error.has_value());
  CHECK(states.endpoints().empty());
}

TEST_CASE_FIXTURE(Certified, "another certificate's holder cannot resume an endpoint") {
  const auto recorder = std::make_shared<Tampering>();
  Runtime victim = runtime("victim", showing(issue("victim"), {}, recorder));
  const Endpoint endpoint = victim.connect(address);
  const auto caller = endpoint.caller<Number, std::string>("who");
  caller.call(0, patience());

  detail::Hello forged = detail::Hello::parse(recorder->hellos.items().back()).value();
  forged.epoch += 100;
  forged.purpose = detail::Purpose::resume;
  const auto forger = std::make_shared<Tampering>();
  forger->edit_hello = [&](detail::ByteVector& hello) { hello = forged.encode("a guess"); };
  Runtime thief = runtime("thief", showing(issue("thief"), {}, forger));
  CHECK(failure_of(thief.connect(address)).mentions("not from the endpoint's dialler"));
  CHECK(caller.call(0, patience()) == "spiffe://test/victim");
  CHECK(endpoint.stats().recoveries == 0);
}

}  // namespace
}  // namespace verbline::test

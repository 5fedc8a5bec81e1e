// What an operator sees: endpoints(), status() and the metrics of calls.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

// Waits, since a count may follow its event by a moment.
void check_status(World& world, const Runtime& runtime, const std::string& part) {
  const bool shown = world.eventually([&] { return runtime.status().find(part) != std::string::npos; });
  CHECK_MESSAGE(shown, part, " is not in ", runtime.status());
}

TEST_CASE_FIXTURE(Pair, "endpoints lists those that have not ended, oldest first") {
  const Endpoint first_accepted = accepted();
  const Endpoint second = client.connect(address);
  CHECK((client.endpoints() == std::vector{endpoint, second}));
  REQUIRE(eventually([&] { return server.endpoints().size() == 2; }));
  CHECK((server.endpoints().front() == first_accepted));
  endpoint.close();
  CHECK(eventually(
      [&] { return client.endpoints() == std::vector{second} && server.endpoints().size() == 1; }));
}

TEST_CASE_FIXTURE(Pair, "status shows each endpoint with its path, channels, backlog and last error") {
  accepted();
  check_status(*this, client, R"({"name":"client",)");
  check_status(*this, client,
               R"("peer":"server","state":"connected","path":")" + address + R"(","dialled":true)");
  check_status(*this, server, R"("dialled":false)");
  auto outbox = endpoint.outbox<Number>("numbers");
  for (Number number = 0; number < 3; ++number) outbox.send(number);
  check_status(
      *this, client,
      R"("backlog":3,"last_error":null,"channels":[{"name":"numbers","kind":"messages","sent":3,"backlog":3}])");

  const auto mailbox = server.mailbox<Number>("numbers");
  check_status(*this, client, R"("sent":3,"backlog":0})");
  check_status(*this, server, R"("mailboxes":[{"name":"numbers","kind":"messages","messages":3,)");
  endpoint.replace_link();
  check_status(*this, client, R"("recoveries":1,)");
  check_status(*this, client, R"("last_error":"replace_link() was called")");
  check_status(*this, server, R"("draining":false,"endpoints":[{)");
  REQUIRE(server.drain(patience()));
  check_status(*this, server, R"("draining":true,"endpoints":[])");
}

TEST_CASE_FIXTURE(Pair, "status stays JSON whatever a name holds") {
  const auto mailbox = server.mailbox<Number>("a\"b\\c\n\xff");
  check_status(*this, server, R"({"name":"a\"b\\c)");
  const std::string status = server.status();
  CHECK(std::ranges::all_of(status, [](unsigned char each) { return each >= 0x20 && each != 0xff; }));
}

TEST_CASE_FIXTURE(Pair, "a peer reads the status only if it is served, and that peer is admitted") {
  Runtime other = runtime("other", {[&](Config& config) { config.connect_timeout = a_while(); }});
  const auto read_from = [&](const Endpoint& peer) {
    return peer.caller<bool, std::string>("verbline.status").call(true, patience());
  };
  const Endpoint unwanted = other.connect(address);
  CHECK(thrown([&] { read_from(unwanted); }).error.has_value());
  const Registration served =
      server.serve_status([](const Endpoint& peer) { return peer.peer_name() == "client"; });
  CHECK(read_from(endpoint).starts_with(R"({"name":"server",)"));
  CHECK(thrown([&] { read_from(unwanted); }).error.has_value());
}

TEST_CASE_FIXTURE(
    Pair, "metrics count calls by service and outcome, and endpoints by state, under the runtime's name") {
  const auto service = server.serve<bool, void>("work", [](auto& request) {
    if (!*request) request.fail("no");
  });
  const auto caller = endpoint.caller<bool, void>("work");
  for (int call = 0; call < 3; ++call) caller.call(true, patience());
  CHECK_FAILS(Errc::remote_error, caller.call(false, patience()));
  const auto reads = [&](const Runtime& runtime, std::string_view series, double value) {
    return eventually([&] { return metric(runtime, series) == value; });
  };
  CHECK(reads(client, R"(verbline_calls_total{service="work",outcome="succeeded",runtime="client"})", 3));
  CHECK(reads(client, R"(verbline_calls_total{service="work",outcome="remote_error")", 1));
  CHECK(metric(client, R"(verbline_call_seconds_count{service="work")") >= 1);
  CHECK(reads(server, R"(verbline_served_calls_total{service="work")", 4));
  CHECK(reads(server, R"(verbline_endpoint_states{state="connected",runtime="server"})", 1));
  CHECK(reads(server, R"(verbline_endpoint_states{state="recovering")", 0));
}

}  // namespace
}  // namespace verbline::test

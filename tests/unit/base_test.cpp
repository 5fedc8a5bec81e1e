#include <openssl/hmac.h>
#include "base/log.hpp"
#include "base/text.hpp"
#include "runtime/assembly.hpp"
#include "runtime/wire/hmac.hpp"
#include "tests/unit/helpers.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

std::string reprinted(std::string_view list) {
  std::string out;
  for (const Address& address : parse_addresses(list)) out += address.to_string() + ";";
  return out;
}

bool block_contains(std::string_view block, const std::string& host) {
  return Cidr::parse(block).value().contains(SocketAddress::numeric(host, 1).value());
}

TEST_CASE("our HMAC is OpenSSL's, with secrets shorter and longer than a block") {
  const std::string data(100, 'd');
  for (const std::size_t size : {1, 63, 64, 65, 4096}) {
    const std::string secret = std::string(size - 1, 's') + "!";
    std::array<std::byte, 32> expected{};
    HMAC(EVP_sha256(), secret.data(), static_cast<int>(size),
         reinterpret_cast<const unsigned char*>(data.data()), data.size(),
         reinterpret_cast<unsigned char*>(expected.data()), nullptr);
    CHECK(hmac_sha256(secret, bytes_of(data)) == expected);
  }
}

TEST_CASE("addresses are read as people type them") {
  CHECK(reprinted("db-1.example:7000") == "db-1.example:7000;");
  CHECK(reprinted(" RDMA://192.0.2.1:7000 ,\ttcp://[::1]:0\r\n") == "rdma://192.0.2.1:7000;tcp://[::1]:0;");
  CHECK(reprinted("shm://a_b.c-1") == "shm://a_b.c-1;");
  CHECK(reprinted("[::1]:7/00000000000000Ab,shm://a/ffffffffffffffff") ==
        "[::1]:7/00000000000000ab;shm://a/ffffffffffffffff;");
}

TEST_CASE("an address that could be misread is refused") {
  for (const char* list : {"",
                           ",",
                           "a:1,",
                           "host",
                           ":7000",
                           "host:",
                           "host:65536",
                           "host:-1",
                           "host:1x",
                           "::1:7000",
                           "[::1]",
                           "[1.2.3.4]:1",
                           "10.1:7000",
                           "010.0.0.1:7000",
                           "256.0.0.1:1",
                           "udp://host:1",
                           "shm://",
                           "shm://a/b",
                           "a b:1",
                           "tcp://host:1/",
                           "host:07471",
                           "host:1/ab",
                           "host:1/0000000000000000",
                           "host:1/0123456789abcdeg",
                           "host:1/0123456789abcdef0",
                           "host:1/-123456789abcdef",
                           "host/0123456789abcdef",
                           "/0123456789abcdef"}) {
    CAPTURE(list);
    CHECK(errc_thrown_by([&] { parse_addresses(list); }) == Errc::bad_address);
  }
  std::string many = "a:1";
  for (std::size_t count = 1; count < kMaxAddresses; ++count) many += ",a:1";
  CHECK(parse_addresses(many).size() == kMaxAddresses);
  CHECK(errc_thrown_by([&] { parse_addresses(many + ",a:1"); }) == Errc::bad_address);
}

TEST_CASE("a CIDR block holds exactly its addresses, of its own family") {
  CHECK(block_contains("192.0.2.128/25", "192.0.2.255"));
  CHECK_FALSE(block_contains("192.0.2.128/25", "192.0.2.127"));
  CHECK(block_contains("192.0.2.7", "::ffff:192.0.2.7"));
  CHECK(block_contains("2001:db8::/33", "2001:db8:7fff::1"));
  CHECK_FALSE(block_contains("2001:db8::/33", "2001:db8:8000::1"));
  CHECK_FALSE(block_contains("0.0.0.0/0", "::1"));
  CHECK_FALSE(block_contains("::/0", "192.0.2.1"));
  for (const char* bad : {"", "host", "192.0.2.0/33", "::/129", "192.0.2.0/", "192.0.2/24"})
    CHECK_FALSE(Cidr::parse(bad));
}

TEST_CASE("foreign text cannot forge a line or carry invalid UTF-8") {
  CHECK(printable("a\nb\x1b[0m") == "a\\x0ab\\x1b[0m");
  CHECK(printable("gr\xc3\xbcn \xf0\x9f\x99\x82") == "gr\xc3\xbcn \xf0\x9f\x99\x82");
  CHECK(printable("\xc3") == "\\xc3");
  CHECK(printable("\xc0\x8a") == "\\xc0\\x8a");
  CHECK(printable("\xe2\x80\xa8") == "\\xe2\\x80\\xa8");
  CHECK(printable("\xed\xa0\x80") == "\\xed\\xa0\\x80");
}

TEST_CASE("repeated log lines collapse into a count, and a throwing sink is survived") {
  const auto platform = make_system_platform();
  std::vector<std::string> lines;
  Log log(*platform, [&](LogLevel, std::string_view line) {
    lines.emplace_back(line);
    throw std::runtime_error("the sink is broken");
  });
  for (int peer = 0; peer < 1000; ++peer)
    log.write(LogLevel::warning, fmt::format("refused peer {}", peer), "refused");
  log.write(LogLevel::info, "another\nline");
  log.close();
  log.write(LogLevel::error, "too late");
  CHECK(lines == std::vector<std::string>{"refused peer 0", "another\\x0aline",
                                          "refused peer 999 (repeated 999 times)"});
}

TEST_CASE("a bad Config names its member") {
  const auto platform = make_system_platform();
  const std::vector<std::pair<std::string, Config>> cases{{"name", {.name = std::string(256, 'n')}},
                                                          {"threads", {.threads = 257}},
                                                          {"cores", {.cores = {-1}}},
                                                          {"spin", {.spin = -1ns}},
                                                          {"max_pool_bytes", {.max_pool_bytes = 4096}},
                                                          {"max_message_bytes", {.max_message_bytes = 0}},
                                                          {"max_endpoints", {.max_endpoints = 0}},
                                                          {"max_channels", {.max_channels = 0}},
                                                          {"connect_timeout", {.connect_timeout = 0s}},
                                                          {"link_timeout", {.link_timeout = forever}},
                                                          {"heartbeat", {.heartbeat = 0s}},
                                                          {"ack_timeout", {.ack_timeout = 7us}},
                                                          {"ack_timeout", {.ack_timeout = forever}},
                                                          {"recovery_timeout", {.recovery_timeout = -1s}},
                                                          {"allow", {.allow = {"192.0.2.0/40"}}}};
  for (const auto& each : cases) {
    CHECK_THROWS_WITH_AS(checked_config(each.second, *platform),
                         doctest::Contains(("Config::" + each.first).c_str()), Error);
  }
  CHECK(checked_config({.threads = 0, .cores = {0, 0, 0}}, *platform).threads == 3);
}

TEST_CASE("a Function destroys its callable exactly once, wherever it is kept") {
  const auto token = std::make_shared<int>(7);
  {
    Function<int()> small = [token] { return *token; };
    Function<int()> large = [token, padding = std::array<int, 64>{1}] { return *token + padding[0]; };
    CHECK(token.use_count() == 3);
    small = std::move(large);
    CHECK(token.use_count() == 2);
    CHECK(small() == 8);
  }
  CHECK(token.use_count() == 1);
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail

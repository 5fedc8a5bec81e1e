// Frames and greetings on a byte stream, cut at every place.
#include <sys/socket.h>

#include "tests/conformance/world.hpp"
#include "transport/socket/preamble.hpp"
#include "transport/tcp/tcp_stream.hpp"

namespace verbline::test {
namespace {

struct SocketEnds {
  SocketEnds() {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    in.reset(ends[0]);
    out.reset(ends[1]);
  }
  void put(std::string_view bytes) const {
    REQUIRE(send(out.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  }
  void read_frames(detail::StreamReader& reader, std::vector<std::string>& frames) const {
    if (reader.fill(in.get()) <= 0) return;
    for (auto frame = reader.next(); !frame.empty(); frame = reader.next()) {
      frames.emplace_back(detail::chars_of(frame));
    }
  }

  detail::Descriptor in;
  detail::Descriptor out;
};

std::string length_bytes(std::size_t size) {
  const auto length = static_cast<std::uint32_t>(size);
  return {reinterpret_cast<const char*>(&length), sizeof length};
}

TEST_CASE("links that share receive memory get their own frames, wherever the streams are cut") {
  const std::array<std::vector<std::string>, 2> frames{
      {{pattern(1), pattern(9, 1), pattern(3, 2), pattern(20, 3)},
       {pattern(14, 4), pattern(2, 5), pattern(21, 6)}}};
  std::array<std::string, 2> streams;
  for (std::size_t link = 0; link < 2; ++link) {
    for (const std::string& frame : frames[link]) streams[link] += length_bytes(frame.size()) + frame;
  }
  REQUIRE(streams[0].size() == streams[1].size());
  for (std::size_t piece = 1; piece <= streams[0].size(); ++piece) {
    detail::ReceiveSpace space;
    std::array readers{detail::StreamReader(space), detail::StreamReader(space)};
    const std::array<SocketEnds, 2> sockets;
    std::array<std::vector<std::string>, 2> got;
    for (std::size_t at = 0; at < streams[0].size(); at += piece) {
      for (std::size_t link = 0; link < 2; ++link) {
        sockets[link].put(streams[link].substr(at, piece));
        sockets[link].read_frames(readers[link], got[link]);
      }
    }
    REQUIRE_MESSAGE((got == frames), piece);
  }
}

TEST_CASE("a stream writer goes on from wherever a full socket stopped it") {
  const SocketEnds ends;
  const int smallest = 1;
  REQUIRE(setsockopt(ends.out.get(), SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest) == 0);
  std::vector<std::string> sent;
  for (Number number = 0; number < 600; ++number) {
    sent.push_back(pattern(number % 150 == 149 ? 64 * KiB : 1 + number * 37 % 700, number));
  }
  std::vector<detail::OutFrame> frames;
  for (std::string& bytes : sent) {
    const auto all = std::as_writable_bytes(std::span(bytes));
    const auto head = static_cast<std::uint32_t>(std::min(all.size(), 1 + frames.size()));
    frames.push_back({{all.data(), head}, all.subspan(head)});
  }
  detail::ReceiveSpace space;
  detail::StreamReader reader(space);
  detail::StreamWriter writer;
  std::vector<std::string> got;
  for (std::span<const detail::OutFrame> rest = frames; !rest.empty(); ends.read_frames(reader, got)) {
    const auto result = writer.write(ends.out.get(), rest);
    REQUIRE(result.error == 0);
    rest = rest.subspan(result.frames);
  }
  CHECK((got == sent));
}

TEST_CASE("a frame length of nothing or over the limit stops a stream") {
  for (const std::size_t length : {std::size_t{0}, 64 * KiB + 1, std::size_t{UINT32_MAX}}) {
    const SocketEnds ends;
    detail::ReceiveSpace space;
    detail::StreamReader reader(space);
    std::vector<std::string> got;
    ends.put(length_bytes(4) + "good" + length_bytes(length) + "bad");
    ends.read_frames(reader, got);
    CHECK(got.size() == 1);
    CHECK((reader.bad_length() == length));
  }
}

TEST_CASE("a hello may arrive a byte at a time, but not too long, with more behind it or of another kind") {
  using Reader = detail::PreambleReader;
  const auto verdict = [](const std::string& after_magic, std::size_t piece) {
    const std::string bytes = std::string(detail::kPreambleMagic) + after_magic;
    const SocketEnds ends;
    Reader reader(Reader::Side::acceptor);
    Reader::Status status = Reader::Status::incomplete;
    for (std::size_t at = 0; at < bytes.size() && status == Reader::Status::incomplete; at += piece) {
      ends.put(bytes.substr(at, piece));
      status = reader.read(ends.in.get());
    }
    return status;
  };
  CHECK(verdict("\1\5hello", 1) == Reader::Status::complete);
  CHECK(verdict("\1\5hell", 1) == Reader::Status::incomplete);
  CHECK(verdict("\1\5hello!", 100) == Reader::Status::foreign);
  CHECK(verdict("\2\5hello", 1) == Reader::Status::foreign);
  CHECK(verdict({1, detail::kMaxHelloBytes + 1}, 1) == Reader::Status::foreign);
}

}  // namespace
}  // namespace verbline::test

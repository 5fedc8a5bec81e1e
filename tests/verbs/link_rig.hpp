// Two verbs transports in one thread, with no runtime above them.
#pragma once
#include <doctest/doctest.h>

#include <deque>
#include <filesystem>
#include <functional>
#include <list>
#include <mutex>
#include <optional>

#include "transport/transport.hpp"

namespace verbline::test {

using namespace detail;  // NOLINT(google-build-using-namespace): tests of the internals

inline constexpr std::uint32_t kFrame = 8 << 10;

inline SocketAddress at(const std::string& host, std::uint16_t port = 0) {
  return SocketAddress::numeric(host, port).value();
}

// Registered memory.
struct MemoryRange {
  MemoryRange(ProtectionDomain& domain, std::size_t size, Access access)
      : bytes(size), pin(domain.pin(bytes, access)) {}
  Slice slice(std::size_t offset, std::uint32_t size) { return {&bytes[offset], size, pin->local_key}; }

  ByteVector bytes;
  std::unique_ptr<MemoryRegion> pin;
};

// One end of a link, which records its events.
struct End final : LinkEvents {
  void on_connected(Bytes bytes) override { answer = chars_of(bytes); }
  void on_rejected(Bytes bytes) override { rejection = chars_of(bytes); }
  void on_frame(Bytes bytes) override { frames.emplace_back(chars_of(bytes)); }
  void on_completed() override { ++releases; }
  void on_read(unsigned count) override { reads += count; }
  void on_broken(Fault given) override {
    CHECK_FALSE(fault);
    fault = std::move(given);
  }
  void on_retired() override { link.reset(); }

  std::vector<Slice> make_receives(ProtectionDomain& domain, unsigned count) {
    MemoryRange& region = regions.emplace_back(domain, std::size_t{count} * kFrame, Access::frames);
    std::vector<Slice> slices;
    for (std::size_t index = 0; index < count; ++index)
      slices.push_back(region.slice(index * kFrame, kFrame));
    return slices;
  }

  // With one post().
  void send(const std::vector<std::string>& texts) {
    MemoryRange& region = regions.emplace_back(*link->domain(), texts.size() * kFrame, Access::frames);
    std::vector<OutFrame> batch;
    for (const std::string& text : texts) {
      batch.push_back({region.slice(batch.size() * kFrame, static_cast<std::uint32_t>(text.size())), {}});
      std::memcpy(batch.back().head.data, text.data(), text.size());
    }
    link->post(batch);
  }

  std::list<MemoryRange> regions;
  std::unique_ptr<Link> link;
  std::optional<std::string> answer;
  std::optional<std::string> rejection;
  std::optional<Fault> fault;
  std::vector<std::string> frames;
  unsigned releases = 0;
  unsigned reads = 0;
};

struct Side {
  Side(Platform& platform, Log& log, Poller& poller)
      : transport(make_verbs_transport({config, platform, log})), port(transport->make_worker(poller)) {}

  Config config;
  std::unique_ptr<Transport> transport;
  std::unique_ptr<TransportWorker> port;
};

struct Pair {
  End& dialler;
  End& acceptor;
};

class LinkRig {
 public:
  ~LinkRig() {
    listener.reset();
    requests_.clear();
    for (End& end : ends_) {
      if (end.link) end.link->retire();
    }
    for (End& end : ends_) until([&] { return !end.link; });
  }

  // Sleeps whenever the ports allow it, so a lost wake-up runs into the deadline.
  void until(const std::function<bool()>& done) {
    const TimePoint deadline = platform->now() + 40s;
    while (!done()) {
      if (client.port->poll() + server.port->poll() > 0) continue;
      if (client.port->arm() && server.port->arm()) poller->wait(deadline);
      if (platform->now() >= deadline) FAIL("the deadline passed");
    }
  }

  // The server's completions stay in its queue meanwhile.
  void client_alone_until(const std::function<bool()>& done) {
    const TimePoint deadline = platform->now() + 40s;
    while (!done()) {
      if (client.port->poll() == 0) poller->wait(platform->now() + 1ms);
      if (platform->now() >= deadline) FAIL("the deadline passed");
    }
  }

  // For what raises no event.
  void eventually(const std::function<bool()>& done) {
    client_alone_until([&] {
      server.port->poll();
      return done();
    });
  }

  SocketAddress listen(const SocketAddress& address, bool standby = false) {
    const Target target{.socket = address, .standby = standby};
    listener = server.transport->listen(target, [this](std::unique_ptr<ConnectRequest> request) {
      const std::lock_guard lock(mutex_);
      requests_.push_back(std::move(request));
      poller->wake();
    });
    return address.with_port(listener->port());
  }

  End& dial(const SocketAddress& address, std::string_view hello = "hello") {
    return dial(Target{address}, hello);
  }
  End& dial(const Target& target, std::string_view hello = "hello") {
    End& end = ends_.emplace_back();
    end.link = client.port->dial(target, bytes_of(hello), end);
    return end;
  }

  // Null if the dialler failed first.
  std::unique_ptr<ConnectRequest> request_of(const End& dialler) {
    std::unique_ptr<ConnectRequest> request;
    until([&] {
      const std::lock_guard lock(mutex_);
      if (requests_.empty()) return dialler.fault.has_value();
      request = std::move(requests_.front());
      requests_.pop_front();
      return true;
    });
    return request;
  }

  // Each end gets `receives`, and the dialler's first frame has arrived.
  Pair accept(End& dialler, std::unique_ptr<ConnectRequest> request, unsigned receives = 2) {
    REQUIRE_MESSAGE(request, dialler.fault->text);
    End& acceptor = answer(std::move(request));
    until([&] { return dialler.answer || dialler.fault; });
    return greet({dialler, acceptor}, receives);
  }

  // These are the two halves of accept().
  End& answer(std::unique_ptr<ConnectRequest> request) {
    End& acceptor = ends_.emplace_back();
    const std::vector<Slice> slices = acceptor.make_receives(*request->domain, 1);
    acceptor.link = server.port->accept(std::move(request), bytes_of("answer"), slices, acceptor);
    return acceptor;
  }

  Pair greet(Pair pair, unsigned receives = 2) {
    End& dialler = pair.dialler;
    End& acceptor = pair.acceptor;
    REQUIRE_MESSAGE(dialler.answer, dialler.fault->text);
    if (receives > 0) dialler.link->post_receives(dialler.make_receives(*dialler.link->domain(), receives));
    dialler.send({"first"});
    until([&] { return !acceptor.frames.empty(); });
    CHECK(std::exchange(acceptor.frames, {}).front() == "first");
    if (receives > 0)
      acceptor.link->post_receives(acceptor.make_receives(*acceptor.link->domain(), receives));
    return pair;
  }

  Pair connect(const SocketAddress& address, unsigned receives = 2) {
    End& dialler = dial(address);
    return accept(dialler, request_of(dialler), receives);
  }

  void exchange(Pair pair) {
    pair.dialler.send({"ping"});
    pair.acceptor.send({"pong"});
    until([&] { return !pair.dialler.frames.empty() && !pair.acceptor.frames.empty(); });
    CHECK(std::exchange(pair.acceptor.frames, {}).front() == "ping");
    CHECK(std::exchange(pair.dialler.frames, {}).front() == "pong");
  }

  // Whether a dial gets to the step that `phrase` explains, which raises no event.
  bool comes_to_say(const End& dialler, std::string_view phrase) {
    client_alone_until(
        [&] { return dialler.fault || dialler.link->explain_silence().find(phrase) != std::string::npos; });
    return !dialler.fault;
  }

  Fault fault_of(End& end) {
    until([&] { return end.fault.has_value(); });
    return *end.fault;
  }

  void retire(End& end) {
    end.link->retire();
    until([&] { return !end.link; });
  }

  std::shared_ptr<Platform> platform = make_system_platform();
  Log log{*platform, []([[maybe_unused]] LogLevel level, [[maybe_unused]] std::string_view line) {
            CHECK_MESSAGE(level != LogLevel::error, line);
          }};
  std::unique_ptr<Poller> poller = platform->make_poller();
  Side client{*platform, log, *poller};
  Side server{*platform, log, *poller};
  std::unique_ptr<Acceptor> listener;

 private:
  std::list<End> ends_;
  std::mutex mutex_;
  std::deque<std::unique_ptr<ConnectRequest>> requests_;
};

inline long descriptors_of(std::string_view kind) {
  long count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    count += std::filesystem::read_symlink(entry, ignored).string().find(kind) != std::string::npos ? 1 : 0;
  }
  return count;
}

}  // namespace verbline::test

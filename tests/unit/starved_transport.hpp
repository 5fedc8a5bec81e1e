// Takes a transport through the life of a link while its allocations fail.
#pragma once
#include <doctest/doctest.h>

#include <filesystem>
#include <mutex>
#include <optional>

#include "tests/unit/failing_allocations.hpp"
#include "transport/transport.hpp"

namespace verbline::test {

using namespace detail;  // NOLINT(google-build-using-namespace): tests of the internals

class StarvedTransport {
 public:
  using Make = std::unique_ptr<Transport> (*)(const TransportContext&);

  static void check(Make make, const Target& target) {
    StarvedTransport(make, target).live_one_link();  // opens what the process keeps for good
    const auto descriptors = open_descriptors();
    std::optional<StarvedTransport> rig(std::in_place, make, target);
    rig->live_one_link();
    for_each_allocation([&](long n, Failing how) {
      CAPTURE(n);
      CAPTURE(how);
      Outcome outcome{};
      {
        const FailingAllocations failing(n, how);
        outcome = rig->live_one_link(how);
      }
      REQUIRE(outcome != Outcome::hung);
      REQUIRE(outcome != Outcome::misjudged);
    });
    CHECK(rig->live_one_link() == Outcome::delivered);
    {
      const FailingAllocations failing(1, Failing::from_then_on);
      rig.reset();
    }
    CHECK(open_descriptors() == descriptors);
  }

  StarvedTransport(Make make, Target target)
      : transport_(make({config_, *platform_, log_})),
        port_(transport_->make_worker(*poller_)),
        target_(std::move(target)) {
    acceptor_ = transport_->listen(target_, [this](std::unique_ptr<ConnectRequest> request) {
      const std::lock_guard lock(mutex_);
      request_ = std::move(request);
      poller_->wake();
    });
    if (target_.name.empty()) target_.socket = target_.socket.with_port(acceptor_->port());
  }

 private:
  enum class Outcome : std::uint8_t { delivered, failed, misjudged, hung };
  static constexpr std::uint32_t kBytes = 4096;

  // It needs no memory, as the runtime's events do not throw.
  struct Events final : LinkEvents {
    void on_connected(Bytes /*answer*/) override { connected = true; }
    void on_rejected(Bytes /*rejection*/) override { cause = Cause::foreign_peer; }
    void on_frame(Bytes /*frame*/) override { ++frames; }
    void on_completed() override {}
    void on_read(unsigned /*count*/) override {}
    void on_broken(Fault fault) override { cause = fault.cause; }
    void on_retired() override { link.reset(); }

    std::unique_ptr<Link> link;
    std::optional<Cause> cause;
    bool connected = false;
    unsigned frames = 0;
  };

  static std::ptrdiff_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }

  // An exception from poll() or arm() ends the program.
  template <class Done>
  bool poll_until(Done done) noexcept {
    const TimePoint deadline = platform_->now() + 40s;
    while (!done()) {
      if (platform_->now() > deadline) return false;
      if (port_->poll() == 0 && port_->arm()) poller_->wait(platform_->now() + 10ms);
    }
    return true;
  }

  Outcome live_one_link(Failing how = Failing::once) {
    Events dialler;
    Events accepted;
    Outcome outcome = Outcome::failed;
    try {
      outcome = exchange(dialler, accepted, how);
    } catch (const std::bad_alloc&) {
    }
    // First the accepted one, so that its dialler has to explain the end.
    for (Events* end : {&accepted, &dialler}) {
      if (end->link) end->link->retire();
      if (!poll_until([&] { return !end->link; })) return Outcome::hung;
    }
    // These would end a first connect for good.
    return dialler.cause == Cause::foreign_peer || dialler.cause == Cause::unusable ? Outcome::misjudged
                                                                                    : outcome;
  }

  Outcome exchange(Events& dialler, Events& accepted, Failing how) {
    // A listener without any memory may not answer, which the runtime's deadline covers.
    unsigned passes_left = 5;
    bool hung = false;
    const auto await = [&](auto done) {
      const auto ended = [&] {
        const bool starved = how == Failing::from_then_on && FailingAllocations::struck();
        return dialler.cause || accepted.cause || (starved && --passes_left == 0);
      };
      bool reached = false;
      hung = !poll_until([&] { return (reached = done()) || ended(); });
      return reached;
    };
    const auto failure = [&] { return hung ? Outcome::hung : Outcome::failed; };

    ++round_;
    dialler.link = port_->dial(target_, std::as_bytes(std::span(&round_, 1)), dialler);
    std::unique_ptr<ConnectRequest> request;
    if (!await([&] { return (request = take_request()) != nullptr; })) return failure();
    if (const auto domain = request->domain; domain && !pin_) pin_ = domain->pin(memory_, Access::frames);
    const Slice receive{memory_.data(), kBytes, pin_ ? pin_->local_key : 0};
    accepted.link = port_->accept(std::move(request), bytes_of("answer"), {&receive, 1}, accepted);
    if (!await([&] { return dialler.connected; })) return failure();
    const OutFrame frame{{&memory_[kBytes], kBytes, receive.key}, {}};
    dialler.link->post({&frame, 1});
    return await([&] { return accepted.frames == 1; }) ? Outcome::delivered : failure();
  }

  // Those of earlier rounds are dropped.
  std::unique_ptr<ConnectRequest> take_request() {
    const std::lock_guard lock(mutex_);
    if (request_ && load<std::uint32_t>(request_->hello.data()) != round_) request_.reset();
    return std::move(request_);
  }

  const Config config_;
  const std::shared_ptr<Platform> platform_ = make_system_platform();
  Log log_{*platform_, [](LogLevel /*level*/, std::string_view /*line*/) {}};
  const std::unique_ptr<Poller> poller_ = platform_->make_poller();
  ByteVector memory_ = ByteVector(2 * kBytes);
  std::unique_ptr<MemoryRegion> pin_;
  const std::unique_ptr<Transport> transport_;
  const std::unique_ptr<TransportWorker> port_;
  Target target_;
  std::uint32_t round_ = 0;
  std::mutex mutex_;
  std::unique_ptr<ConnectRequest> request_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace verbline::test

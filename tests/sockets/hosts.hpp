// What the tests of this folder share.
#pragma once
#include "tests/conformance/host_fixture.hpp"
#include "tests/conformance/world.hpp"
#include "tests/support/process.hpp"
#include "tests/support/raw_socket.hpp"

namespace verbline::test {

// Call it once at the top of a test case, which then runs on shared memory and again on TCP.
std::unique_ptr<Fixture> each_transport();

// The sockets_peer program, once it listens or, with dial=1, has connected.
class Peer : public Process {
 public:
  explicit Peer(const std::string& address, std::vector<std::string> settings = {});
};

Number echo(World&, const Endpoint& to_peer, Number);
Endpoint only_endpoint(World&, const Runtime&);  // waits until it has just one

// A Runtime as users make it, with every transport, that keeps its log.
class FullRuntime {
 public:
  explicit FullRuntime(const Tweak& = {});
  std::vector<std::string> lines_with(std::string_view) const;
  Runtime* operator->() { return &runtime_; }
  Runtime& operator*() { return runtime_; }

 private:
  Config make_config(const Tweak&);

  Collected<std::string> log_;
  Runtime runtime_;
};

}  // namespace verbline::test

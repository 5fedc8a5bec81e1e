// All that the conformance suite knows of where it runs. The suite starts no thread and reads no clock, so it
// also runs in one thread in virtual time.
//
// A program links the object library `verbline_conformance` and defines make_fixture().
#pragma once
#include <functional>
#include <memory>
#include <string>

#include "transport/transport.hpp"
#include "verbline/runtime.hpp"

namespace verbline::test {

// Puts a decorator of the suite's around a transport. It passes on the real Links and ConnectRequests.
using WrapTransport = std::function<std::unique_ptr<detail::Transport>(std::unique_ptr<detail::Transport>)>;

// One at a time, destroyed after its runtimes and their handles. Used by the test's thread only.
class Fixture : public detail::Interface {
 public:
  struct Properties {
    std::string scheme;     // "shm", "tcp" or "rdma"
    bool reads = false;     // large messages travel by READ
    unsigned slowness = 1;  // multiplies the suite's time limits
    unsigned thinning = 1;  // divides the suite's message counts
  };

  virtual Properties properties() const = 0;
  virtual Runtime make_runtime(Config, const WrapTransport&) = 0;
  // A new one each time, with its scheme and a real port. Nobody listens there until a test does; any of this
  // fixture's runtimes may, one after the other.
  virtual std::string fresh_address() = 0;
  virtual Duration now() = 0;
  virtual void sleep(Duration) = 0;  // progress threads run meanwhile
};

std::unique_ptr<Fixture> make_fixture();

}  // namespace verbline::test

// A process that has closed descriptors 0 to 2.
#include <fcntl.h>

#include <thread>

#include "tests/sockets/process/child.hpp"

namespace verbline::test {
namespace {

// Failed checks are not printed meanwhile.
class ClosedStreams {
 public:
  ClosedStreams() {
    for (const int stream : {0, 1, 2}) close(stream);
  }
  ~ClosedStreams() { dup2(output_.get(), STDOUT_FILENO); }

  static int taken() {
    return (fcntl(0, F_GETFD) >= 0) + (fcntl(1, F_GETFD) >= 0) + (fcntl(2, F_GETFD) >= 0);
  }

 private:
  detail::Descriptor output_{fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)};
};

TEST_SUITE("process") {
  TEST_CASE("no descriptor of ours takes a closed stream's place, even for a moment") {
    auto fixture = each_transport();
    in_child([&] {
      std::atomic<Number> written = 0;
      Number recoveries = 0;
      bool left_closed = false;
      {
        const ClosedStreams closed;
        const std::jthread printer([&](const std::stop_token& stop) {
          for (unsigned turn = 0; !stop.stop_requested(); ++turn)
            written += write(static_cast<int>(turn % 3), "a stray line\n", 13) >= 0 || errno != EBADF;
        });
        Pair pair({}, {}, std::move(fixture));
        auto mailbox = pair.server.mailbox<Buffer>("buffers");
        for (int round = 0; round < 50; ++round) {
          const Endpoint endpoint = pair.client.connect(pair.address);
          auto outbox = endpoint.outbox<Buffer>("buffers");
          outbox.send(pair.client.allocate(64 * KiB));  // on shared memory, its slab is passed as a file
          (void)*mailbox.receive(pair.patience());
          recoveries += endpoint.stats().recoveries;
        }
        left_closed = pair.eventually([] { return ClosedStreams::taken() == 0; });
      }
      CHECK(written == 0);
      CHECK(recoveries == 0);
      CHECK(left_closed);
    });
  }

  TEST_CASE("a stream that the host closes or opens during an Opening ends as the host left it") {
    in_child([] {
      close(STDIN_FILENO);
      std::optional<detail::Opening> opening(std::in_place);
      const int file = open("/dev/null", O_RDONLY | O_CLOEXEC);
      dup2(file, STDIN_FILENO);
      close(STDERR_FILENO);
      const detail::Descriptor own(open("/dev/null", O_RDONLY | O_CLOEXEC));
      opening.reset();
      CHECK(own.get() > 2);
      CHECK(fcntl(STDIN_FILENO, F_GETFD) >= 0);
      CHECK(fcntl(STDERR_FILENO, F_GETFD) < 0);
    });
  }
}

}  // namespace
}  // namespace verbline::test

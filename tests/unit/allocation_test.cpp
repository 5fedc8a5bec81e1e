// The pool, the helper threads and the socket transports when operator new throws.
#include <unistd.h>

#include <csignal>

#include "runtime/context/context.hpp"
#include "runtime/pool/frame_pool.hpp"
#include "tests/unit/mock_domain.hpp"
#include "tests/unit/starved_transport.hpp"
#include "transport/socket/frame_sizes.hpp"

namespace verbline::test {
namespace {

template <class Action>
bool completes(Action action) try {
  action();
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

Target loopback_target() { return {SocketAddress::numeric("127.0.0.1", 0).value()}; }

TEST_CASE("Buffers are given back and slabs freed without memory, and a failed allocate keeps nothing") {
  for_each_allocation([](long n, Failing how) {
    const auto budget = std::make_shared<Budget>(16 << 20);
    const auto pool = std::make_shared<BufferPool>(budget);
    {
      const FailingAllocations failing(n, how);
      completes([&] {
        std::array<Buffer, 6> held;
        for (Buffer& buffer : held) buffer = pool->try_allocate(1000).value();
        held[1] = held[3] = pool->try_allocate(2 << 20).value();
      });
      pool->trim_all();
    }
    CHECK(pool->used_bytes() == 0);
    CHECK(budget->mapped(Use::buffers) == 0);
  });
}

TEST_CASE("released runs once if its Buffer was made, and otherwise never") {
  for_each_allocation([](long n, Failing how) {
    const auto budget = std::make_shared<Budget>(1 << 20);
    std::array<std::byte, 8> memory{};
    int owed = 0;
    {
      const FailingAllocations failing(n, how);
      completes([&] {
        const Buffer whole = lent_buffer(budget, memory, [&] { --owed; });
        ++owed;
        const Buffer part = whole.slice(1, 2, [&] { --owed; });
        ++owed;
      });
    }
    CHECK(owed == 0);
  });
}

TEST_CASE("a pin that finds no memory answers its waiter, and leaves no pin, charge or blocked signal") {
  for_each_allocation([](long n, Failing how) {
    Context context({.log = [](LogLevel, std::string_view) {}}, make_system_platform());
    const auto mock = std::make_shared<MockDomain>();
    Buffer buffer = context.buffers->try_allocate(1 << 20).value();
    std::atomic<int> answers = 0;
    bool pending = false;
    {
      const FailingAllocations failing(n, how);
      pending = completes(
          [&] { context.pin(buffer, mock, Access::read_source, [&] { return [&] { ++answers; }; }); });
      context.platform->finish_offloaded();
      buffer = {};
      context.buffers->trim_all();
    }
    CHECK(answers == (pending ? 1 : 0));
    CHECK(mock->pins == 0);
    CHECK(context.budget->pinned() == 0);
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    CHECK(sigismember(&blocked, SIGTERM) == 0);
  });
}

TEST_CASE("an elastic frame that finds no memory is only a shortage") {
  for_each_allocation([](long n, Failing how) {
    const auto budget = std::make_shared<Budget>(16 << 20);
    Counter used;
    FramePool pool(budget, std::make_shared<MockDomain>(), Use::shared, 4096, used);
    bool grew = false;
    {
      const FailingAllocations failing(n, how);
      grew = pool.can_take();
    }
    CHECK(grew != FailingAllocations::struck());
    CHECK((budget->mapped(Use::shared) != 0) == grew);
    CHECK((budget->pinned() != 0) == grew);
  });
}

TEST_CASE("a listen that finds no memory frees its address") {
  const Target target{{}, "allocation-listen-" + std::to_string(getpid())};
  for_each_allocation([&](long n, Failing how) {
    const Config config;
    const auto platform = make_system_platform();
    Log log(*platform, [](LogLevel, std::string_view) {});
    const auto transport = make_shm_transport({config, *platform, log});
    const auto listen = [&] { transport->listen(target, [](std::unique_ptr<ConnectRequest>) {}); };
    {
      const FailingAllocations failing(n, how);
      completes(listen);
    }
    CHECK_NOTHROW(listen());
  });
}

TEST_CASE("a link under load needs no memory when it fills") {
  const std::array<OutFrame, kFirstDepth> frames{};
  FrameQueue backlog;
  const auto write_none = [](auto /*offered*/) { return std::size_t{0}; };
  backlog.write_or_keep(std::span(frames).first(2), [](auto offered) { return offered.size(); });
  {
    const FailingAllocations failing(1, Failing::from_then_on);
    completes([&] {
      backlog.write_or_keep(frames, write_none);
      for (std::size_t sent = 0; sent < 4 * frames.size(); ++sent) {
        backlog.pop(1);
        backlog.write_or_keep(std::span(frames).first(1), write_none);
      }
    });
  }
  CHECK_FALSE(FailingAllocations::struck());
  CHECK(backlog.waiting().size() == frames.size());
}

TEST_CASE("a failed allocation ends at most one TCP link") {
  StarvedTransport::check(make_tcp_transport, loopback_target());
}

TEST_CASE("a failed allocation ends at most one shared-memory link") {
  StarvedTransport::check(make_shm_transport, {{}, "allocation-" + std::to_string(getpid())});
}

}  // namespace
}  // namespace verbline::test

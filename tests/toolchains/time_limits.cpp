// Asio's cancel_after and cancel_at on our operations. Only the newest Boost has them.
#include <boost/asio.hpp>
#include <verbline/asio.hpp>

#ifdef VERBLINE_ASIO_TIMES_OUT
namespace asio = boost::asio;
using namespace std::chrono_literals;
using verbline::Errc;

asio::awaitable<bool> limits_hold(verbline::Runtime& runtime, verbline::Endpoint peer) {
  auto mailbox = runtime.mailbox<int>("numbers");
  bool holds = (co_await async_receive(mailbox, asio::cancel_after(10ms))).error().errc() == Errc::cancelled;
  const auto soon = std::chrono::steady_clock::now() + 10ms;
  holds &= !co_await async_receive(mailbox, asio::cancel_at(soon, asio::use_awaitable));
  peer.outbox<int>("numbers").send(7);
  holds &= *co_await async_receive(mailbox, asio::cancel_after(1h, asio::use_awaitable)) == 7;

  auto service = runtime.serve<int, int>("echo", [](auto& number) { return *number; });
  const auto echo = peer.caller<int, int>("echo");
  const verbline::CallOptions options;
  holds &= co_await async_call(echo, 1, options, asio::cancel_after(1h)) == 1;
  service.pause();
  const auto [error, reply] =
      co_await async_call(echo, 2, options, asio::cancel_after(10ms, asio::as_tuple(asio::use_awaitable)));
  co_return holds&& error;
}

int main() {
  verbline::Runtime runtime;
  const auto listener = runtime.listen("tcp://127.0.0.1:0");
  asio::io_context context;
  auto holds =
      asio::co_spawn(context, limits_hold(runtime, runtime.connect(listener.address())), asio::use_future);
  context.run();
  return holds.get() ? 0 : 1;
}
#endif

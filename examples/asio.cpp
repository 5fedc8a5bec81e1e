// An echo service and its client, as Asio coroutines. verbline starts no thread: the io_context drives it.
#include "verbline/asio.hpp"

#include <boost/asio.hpp>
#include <iostream>

namespace asio = boost::asio;

asio::awaitable<std::string> answer(verbline::Request<std::string, std::string>& request) {
  asio::steady_timer database(co_await asio::this_coro::executor, std::chrono::milliseconds(20));
  co_await database.async_wait(asio::use_awaitable);
  co_return "echo: " + *request;
}

asio::awaitable<void> run(asio::io_context& io, std::string role, char** argv) {
  verbline::Runtime runtime({.threads = 0});
  const verbline::AsioDriver driver(io.get_executor(), runtime);
  if (role == "call" && argv[3] != nullptr) {
    const auto echo = runtime.connect(argv[2]).caller<std::string, std::string>("echo");
    std::cout << co_await async_call(echo, argv[3], verbline::CallOptions(), asio::use_awaitable) << '\n';
    co_return;
  }
  if (role != "serve") throw std::runtime_error("usage: verbline-asio serve ADDRESS | call ADDRESS TEXT");
  const auto service = co_serve<std::string, std::string>(io.get_executor(), runtime, "echo", &answer);
  const auto listener = runtime.listen(argv[2]);
  std::cout << "listening on " << listener.address() << std::endl;
  co_await asio::signal_set(io, SIGINT, SIGTERM).async_wait(asio::use_awaitable);
}

int main(int argc, char** argv) try {
  asio::io_context io;
  auto done = co_spawn(io, run(io, argc > 2 ? argv[1] : "", argv), asio::use_future);
  io.run();
  done.get();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

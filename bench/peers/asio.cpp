// verbline's calls between Asio loops, with a coroutine for each call in flight.
#include "verbline/asio.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "bench/program/clocks.hpp"
#include "bench/program/messages.hpp"

namespace {

namespace asio = boost::asio;
using Payload = bench::Fixed<32>;
using Request = verbline::Request<Payload, Payload>;

struct Options {
  std::string role;
  std::string address;
  std::string serve_by = "co_serve";
  unsigned in_flight = 64;
  double seconds = 3;
  double warmup_seconds = 0.2;
};

asio::awaitable<Payload> echo(const Request& request) { co_return *request; }

asio::awaitable<void> answer(Request request) {
  request.reply(*request);
  co_return;
}

verbline::Registration offer_echo(const std::string& way, verbline::Runtime& runtime, asio::io_context& io) {
  if (way == "co_serve")
    return verbline::co_serve<Payload, Payload>(io.get_executor(), runtime, "echo", echo);
  if (way == "handler")
    return runtime.serve<Payload, Payload>("echo", [](Request& call) { call.reply(*call); });
  return runtime.serve<Payload, Payload>(
      "echo", [&io](Request& call) { co_spawn(io, answer(std::move(call)), asio::detached); });
}

void serve(const Options& options, verbline::Runtime& runtime, asio::io_context& io) {
  const auto service = offer_echo(options.serve_by, runtime, io);
  const auto ending =
      runtime.on_state_change([&io](const verbline::Endpoint& /*peer*/, verbline::State state) {
        if (state == verbline::State::closed || state == verbline::State::failed) io.stop();
      });
  const auto listener = runtime.listen(options.address);
  fmt::print("listening on {}\n", listener.address());
  std::ignore = std::fflush(stdout);
  io.run();
}

asio::awaitable<void> call_on(verbline::Caller<Payload, Payload> caller, std::uint64_t& answered) {
  const verbline::CallOptions options{.timeout = std::chrono::seconds(120)};
  for (Payload request{};; request.words.fill(answered++)) {
    const Payload reply = co_await async_call(caller, request, options, asio::use_awaitable);
    if (reply.words != request.words) throw std::runtime_error("a reply was damaged, or another call's");
  }
}

void call(const Options& options, verbline::Runtime& runtime, asio::io_context& io) {
  const verbline::Endpoint server = runtime.connect(options.address);
  server.wait_connected();
  const auto caller = server.caller<Payload, Payload>("echo");
  std::uint64_t answered = 0;
  for (unsigned count = 0; count < options.in_flight; ++count)
    co_spawn(io, call_on(caller, answered),
             [](const std::exception_ptr& error) { std::rethrow_exception(error); });
  io.run_for(bench::from_seconds(options.warmup_seconds));
  answered = 0;
  const auto start = bench::Clock::now();
  io.run_for(bench::from_seconds(options.seconds));
  fmt::print("{{\"calls_per_second\":{}}}\n",
             static_cast<double>(answered) / bench::Seconds(bench::Clock::now() - start).count());
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("The rate of verbline's 32-byte calls, between Asio coroutines.");
  app.add_option("ROLE", options.role)->required()->check(CLI::IsMember({"serve", "call"}));
  app.add_option("ADDRESS", options.address, "serve listens there, until its first client has gone")
      ->required();
  app.add_option("--in-flight", options.in_flight, "Calls at once")->check(CLI::Range(1, 65536));
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  app.add_option("--warmup", options.warmup_seconds)->check(CLI::NonNegativeNumber);
  app.add_option("--serve-by", options.serve_by, "How the server answers")
      ->check(CLI::IsMember({"co_serve", "handler", "co_spawn"}));
  CLI11_PARSE(app, argc, argv);
  verbline::Runtime runtime({.threads = 0});
  asio::io_context io(1);
  const verbline::AsioDriver driver(io.get_executor(), runtime);
  (options.role == "serve" ? serve : call)(options, runtime, io);
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "asio-calls: %s\n", error.what());
  return 1;
}
